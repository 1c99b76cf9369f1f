"""The Python state within reach of the code that has run, and a guard on each part of it.

An object that is only used along paths of attributes is followed along those. One that escapes is
followed along every attribute that any of that code names. The walk starts from the function, its
arguments and the globals of the code, so it never meets what the trace makes and drops. It runs
none of the user's code.
"""

from __future__ import annotations

import builtins
import copyreg
import gc
import logging
import pickle
import random
import sys
import threading
from collections import Counter, deque
from collections.abc import Collection, Iterable
from enum import IntEnum
from functools import partial
from importlib.util import resolve_name
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from rushlight.array.chance.random import Generator
from rushlight.ir.modes import Sealed
from rushlight.ir.tracer import Trace
from rushlight.tensors.cell import Cell
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.compilation.guards.bytecode import Use, attributes_in, names_in
from rushlight.transforms.compilation.guards.checks import (
    MISSING,
    PLAIN,
    Attribute,
    ClassEntry,
    ClassKeys,
    Computed,
    Entry,
    Guard,
    Items,
    Keys,
)
from rushlight.transforms.compilation.guards.introspection import (
    LRU_CACHE,
    attributes_of,
    is_a,
    is_constant,
    is_library_function,
    is_observed,
    is_opaque,
    is_overridden,
    members_of,
    name_of,
    reader_of,
)
from rushlight.transforms.compilation.guards.purity import is_native, is_pure, is_trusted_module

_ESCAPE = Use()
_CONTAINERS = (dict, list, set, deque, tuple, frozenset)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)


class Contact(IntEnum):
    """How close the observed code comes to an object. State that is only held is no obstacle."""

    HELD = 0
    REFLECTED = 1  # A name that is built at run time could lead to it.
    NAMED = 2


