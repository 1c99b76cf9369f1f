"""The Python state that a function can reach, found by reading its code.

An object that the code uses only through named attributes is followed along those. One that it
calls or passes on is followed whole. Other libraries' functions and objects are not entered.
"""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from inspect import getattr_static
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from rushlight.array.cell import Cell
from rushlight.array.random import Generator
from rushlight.array.tensor import Tensor
from rushlight.graph.modes import Sealed
from rushlight.transforms.compilation.bytecode import Path, names_in
from rushlight.transforms.compilation.facts import (
    MISSING,
    PLAIN,
    Attribute,
    Computed,
    Entry,
    Fact,
    Items,
    Keys,
)

# The attribute, of an object by its id, that a fact was found under. An object can ask that some
# go unguarded. It is `None` where the user's own code names the way, since that is always guarded.
Owner = tuple[int, str | None] | None

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_HEAP_TYPE = 1 << 9  # The flag of a class that was defined in Python.


class Reach:
    """`facts` about all that has been visited, and the `cells` of the tensors among it."""

    def __init__(self) -> None:
        self.facts: list[tuple[Fact, Owner]] = []
        self.cells: dict[Cell, str] = {}
        # By id. Holding each object keeps its id from being used again.
        self.objects: dict[int, Any] = {}
        self._excused: dict[int, set[str | None]] = {}
        self._own_packages = {"rushlight", "__main__"}
        self._visited: set[tuple[Any, ...]] = set()
        self._queue: deque[tuple[Any, Path, str, Owner, bool]] = deque()
        # The attributes that any code names, and what classes define under other names.
        self._named = {"forward"}
        self._unnamed: dict[str, list[tuple[Any, str]]] = {}

    def add_call(self, function: Any, args: Sequence[Any], others: Sequence[Any]) -> None:
        """Visit a function, its positional arguments, and `others` that it is given."""
        while isinstance(function, MethodType):
            function, args = function.__func__, (function.__self__, *args)
        self._adopt(function)
        if isinstance(function, FunctionType):
            self._function(function, args)
            args = args[function.__code__.co_argcount :]
        else:
            self._follow(function, (), _name(function))
        for x in (*args, *others):
            self._follow(x, (), _name(x))
        self._drain()

    def add(self, obj: object, except_for: Collection[str] = ()) -> None:
        """Visit all of `obj`, but do not guard the attributes named."""
        if except_for:
            self._excused.setdefault(id(obj), {None}).update(except_for)
        self._adopt(obj)
        if not isinstance(obj, Sealed):
            self._follow(obj, (), _name(obj))
        elif self._is_new(obj):
            self._instance(obj, _name(obj))
        self._drain()

    def guarded(self) -> list[Fact]:
        excused = self._excused
        return [x for x, by in self.facts if by is None or by[1] not in excused.get(by[0], ())]

    def restore(self) -> None:
        """Put everything back as it was first seen."""
        for fact, _ in reversed(self.facts):
            if not fact.holds():
                fact.restore()

    def _adopt(self, x: object) -> None:
        """The user's code may well be installed like any library."""
        self._own_packages.add((getattr(x, "__module__", None) or "").partition(".")[0])

    def _is_foreign(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package in sys.stdlib_module_names:
            return package != "builtins"  # Which is where `exec` puts things.
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        return package not in self._own_packages and f"-packages{os.sep}" in path

    def _is_foreign_class(self, kind: type) -> bool:
        return not kind.__flags__ & _HEAP_TYPE or self._is_foreign(kind.__module__)

    def _follow(
        self, x: Any, path: Path, label: str, owner: Owner = None, by_user: bool = True
    ) -> None:
        if x is MISSING or isinstance(x, PLAIN):
            return
        if isinstance(x, Tensor):
            self.objects[id(x)] = x
            self.cells.setdefault(x._cell, label)
        elif self._is_new(x, path, owner, by_user and bool(path)):
            self._queue.append((x, path, label, owner, by_user))

    def _is_new(self, x: Any, *way: Any) -> bool:
        count = len(self._visited)
        self._visited.add((id(x), *way))
        self.objects[id(x)] = x
        return len(self._visited) > count

    def _drain(self) -> None:
        while self._queue:
            x, path, label, owner, by_user = self._queue.popleft()
            # A generator's state is an input of each replay.
            if isinstance(x, Generator) or (isinstance(x, Sealed) and not (by_user and path)):
                continue
            if path and not isinstance(x, list | tuple | dict | set | deque | np.ndarray):
                self._attribute(x, path, label, by_user)
            else:
                self._whole(x, label, owner)

    def _note(self, fact: Fact, owner: Owner = None) -> Any:
        self.facts.append((fact, owner))
        return fact.seen

    def _whole(self, x: Any, label: str, owner: Owner) -> None:
        if isinstance(x, dict):
            for key in self._note(Keys(label, x), owner):
                name = f"{label}[{key!r}]" if isinstance(key, PLAIN) else f"{label}[...]"
                self._follow(self._note(Entry(name, x, key), owner), (), name, owner)
        elif isinstance(x, list | set | deque | tuple | frozenset):
            is_fixed = isinstance(x, tuple | frozenset)
            for index, item in enumerate(x if is_fixed else self._note(Items(label, x), owner)):
                self._follow(item, (), f"{label}[{index}]", owner)
        elif isinstance(x, np.ndarray):
            self._note(Computed(label, lambda: (x.shape, x.tobytes())), owner)
        elif isinstance(x, FunctionType):
            self._function(x, ())
        elif isinstance(x, MethodType):
            self._member(x.__func__, x.__self__, label)
        elif isinstance(x, BuiltinMethodType):
            self._follow(x.__self__, (), label, owner)
        elif isinstance(x, partial):
            self._follow((x.func, x.args, x.keywords), (), label)
        elif isinstance(x, type):
            self._class(x, x, label)
        elif "__wrapped__" in getattr(x, "__dict__", ()):
            self._follow(x.__wrapped__, (), label)
        elif not isinstance(x, ModuleType):
            self._instance(x, label)

    def _instance(self, x: Any, label: str) -> None:
        if self._is_foreign_class(type(x)) and not isinstance(x, SimpleNamespace | Namespace):
            return
        if isinstance(attributes := getattr(x, "__dict__", None), dict):
            for name in self._note(Keys(f"the attributes of {label}", attributes), (id(x), None)):
                self._attribute(x, (name,), label, by_user=False)
        self._class(type(x), x, label)

    def _class(self, kind: type, x: Any, label: str) -> None:
        """Visit what the class of `x` defines, as soon as any code could be using it."""
        for base in kind.__mro__:
            if self._is_foreign_class(base):
                continue
            is_ours = base.__module__.partition(".")[0] == "rushlight"
            for name, member in vars(base).items():
                if isinstance(member, MemberDescriptorType) and x is not kind:
                    self._attribute(x, (name,), label, by_user=False)
                elif is_ours:
                    continue  # Our classes keep their state in their instances.
                elif name in self._named or _is_operator(name, member, x is kind):
                    self._follow(x, (name,), label, by_user=False)
                else:
                    self._unnamed.setdefault(name, []).append((x, label))

    def _attribute(self, x: Any, path: Path, label: str, by_user: bool) -> None:
        name, rest = path[0], path[1:]
        full, owner = f"{label}.{name}", None if by_user else (id(x), name)
        attributes = getattr(x, "__dict__", None)
        if isinstance(x, ModuleType):
            if x.__name__.partition(".")[0] != "rushlight" and not self._is_foreign(x.__name__):
                self._follow(self._note(Entry(full, attributes, name)), rest, full)
        elif isinstance(attributes, dict) and name in attributes:
            value = self._note(Entry(full, attributes, name), owner)
            self._follow(value, rest, full, owner, by_user)
        elif (member := getattr_static(x, name, MISSING)) is MISSING:
            self._whole(x, label, None)  # It is set later, or `__getattr__` makes it.
        elif isinstance(member, MemberDescriptorType):
            self._follow(self._note(Attribute(full, x, name), owner), rest, full, owner, by_user)
        elif hasattr(type(member), "__get__"):
            self._member(member, x, label)
            if isinstance(member, cached_property) and isinstance(attributes, dict):
                self._note(Entry(full, attributes, name), owner)
        else:
            if isinstance(attributes, dict):
                self._note(Entry(full, attributes, name), owner)  # It may come to hide the class's.
            kind = x if isinstance(x, type) else type(x)
            self._follow(self._note(Attribute(full, kind, name), owner), rest, full, owner, by_user)

    def _member(self, member: Any, x: Any, label: str) -> None:
        """A method or property of `x`."""
        if isinstance(member, staticmethod):
            self._follow(member.__func__, (), label)
            return
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        while not isinstance(member, FunctionType) and hasattr(member, "__wrapped__"):
            member = member.__wrapped__
        if isinstance(member, FunctionType):
            self._function(member, (x,), label)

    def _function(self, function: FunctionType, args: Sequence[Any], label: str = "") -> None:
        self.objects.update(zip(map(id, args), args, strict=True))
        if not self._is_new(function, *map(id, args)):
            return
        if (wrapped := vars(function).get("__wrapped__")) is not None:
            if isinstance(wrapped, FunctionType):
                self._function(wrapped, args, label)
            else:
                self._follow((wrapped, *args), (), _name(wrapped))
        code = function.__code__
        by_user = not code.co_filename.startswith(_PACKAGE)
        if by_user and self._is_foreign(function.__globals__.get("__name__")):
            return
        names = names_in(code)
        for name, x in zip(code.co_varnames[: code.co_argcount], args, strict=False):
            for path in names.variables.get(name, ()):
                self._follow(
                    x, path, label or (_name(x) if name == "self" else name), None, by_user
                )
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                value = self._note(Attribute(name, cell, "cell_contents"))
                for path in names.variables.get(name, {()}):
                    self._follow(value, path, name, None, by_user)
        if not by_user:
            return
        for name, paths in names.globals.items():
            if name in function.__globals__ or name not in function.__builtins__:
                value = self._note(Entry(name, function.__globals__, name))
                for path in paths:
                    self._follow(value, path, name)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._follow(defaults, (), f"the defaults of {function.__name__}")
        for name in names.attributes - self._named:
            self._named.add(name)
            for x, known_as in self._unnamed.pop(name, ()):
                self._follow(x, (name,), known_as, by_user=False)


def _is_operator(name: str, member: Any, is_called: bool) -> bool:
    """Whether Python may call the method without its being named."""
    is_special = name.startswith("__") and name.endswith("__") and callable(member)
    return is_special and (is_called or name not in ("__init__", "__repr__", "__str__"))


def _name(x: object) -> str:
    return type(x).__name__
