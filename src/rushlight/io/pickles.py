"""A reader of pickled data that imports nothing and calls only what it is given.

The standard unpickler can be restricted too, but a hostile stream can still make it allocate
without bound, hash for ever, or set attributes on the functions that it is allowed.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Operations whose argument is the value to push.
_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_PLAIN = (str, int, float, bytes, type(None))


@dataclass(frozen=True)
class Maker:
    """A function that the stream may call."""

    function: Callable[..., Any]


class Record(dict[Any, Any]):
    """Stands for an object that is nothing but its attributes."""


def checked_key(key: object) -> Any:
    """`key`, if hashing it is sure to be quick."""
    if not all(isinstance(part, _PLAIN) for part in (key if type(key) is tuple else (key,))):
        raise ValueError(f"it has a key of type {type(key).__name__}, which is not plain data")
    return key


def unpickle(data: bytes, find: Callable[[str], Any], persistent: Callable[[Any], Any]) -> Any:
    """The value of a pickle. `find` gives what a dotted name stands for, or raises."""
    stack: list[Any] = []
    marked: list[list[Any]] = []  # The stacks that were set aside at each mark.
    memo: dict[int, Any] = {}

    def since_mark() -> list[Any]:
        nonlocal stack
        items, stack = stack, marked.pop()
        return items

    def top(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    argument: Any
    for opcode, argument, _ in pickletools.genops(data):
        match name := opcode.name:
            case _ if name in _LITERALS:
                stack.append(argument)
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if name in _EMPTY:
                stack.append(_EMPTY[name]())
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                marked.append(stack)
                stack = []
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                items = since_mark() if name == "TUPLE" else top(int(name[-1]))
                stack.append(tuple(items))
            case "APPEND" | "APPENDS":
                items = since_mark() if name == "APPENDS" else top(1)
                list.extend(stack[-1], items)
            case "ADDITEMS":
                items = since_mark()
                set.update(stack[-1], map(checked_key, items))
            case "SETITEM" | "SETITEMS":
                items = since_mark() if name == "SETITEMS" else top(2)
                dict.update(stack[-1], zip(map(checked_key, items[::2]), items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(find(".".join(argument.split(" ", 1) if argument else top(2))))
            case "BINPERSID":
                stack.append(persistent(stack.pop()))
            case "REDUCE" | "NEWOBJ":
                maker, arguments = top(2)
                if type(maker) is not Maker or type(arguments) is not tuple:
                    raise ValueError("its pickle calls something that is not a known function")
                stack.append(maker.function(*arguments))
            case "BUILD":
                # On anything else they are bookkeeping, such as a state_dict's layer versions.
                attributes = stack.pop()
                if type(stack[-1]) is Record:
                    stack[-1].update(dict.items(attributes))
            case _:
                raise ValueError(f"its pickle uses the unsupported operation {name}")
    return stack.pop()
