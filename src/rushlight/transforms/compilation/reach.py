"""The Python state that a function can reach, found by reading its code.

An object that the code uses only through named attributes is followed along those. One that it
calls or passes on is followed whole, which for a class, a module or another library's object means
along every attribute that the user's code names anywhere. Only the user's globals are followed.
"""

from __future__ import annotations

import builtins
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, partial
from importlib.util import resolve_name
from inspect import getattr_static
from types import (
    BuiltinMethodType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from rushlight.array.cell import Cell
from rushlight.array.random import Generator
from rushlight.array.tensor import Tensor
from rushlight.graph.modes import Sealed
from rushlight.transforms.compilation.authors import Authors, is_ours
from rushlight.transforms.compilation.bytecode import Names, Path, names_in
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
from rushlight.transforms.compilation.standard import is_unrepeatable, random_state_of, reader_of

# The attribute, of an object by its id, that a fact was found under. An object can ask that some
# go unguarded. It is `None` where the user's own code names the way, since that is always guarded.
Owner = tuple[int, str | None] | None

# The operators through which another library's container or wrapper gives out what it holds.
_ACCESSORS = ("__call__", "__getitem__", "__iter__")
_NOT_OPERATORS = ("__init__", "__repr__", "__str__", "__reduce_ex__")


class Reach:
    """`facts` about all that has been visited, and the `cells` of the tensors among it."""

    def __init__(self) -> None:
        self.facts: list[tuple[Fact, Owner]] = []
        self.cells: dict[Cell, str] = {}
        # By id. Holding each object keeps its id from being used again.
        self.objects: dict[int, Any] = {}
        self._authors = Authors()
        self._excused: dict[int, set[str | None]] = {}
        self._visited: set[tuple[Any, ...]] = set()
        self._queue: deque[tuple[Any, Path, str, Owner, bool]] = deque()
        # The attributes that the user's code names, and the objects that have others.
        self._named = {"forward"}
        self._unnamed: dict[str, list[tuple[Any, str]]] = {}
        self._generators: list[Fact] = []
        self._unrepeatable: list[tuple[str, Owner]] = []

    def add_call(self, function: Any, args: Sequence[Any], others: Sequence[Any]) -> None:
        """Visit a function, its positional arguments, and `others` that it is given."""
        while isinstance(function, MethodType):
            function, args = function.__func__, (function.__self__, *args)
        self._authors.adopt(function)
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
        self._authors.adopt(obj)
        if not isinstance(obj, Sealed):
            self._follow(obj, (), _name(obj))
        elif self._is_new(obj):
            self._instance(obj, _name(obj))
        self._drain()

    def guarded(self) -> list[Fact]:
        excused = self._excused
        return [x for x, by in self.facts if by is None or by[1] not in excused.get(by[0], ())]

    def obstacle(self) -> str | None:
        """What the function has taken a value from that a replay would freeze, if anything."""
        for fact in self._generators:
            if not fact.holds():
                return f"it draws from {fact.label}, which is not rl.random"
        for label, owner in self._unrepeatable:
            if owner is None or owner[1] in self._named:
                return f"it uses {label}, which a replay would not use again"
        return None

    def restore(self) -> None:
        """Put everything back as it was first seen."""
        for fact, _ in reversed(self.facts):
            if not fact.holds():
                fact.restore()

    # The walk.

    def _follow(
        self, x: Any, path: Path, label: str, owner: Owner = None, by_user: bool = True
    ) -> None:
        if type(x) is str:
            self._add_names((x,))  # It may go to `getattr`.
        elif x is MISSING or isinstance(x, PLAIN):
            return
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
            if isinstance(x, Generator):
                continue  # Its state is an input of each replay.
            if isinstance(x, Tensor):
                self.cells.setdefault(x._cell, label)
                if path and hasattr(Tensor, path[0]):
                    continue
            if is_unrepeatable(x):
                self._unrepeatable.append((label, owner))
            elif (state := random_state_of(x)) is not None:
                self._generators.append(Computed(label, state))
            elif isinstance(x, Tensor | Sealed) and not (path and by_user):
                self._when_named(x, getattr(x, "__dict__", ()), label)
            elif self._contents(x, label, owner) and self._authors.is_foreign_class(type(x)):
                continue  # Only a subclass of the user's has more to it than its contents.
            elif path:
                self._attribute(x, path, label, by_user)
            else:
                self._whole(x, label, owner)

    def _note(self, fact: Fact, owner: Owner = None) -> Any:
        self.facts.append((fact, owner))
        return fact.seen

    def _when_named(self, x: Any, attributes: Iterable[str], label: str) -> None:
        """Follow each of these attributes of `x` as soon as the user's code could be using it."""
        for name in tuple(attributes):
            if name in self._named:
                self._follow(x, (name,), label)
            else:
                self._unnamed.setdefault(name, []).append((x, label))

    def _add_names(self, names: Iterable[str]) -> None:
        for name in names:
            self._named.add(name)
            for x, label in self._unnamed.pop(name, ()):
                self._follow(x, (name,), label)

    # Objects.

    def _contents(self, x: Any, label: str, owner: Owner) -> bool:
        """Visit what `x` holds, and say whether it is a container at all."""
        if isinstance(x, dict):
            for key in self._note(Keys(label, x), owner):
                name = f"{label}[{key!r}]" if isinstance(key, PLAIN) else f"{label}[...]"
                self._follow(key, (), f"a key of {label}", owner)
                self._follow(self._note(Entry(name, x, key), owner), (), name, owner)
        elif isinstance(x, list | set | deque | tuple | frozenset):
            is_fixed = isinstance(x, tuple | frozenset)
            for index, item in enumerate(x if is_fixed else self._note(Items(label, x), owner)):
                self._follow(item, (), f"{label}[{index}]", owner)
        elif (read := reader_of(x)) is not None:
            if self._is_new(x, "contents", owner):  # An array is costly to compare.
                self._follow(self._note(Computed(label, read), owner), (), label, owner)
        else:
            return False
        return True

    def _whole(self, x: Any, label: str, owner: Owner) -> None:
        if isinstance(x, FunctionType):
            self._function(x, ())
            self._when_named(x, vars(x), label)
        elif isinstance(x, MethodType):
            self._member(x.__func__, x.__self__, label, owner)
        elif isinstance(x, BuiltinMethodType):
            if not isinstance(x.__self__, ModuleType):
                self._follow(x.__self__, (), label, owner)
        elif isinstance(x, partial):
            self._follow((x.func, x.args, x.keywords), (), label)
        elif isinstance(x, type):
            self._class(x, x, label)
        elif isinstance(x, ModuleType):
            self._when_named(x, vars(x), label)
        else:
            self._instance(x, label)

    def _instance(self, x: Any, label: str) -> None:
        attributes = getattr(x, "__dict__", {})
        if "__wrapped__" in attributes:
            self._follow(x.__wrapped__, (), label)
            if is_ours(type(x).__module__):
                return  # A compiled function, whose traces are not used within another.
            if "cache_parameters" in attributes:
                # What a cache takes in during a trace would pass for a constant of the function.
                self._note(Computed(f"the cache of {label}", lambda: x.cache_info().currsize))
        is_namespace = isinstance(x, SimpleNamespace | Namespace)
        if self._authors.is_foreign_class(type(x)) and not is_namespace:
            self._when_named(x, attributes, label)
        else:
            for name in self._note(Keys(f"the attributes of {label}", attributes), (id(x), None)):
                self._attribute(x, (name,), label, by_user=False)
        self._class(type(x), x, label)

    def _class(self, kind: type, x: Any, label: str) -> None:
        """Visit what the class of `x` defines, as soon as any code could be using it."""
        for base in kind.__mro__:
            members = vars(base)
            if self._authors.is_foreign_class(base):
                used = [name for name in _ACCESSORS if name in members and x is not kind]
            else:
                used = [n for n, m in members.items() if isinstance(m, MemberDescriptorType)]
                if not is_ours(base.__module__):  # Our classes keep their state in their instances.
                    used += [n for n, m in members.items() if _is_operator(n, m, x is kind)]
                    self._when_named(x, members, label)
            for name in used:
                self._attribute(x, (name,), label, by_user=False)

    def _attribute(self, x: Any, path: Path, label: str, by_user: bool) -> None:
        name = path[0]
        full, owner = f"{label}.{name}", None if by_user else (id(x), name)
        attributes, member = getattr(x, "__dict__", None), getattr_static(x, name, MISSING)
        if isinstance(x, ModuleType):
            if is_ours(x.__name__):
                return
            fact: Fact = Attribute(full, x, name)
        elif isinstance(attributes, dict) and name in attributes:
            fact = Entry(full, attributes, name)
        elif isinstance(member, MemberDescriptorType | GetSetDescriptorType):
            fact = Attribute(full, x, name)
        elif member is not MISSING:
            self._inherited(x, member, path, label, by_user)
            return
        elif self._authors.is_foreign_class(type(x)):
            fact = Attribute(full, x, name)
        else:
            self._follow(x, (), label)  # It is set later, or `__getattr__` makes it.
            return
        self._follow(self._note(fact, owner), path[1:], full, owner, by_user)

    def _inherited(self, x: Any, member: Any, path: Path, label: str, by_user: bool) -> None:
        """An attribute that `x` has from its class, where it is `member`."""
        name, kind = path[0], x if isinstance(x, type) else type(x)
        full, owner = f"{label}.{name}", None if by_user else (id(x), name)
        is_descriptor = hasattr(type(member), "__get__")
        is_library = is_ours(kind.__module__) or self._authors.is_foreign_class(kind)
        if not (is_descriptor and is_library):
            if isinstance(attributes := getattr(x, "__dict__", None), dict):
                self._note(Entry(full, attributes, name), owner)  # It may come to hide the class's.
            fact = Attribute(full, kind, name)
            if fact.seen is fact.read():  # Unlike a class method, which is bound anew each time.
                self._note(fact, owner)
        if is_descriptor:
            self._member(member, x, label, owner)
        else:
            self._follow(member, path[1:], full, owner, by_user)

    def _member(self, member: Any, x: Any, label: str, owner: Owner) -> None:
        """A method, a property or some other descriptor of `x`."""
        if isinstance(member, staticmethod):
            self._follow(member.__func__, (), label)
            return
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        while not isinstance(member, FunctionType) and hasattr(member, "__wrapped__"):
            member = member.__wrapped__
        if isinstance(member, FunctionType):
            self._function(member, (x,), label)
        else:
            for part in (x, member, getattr(member, "func", None)):
                self._follow(part, (), label, owner)

    # Code.

    def _function(self, function: FunctionType, args: Sequence[Any], label: str = "") -> None:
        self.objects.update(zip(map(id, args), args, strict=True))
        if not self._is_new(function, *map(id, args)):
            return
        if (wrapped := vars(function).get("__wrapped__")) is not None:
            if isinstance(wrapped, FunctionType):
                self._function(wrapped, args, label)
            else:
                self._follow((wrapped, *args), (), _name(wrapped))
        code, module = function.__code__, function.__globals__.get("__name__")
        by_user = not (is_ours(module) or self._authors.is_foreign(module))
        names = names_in(code)
        for name, x in zip(code.co_varnames[: code.co_argcount], args, strict=False):
            known_as = label or (_name(x) if name == "self" else name)
            for path in names.variables.get(name, ()):
                self._follow(x, path, known_as, None, by_user)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                value = self._note(Attribute(name, cell, "cell_contents"))
                for path in names.variables.get(name, {()}):
                    self._follow(value, path, name, None, by_user)
        if by_user:
            self._surroundings(function, names)

    def _surroundings(self, function: FunctionType, names: Names) -> None:
        """The globals, defaults and imports of a function of the user's."""
        scope, title = function.__globals__, function.__name__
        self._note(Attribute(f"the code of {title}", function, "__code__"))  # Notebooks reload it.
        for name, paths in names.globals.items():
            if name in scope or name not in vars(builtins):
                value = self._note(Entry(name, scope, name))
                for path in paths:
                    self._follow(value, path, name)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._follow(defaults, (), f"the defaults of {title}")
        modules = [resolve_name(name, scope.get("__package__")) for name in names.imports]
        if "globals" in names.globals:
            modules.append(scope.get("__name__", ""))
        for name in modules:
            fact = Computed(f"the module {name}", partial(sys.modules.get, name))
            self._follow(self._note(fact), (), name)
        self._add_names(names.attributes)


def _is_operator(name: str, member: Any, is_called: bool) -> bool:
    """Whether Python may call the method without its being named."""
    is_special = name.startswith("__") and name.endswith("__") and callable(member)
    return is_special and (is_called or name not in _NOT_OPERATORS)


def _name(x: object) -> str:
    return x.__name__ if isinstance(x, type) else type(x).__name__
