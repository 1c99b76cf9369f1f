"""From a pickle's operations to a graph of plain values, tuples, names, calls and references."""

from __future__ import annotations

import pickletools
from dataclasses import dataclass, field
from typing import IO, Any

# Operations whose argument is the value to push.
_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": "builtins.list", "EMPTY_DICT": "builtins.dict", "EMPTY_SET": "builtins.set"}
# Modules that have had several names: in Python 2, NumPy 1 and Python 3.13.
_RENAMED = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
    "pathlib._local": "pathlib",
}


@dataclass(frozen=True, eq=False)
class Name:
    """A class, function or constant, by its dotted path."""

    path: str


@dataclass(frozen=True, eq=False)
class Reference:
    """Something that is stored outside the pickle."""

    key: Any


@dataclass(eq=False)
class Call:
    """An object: what makes it, and what is then put into it."""

    function: Any
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)
    entries: list[tuple[Any, Any]] = field(default_factory=list)


class _Bounded:
    """A stream that allocates no more than it holds, whatever length is asked of it."""

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self.readline, self._read, self._size = stream.readline, stream.read, size

    def read(self, count: int) -> bytes:
        return self._read(min(count, self._size))


def parse(stream: IO[bytes], size: int) -> Any:
    """The graph of the next pickle in a stream of at most `size` bytes."""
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
    source: Any = _Bounded(stream, size)
    try:
        for opcode, argument, _ in pickletools.genops(source):
            match name := opcode.name:
                case _ if name in _LITERALS:
                    stack.append(argument)
                case _ if name in _CONSTANTS:
                    stack.append(_CONSTANTS[name])
                case _ if name in _EMPTY:
                    stack.append(Call(Name(_EMPTY[name])))
                case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                    memo[len(memo) if argument is None else argument] = stack[-1]
                case "GET" | "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument])
                case "MARK":
                    marked.append(stack)
                    stack = []
                case "STRING" | "BINSTRING" | "SHORT_BINSTRING":
                    stack.append(_python2_string(argument.encode("latin-1")))
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case "POP":
                    stack.pop()
                case "POP_MARK":
                    since_mark()
                case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    items = since_mark() if name == "TUPLE" else top(int(name[-1]))
                    stack.append(tuple(items))
                case "FROZENSET":
                    items = since_mark()
                    stack.append(Call(Name("builtins.frozenset"), (tuple(items),)))
                case "APPEND" | "APPENDS" | "ADDITEMS":
                    items = top(1) if name == "APPEND" else since_mark()
                    stack[-1].items += items
                case "SETITEM" | "SETITEMS":
                    items = since_mark() if name == "SETITEMS" else top(2)
                    stack[-1].entries += zip(items[::2], items[1::2], strict=True)
                case "GLOBAL" | "STACK_GLOBAL":
                    module, member = argument.split(" ", 1) if argument else top(2)
                    stack.append(Name(".".join((_renamed(module), member))))
                case "BINPERSID":
                    stack.append(Reference(stack.pop()))
                case "REDUCE" | "NEWOBJ":
                    function, args = top(2)
                    stack.append(Call(function, tuple.__add__(args, ())))
                case "NEWOBJ_EX":
                    function, args, keywords = top(3)
                    stack.append(Call(function, tuple.__add__(args, (keywords,))))
                case "OBJ":  # An instance of one of Python 2's old-style classes.
                    function, *items = since_mark()
                    stack.append(Call(function, tuple(items)))
                case "BUILD":
                    state = stack.pop()
                    stack[-1].state = state
                case _:
                    raise ValueError(f"unsupported operation {name}")
        (graph,) = stack
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"its pickle is truncated or corrupt ({error})") from error
    return graph


def _renamed(module: object) -> str:
    if not isinstance(module, str):
        raise ValueError("a module's name is not text")
    return _RENAMED.get(module, module)


def _python2_string(data: bytes) -> str | bytes:
    """Python 2 had one type for text and bytes. Where bytes were meant, `as_bytes` undoes this."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def as_bytes(data: str | bytes | bytearray) -> bytes | bytearray:
    if isinstance(data, str):
        return data.encode()
    if not isinstance(data, bytes | bytearray):
        raise TypeError(f"a {type(data).__name__} is where bytes belong")
    return data
