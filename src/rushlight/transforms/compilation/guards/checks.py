"""Guards on Python state: noted before a trace, checked before each replay."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable
from enum import Enum
from itertools import chain, repeat
from operator import is_
from types import EllipsisType, MethodType, NoneType
from typing import Any

import numpy as np

from rushlight.ir.dtypes import DType

MISSING: Any = object()
# Values that cannot change, and so are compared by value.
PLAIN = (
    bool,
    int,
    float,
    complex,
    str,
    bytes,
    range,
    NoneType,
    EllipsisType,
    Enum,
    DType,
    np.generic,
)


def same(a: Any, b: Any) -> bool:
    """Whether a trace cannot tell the two apart. So `1` is not `1.0`, and NaN is NaN."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, float | complex | np.inexact):
        return repr(a) == repr(b)
    return isinstance(a, (*PLAIN, frozenset, MethodType)) and bool(a == b)


class Guard:
    """What was `seen` at `key` of some `place`, which the user knows as `label`."""

    __slots__ = ("key", "label", "place", "seen")

    def __init__(self, label: str, place: Any, key: Any = None) -> None:
        self.label, self.place, self.key = label, place, key
        self.seen = self.read()

    def read(self) -> Any:
        raise NotImplementedError

    def holds(self) -> bool:
        return same(self.seen, self.read())

    def restore(self) -> None:
        """Make it true again, where that is possible."""

    def change(self) -> str:
        old, new = self.seen, self.read()
        if isinstance(old, PLAIN) and isinstance(new, PLAIN):
            return f"{self.label} changed from {reprlib.repr(old)} to {reprlib.repr(new)}"
        return f"{self.label} changed"


class Entry(Guard):
    """An item of a dict, such as a global or an object's attribute."""

    __slots__ = ()

    def read(self) -> Any:
        return dict.get(self.place, self.key, MISSING)

    def restore(self) -> None:
        if self.seen is MISSING:
            self.place.pop(self.key, None)
        else:
            self.place[self.key] = self.seen


class ClassEntry(Entry):
    """An item of the dict of a class, which only the class may write to."""

    __slots__ = ("kind",)

    def __init__(self, label: str, place: Any, key: str, kind: type) -> None:
        super().__init__(label, place, key)
        self.kind = kind

    def restore(self) -> None:
        _assign(self.kind, self.key, self.seen)


class Attribute(Guard):
    """An attribute that is in no dict: a slot, or a closure's variable."""

    __slots__ = ()

    def read(self) -> Any:
        try:
            return getattr(self.place, self.key, MISSING)
        except ValueError:  # A variable that has no value yet.
            return MISSING

    def restore(self) -> None:
        _assign(self.place, self.key, self.seen)


class Keys(Guard):
    """The keys of a dict, in order."""

    __slots__ = ()

    def read(self) -> Any:
        return tuple(self.place)

    def restore(self) -> None:
        for key in self.place.keys() - set(self.seen):
            del self.place[key]


class ClassKeys(Keys):
    """The names that a class defines."""

    __slots__ = ()

    def restore(self) -> None:
        """Each `ClassEntry` does that for its name."""


class Items(Guard):
    """The contents of a list, deque or set."""

    __slots__ = ()

    def read(self) -> Any:
        return tuple(self.place)

    def restore(self) -> None:
        self.place.clear()
        (self.place.update if isinstance(self.place, set) else self.place.extend)(self.seen)


class Computed(Guard):
    """The result of a function."""

    __slots__ = ()

    def read(self) -> Any:
        return self.place()


class GuardSet:
    """Guards, laid out so that the usual case is settled without a Python loop over them."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self._guards = list(guards)
        entries, attributes, keys, items, self._computed = (
            [guard for guard in self._guards if isinstance(guard, kind)]
            for kind in (Entry, Attribute, Keys, Items, Computed)
        )
        # Going through a dict's values is quicker than looking each one up.
        seen = {(id(x.place), x.key): x.seen for x in entries}
        whole = {id(x.place): x for x in keys if all((id(x.place), k) in seen for k in x.seen)}
        entries = [x for x in entries if id(x.place) not in whole]
        self._dicts, self._keys = [x.place for x in entries], [x.key for x in entries]
        self._objects, self._names = [x.place for x in attributes], [x.key for x in attributes]
        self._containers = [x.place for x in (*keys, *items)]
        self._sizes = [len(x.seen) for x in (*keys, *items)]
        # Most containers are empty lists of hooks, and their sizes say all there is to say.
        self._filled = [x.place for x in (*keys, *items) if x.seen]
        self._filled += [dict.values(x.place) for x in whole.values() if x.seen]
        self._expected = [x.seen for x in (*entries, *attributes)]
        self._expected += chain.from_iterable(x.seen for x in (*keys, *items))
        self._expected += [seen[place, key] for place, x in whole.items() for key in x.seen]

    def _values(self) -> Iterable[Any]:
        return chain(
            map(dict.get, self._dicts, self._keys, repeat(MISSING)),
            map(getattr, self._objects, self._names, repeat(MISSING)),
            *self._filled,
        )

    def broken(self) -> Guard | None:
        """The first guard that no longer holds."""
        try:
            sizes = list(map(len, self._containers))
            is_identical = sizes == self._sizes and all(map(is_, self._values(), self._expected))
        except (ValueError, RuntimeError):  # An empty closure variable, or another thread's write.
            return next((guard for guard in self._guards if not guard.holds()), None)
        values = None if is_identical else list(self._values())
        for guard in self._computed if is_identical else self._guards:
            if not guard.holds():
                return guard
        if values is not None:
            self._expected = values  # Equal values, in other objects.
        return None


def _assign(obj: Any, name: str, value: Any) -> None:
    if value is MISSING:
        delattr(obj, name)
    else:
        setattr(obj, name, value)