class Reachable:
    """`originals` has each part of the state as it was first seen, by this walk or another."""

    def __init__(self, originals: dict[Any, Guard]) -> None:
        self.guards: dict[Any, Guard] = {}
        self._originals = originals
        self.cells: dict[Cell, str] = {}
        # By id. Holding each object keeps its id from being used again.
        self.objects: dict[int, Any] = {}
        self._labels: dict[int, str] = {}
        self._visited: set[tuple[Any, ...]] = set()
        self._queue: deque[tuple[Any, Use, str, Contact]] = deque()
        # The attributes that the code names, and the objects that have others.
        self._named = {"forward"}
        self._unnamed: dict[str, list[tuple[Any, str]]] = {}
        # The attributes that only a name built at run time could lead to.
        self._is_reflective = False
        self._exposed: list[tuple[Any, str, str]] = []
        # By the id of the code: what has run, what that defines, and the functions in reach.
        self._ran: dict[int, CodeType] = {}
        self._defined: set[int] = set()
        self._functions: dict[int, list[FunctionType]] = {}
        # The states of the generators of `random` and NumPy that the code could draw from.
        self.generators: list[Guard] = []
        self._opaque: list[str] = []

    def add_call(self, function: Any, args: Iterable[Any], objects: Iterable[Any]) -> None:
        """Start from a function and the `objects` that it is given, among `args` or within them."""
        self._follow(function, Use(is_call=True), name_of(function))
        is_seen = is_observed(function.__func__ if is_a(function, MethodType) else function)
        direct = Counter(map(id, args) if is_seen else ())
        for x in objects:
            direct[id(x)] -= 1  # One that is within another argument too escapes there.
            self._follow(x, None if direct[id(x)] >= 0 else _ESCAPE, name_of(x))
        self._drain()

    def add(self, obj: object, except_for: Collection[str] = ()) -> None:
        if not isinstance(obj, Sealed):
            self._follow(obj, _ESCAPE, name_of(obj), Contact.HELD)
        elif self._is_new(obj, "watched"):
            for name in [x for x in vars(obj) if x not in except_for]:
                label = f"{name_of(obj)}.{name}"
                self._follow(self.note(Entry(label, vars(obj), name)), _ESCAPE, label, Contact.HELD)
            self._follow(obj, _ESCAPE, name_of(obj), Contact.HELD)
        self._drain()

    def add_frame(
        self, code: CodeType, scope: dict[str, Any], variables: Iterable[tuple[str | None, Any]]
    ) -> None:
        """Guard what `code`, which is about to run, can read."""
        names = names_in(code)
        if id(code) not in self._ran:
            self._ran[id(code)] = code
            self._defined.update(map(id, code.co_consts))
            self._is_reflective |= names.is_reflective
            self._add_names(names.attributes)
            for function in self._functions.get(id(code), ()):
                self._open(function)
        if self._is_new(scope, id(code)):
            self._globals(code, scope)
        for name, x in variables:
            if type(x) is str or id(x) in self._labels:
                for use in names.variables.get(name, ()) if name else (_ESCAPE,):
                    self._follow(x, use, self._labels.get(id(x), ""))
        self._drain()

    def obstacle(self) -> str | None:
        """What the code may have taken a value from that no guard covers, if anything."""
        for guard in self.generators:
            if not guard.holds() or "seed" in self._named:
                return f"it draws from {guard.label}, which is not rl.random"
        for label in self._opaque[:1]:
            return f"it uses {label}, whose state cannot be guarded"
        for key, code in self._ran.items():
            is_known = key in self._functions or key in self._defined
            if not is_known and set(code.co_freevars) - {"__class__"}:
                return f"it runs {code.co_qualname}, whose closure cannot be guarded"
        return None

    def reaches(self, code: CodeType) -> bool:
        return id(code) in self._functions

    def note(self, guard: Guard) -> Any:
        """What was seen there first. The function may change something and change it back."""
        key = type(guard), id(guard.place), guard.key
        return self.guards.setdefault(key, self._originals.setdefault(key, guard)).seen

    # The walk.

    def _follow(self, x: Any, use: Use | None, label: str, by: Contact = Contact.NAMED) -> None:
        """Without a `use`, only take note of `x`, for when a frame starts with it."""
        if type(x) is str:
            if by is Contact.NAMED:
                self._add_names(attributes_in(x))  # It may go to `getattr`.
        elif x is not MISSING and not is_constant(x):
            self._labels.setdefault(id(x), label)
            if self._is_new(x, use, by) and use is not None:
                self._queue.append((x, use, label, by))

    def _is_new(self, x: Any, *way: Any) -> bool:
        count = len(self._visited)
        self._visited.add((id(x), *way))
        self.objects[id(x)] = x
        return len(self._visited) > count

    def _drain(self) -> None:
        while self._queue or (self._is_reflective and self._exposed):
            if not self._queue:
                x, name, label = self._exposed.pop()
                self._follow(x, Use((name,), is_call=True), label, Contact.REFLECTED)
                continue
            x, use, label, by = self._queue.popleft()
            if is_a(x, Generator) or x is sys.stdout or x is sys.stderr:
                continue  # The state of one of our generators is an input of each replay.
            if is_a(x, Trace | Reachable):
                continue  # Walking these would add to them without end.
            if is_a(x, Tensor):
                self.cells.setdefault(x._cell, label)
            if is_a(x, _GENERATORS) and not is_a(x, random.SystemRandom):
                if by and self._is_new(x, "state"):
                    self.generators.append(Computed(label, partial(pickle.dumps, x)))
            elif use.path:
                self._attribute(x, use, label, by)
            else:
                self._whole(x, use, label, by)

    def _when_named(self, x: Any, attributes: Iterable[Any], label: str, by: Contact) -> None:
        """Follow each of these attributes of `x` as soon as the code could be using it."""
        for name in tuple(attributes):
            if name in self._named:
                self._follow(x, Use((name,), is_call=True), label)
            elif type(name) is str:
                self._unnamed.setdefault(name, []).append((x, label))
                if by is Contact.NAMED and not name.startswith("__"):
                    self._exposed.append((x, name, label))

    def _add_names(self, names: Iterable[str]) -> None:
        for name in names:
            self._named.add(name)
            for x, label in self._unnamed.pop(name, ()):
                self._follow(x, Use((name,), is_call=True), label)

    # Objects that escape or are called.

    def _whole(self, x: Any, use: Use, label: str, by: Contact) -> None:
        kind = type(x)
        if kind is FunctionType:
            self._function(x, by)
            self._when_named(x, vars(x), label, Contact.HELD)
        elif kind is MethodType:
            self._method(x.__func__, x.__self__, label, by)
        elif is_a(x, BuiltinFunctionType | ClassMethodDescriptorType):
            # A direct call is observed if it happens. One from `map` or `partial` is not.
            if not is_a(owner := getattr(x, "__self__", None), ModuleType):
                self._follow(owner, _ESCAPE, label, by)
            if by and not (use.is_call or is_pure(x) or is_a(owner, _GENERATORS)):
                self._opaque.append(label)
        elif is_a(x, type):
            if by is Contact.NAMED and not is_pure(x):
                self._opaque.append(label)
            self._class(x, x, label, by)
        elif is_a(x, ModuleType):
            if by is Contact.NAMED or (by and x.__name__ not in sys.stdlib_module_names):
                self._when_named(x, _guessable_names(x), label, by)
            if by is Contact.NAMED and not is_trusted_module(x.__name__):
                self.note(Keys(f"the attributes of {label}", vars(x)))
        elif is_a(x, logging.Manager | logging.Handler) or x is copyreg.dispatch_table:
            return  # They only route messages and copies, and lead into every library loaded.
        elif is_opaque(x):
            self._opaque += [label] if by else []
        else:
            self._contents(x, label, by)
            if kind not in _CONTAINERS:
                self._instance(x, label, by)

    def _contents(self, x: Any, label: str, by: Contact) -> None:
        """What `x` holds other than in attributes."""
        items: Iterable[Any] = ()
        if is_a(x, dict):
            for key in self.note(Keys(label, x)):
                name = f"{label}[{key!r}]" if is_a(key, PLAIN) else f"{label}[...]"
                self._follow(key, _ESCAPE, f"a key of {label}", by)
                self._follow(self.note(Entry(name, x, key)), _ESCAPE, name, by)
        elif is_a(x, _CONTAINERS):
            items = x if is_a(x, tuple | frozenset) else self.note(Items(label, x))
        elif (read := reader_of(x)) is not None:
            if (key := (Computed, id(x))) not in self.guards:  # An array is costly to read.
                self.guards[key] = Computed(label, read)
            self._follow(self.guards[key].seen, _ESCAPE, label, by)
        elif is_native(type(x)):  # Such as a `partial` or the view of a dict.
            items = [item for item in gc.get_referents(x) if item is not attributes_of(x)]
        for index, item in enumerate(items):
            self._follow(item, _ESCAPE, f"{label}[{index}]", by)

    def _instance(self, x: Any, label: str, by: Contact) -> None:
        kind, attributes = type(x), attributes_of(x)
        is_ours = any(base.__module__.partition(".")[0] == "rushlight" for base in kind.__mro__)
        if attributes is not None and "__wrapped__" in attributes:
            self._follow(x, Use(("__wrapped__",)), label, by)
            if is_ours or kind is LRU_CACHE:
                return  # The traces of a compiled function are not used within another.
        slots = [
            name
            for base in kind.__mro__
            if not (is_a(x, Tensor) and is_trusted_module(base.__module__))
            for name, member in vars(base).items()
            if type(member) is MemberDescriptorType and not name.startswith("__")
        ]
        own = [*(attributes or ()), *slots]
        # Trusted and native code reads attributes unobserved.
        is_record = is_a(x, SimpleNamespace) or hasattr(kind, "__dataclass_fields__")
        if is_a(x, threading.local):
            self.note(Computed(f"the attributes of {label}", lambda: tuple(vars(x))))
        elif attributes is not None:
            self.note(Keys(f"the attributes of {label}", attributes))
        if is_a(x, Sealed):
            by = Contact.HELD
        elif by or is_ours or is_record:
            for name in own:
                self._follow(x, Use((name,)), label, Contact.HELD)
        # One built name may follow another, though hardly into the objects of Python's library.
        is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
        self._when_named(
            x, own, label, Contact.NAMED if by and (is_record or not is_standard) else by
        )
        if not (is_a(x, Tensor) and is_trusted_module(kind.__module__)):
            self._class(kind, x, label, by)

    def _class(self, kind: type, x: Any, label: str, by: Contact) -> None:
        """What `x`, which is `kind` or one of its instances, has from that class."""
        for base in kind.__mro__:
            if is_trusted_module(base.__module__) or is_native(base):
                self._when_named(x, vars(base), label, Contact.HELD)
                continue
            self._when_named(x, vars(base), label, by)
            if by:
                self.note(ClassKeys(f"the attributes of {base.__name__}", members_of(base)))
            for name, member in vars(base).items():
                # Python calls these without their being named.
                if name.startswith("__") and is_a(
                    member, FunctionType | staticmethod | classmethod
                ):
                    self._follow(x, Use((name,)), label, Contact.HELD)
        if x is kind and not is_trusted_module(type(x).__module__) and type(x) is not type:
            self._class(type(x), x, label, Contact.HELD)

    # Paths.

    def _attribute(self, x: Any, use: Use, label: str, by: Contact) -> None:
        name, rest = use.path[0], Use(use.path[1:], use.is_call)
        kind, attributes, full = type(x), attributes_of(x), f"{label}.{name}"
        is_sealed = is_a(x, Tensor | Sealed) and (not by or hasattr(kind, name))
        if is_sealed and not is_overridden(kind, name):
            self._follow(x, _ESCAPE, label, by)  # It reports for itself what it reads.
            return
        if is_a(x, ModuleType) and is_trusted_module(x.__name__):
            member = getattr(x, name, None)  # It may be imported on first use.
            is_foreign = is_a(member, FunctionType) and not is_trusted_module(member.__module__)
            if by is Contact.REFLECTED and not is_foreign:
                # It may be replaced. To guess at what lies behind it would lead everywhere.
                self.note(Entry(full, vars(x), name))
                return
        if name == "__class__":
            self._follow(self.note(Attribute(full, x, name)), rest, full, by)
            return
        if is_a(x, threading.local):  # Each thread has other attributes.
            self._follow(self.note(Attribute(full, x, name)), rest, full, by)
        elif attributes is not None and not is_a(x, type):
            self._follow(self.note(Entry(full, attributes, name)), rest, full, by)
        is_own = attributes is not None and name in attributes
        if not is_own and is_a(x, ModuleType):
            self._follow(vars(x).get("__getattr__"), _ESCAPE, label, by)
        # `super()` can go on to any base, so each of them counts.
        bases = (*(x.__mro__ if is_a(x, type) else ()), *kind.__mro__)
        is_inherited = any(name in vars(base) for base in bases)
        if is_inherited and not is_native(kind):
            self.note(Attribute(f"the class of {label}", x, "__class__"))
        for base in bases if is_inherited or not is_own else ():
            member = vars(base).get(name, MISSING)
            if not is_native(base) and not (
                member is MISSING and is_trusted_module(base.__module__)
            ):
                member = self.note(ClassEntry(full, members_of(base), name, base))
            if type(member) is MemberDescriptorType and is_a(x, base):
                self._follow(self.note(Attribute(full, x, name)), rest, full, by)
            elif hasattr(type(member), "__get__"):
                self._method(member, x, label, by)
                if is_a(x, type):
                    self._follow(member, rest, full, by)
            else:
                self._follow(member, rest, full, by)
        if not (is_own or is_inherited or is_a(x, ModuleType)) or not is_pure(kind):
            self._follow(x, _ESCAPE, label, by)  # `__getattr__` or native code may supply it.

    def _method(self, member: Any, x: Any, label: str, by: Contact) -> None:
        """A method, a property or some other descriptor, which is given `x`."""
        self._follow(x, None, label)
        if type(member) is property:
            for function in filter(None, (member.fget, member.fset, member.fdel)):
                self._method(function, x, label, by)
        elif type(member) is not FunctionType:
            if not is_a(x, _GENERATORS):
                self._follow(member, Use(is_call=True), label, by)
            self._follow(x, _ESCAPE, label, by)
        else:
            self._function(member, by)
            code = member.__code__
            if not is_observed(member):
                uses = (
                    names_in(code).variables.get(code.co_varnames[0], ())
                    if code.co_argcount
                    else ()
                )
                for use in (
                    uses if code.co_argcount and not is_a(x, Sealed | Tensor) else (_ESCAPE,)
                ):
                    self._follow(x, use, label, Contact.HELD)

    # Code.

    def _function(self, function: FunctionType, by: Contact) -> None:
        code = function.__code__
        if is_observed(function):
            if self._is_new(function, "code"):
                self._functions.setdefault(id(code), []).append(function)
                if id(code) in self._ran:
                    self._open(function)
        elif not is_library_function(function) and self._is_new(function, "closure"):
            self._closure(function, Contact.HELD)

    def _open(self, function: FunctionType) -> None:
        """Guard a function whose code runs. Notebooks reload functions in place."""
        title = function.__name__
        self.note(Attribute(f"the code of {title}", function, "__code__"))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                label = f"the defaults of {title}"
                self._follow(
                    self.note(Attribute(label, function, name)), _ESCAPE, label, Contact.HELD
                )
        self._closure(function, Contact.NAMED)

    def _closure(self, function: FunctionType, by: Contact) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                value = self.note(Attribute(name, cell, "cell_contents"))
                for use in names_in(code).variables.get(name, ()):
                    self._follow(value, use, name, by)

    def _globals(self, code: CodeType, scope: dict[str, Any]) -> None:
        names = names_in(code)
        for name, uses in names.globals.items():
            if (value := self.note(Entry(name, scope, name))) is MISSING:
                value = vars(builtins).get(name, MISSING)
            for use in uses:
                self._follow(value, use, name)
        for name in names.imports:
            name = resolve_name(name, scope.get("__package__"))
            for part in {name, name.partition(".")[0]}:
                self._follow(
                    self.note(Entry(f"the module {part}", sys.modules, part)), _ESCAPE, part
                )


def _guessable_names(module: ModuleType) -> list[str]:
    """What a built name may mean in `module`. The data of a trusted one is its own affair."""
    is_trusted, members = is_trusted_module(module.__name__), [*vars(module).items()]
    return [name for name, x in members if not is_trusted or callable(x) or is_a(x, ModuleType)]
