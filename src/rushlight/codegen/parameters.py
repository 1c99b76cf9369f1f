"""Trees of parameters, by which a template's schedule reaches its code.

A schedule gathers its parameters in nested tuples, and its `emit` function receives the same tuples
with a run-time value at each leaf. Only `None` and what is marked `fixed` are compiled in, so one
compiled kernel serves every launch whose tuples have the same outline.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, cast

T = TypeVar("T")


@dataclass(frozen=True)
class Fixed:
    value: Any


def fixed(value: T) -> T:
    """Mark a parameter as known when compiling. It is typed as `emit` will receive it."""
    return cast(T, Fixed(value))


def leaves(tree: Any) -> Iterator[Any]:
    """The parameters that are passed at run time, in order."""
    if isinstance(tree, tuple):
        for branch in tree:
            yield from leaves(branch)
    elif tree is not None and not isinstance(tree, Fixed):
        yield tree


def outline(tree: Any, kind_of: Callable[[Any], Any]) -> Any:
    """All that code depends on: the tree with each of its `leaves` replaced by its kind."""
    return _mapped(tree, lambda leaf: leaf if isinstance(leaf, Fixed) else kind_of(leaf))


def filled(outline: Any, load: Callable[[Any], Any]) -> Any:
    """The tree that `emit` receives, with `load(kind)` for each of the `leaves` in turn."""
    return _mapped(outline, lambda leaf: leaf.value if isinstance(leaf, Fixed) else load(leaf))


def _mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    if not isinstance(tree, tuple):
        return None if tree is None else change(tree)
    branches = [_mapped(branch, change) for branch in tree]
    return type(tree)(*branches) if hasattr(tree, "_fields") else tuple(branches)
