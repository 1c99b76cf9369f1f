"""When a method that does many items at once may stand in for the one that does a single item."""

from __future__ import annotations


def stands_in(kind: type, shortcut: str, *plain: str) -> bool:
    """Whether `kind` has a `shortcut` that was written with its `plain` methods in mind.

    It was not if a subclass or a mixin has since overridden one of them. Nor does one count that
    `__getattr__` borrows from a wrapped object.
    """
    for base in kind.__mro__:
        if shortcut in vars(base):
            return True
        if any(name in vars(base) for name in plain):
            return False
    return False
