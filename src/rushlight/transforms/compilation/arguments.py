"""The arguments of one call: the key that its traces go under, and the tensors that they read."""

from __future__ import annotations

import reprlib
from copy import copy as shallow_copy
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from rushlight.array.api import asarray
from rushlight.ir.modes import grad_enabled, product_precision, setting
from rushlight.ir.node import Node
from rushlight.ir.ops.identities import copy
from rushlight.ir.shapes import Shape, Strides
from rushlight.runtime.devices import get_default_device
from rushlight.tensors.cell import Cell
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import Step, ViewChain
from rushlight.transforms.compilation.guards.checks import PLAIN
from rushlight.transforms.trees import Structure, flatten, unflatten

# Whether gradients are enabled, the default device, the nesting, and an entry for each leaf.
Key = tuple[Any, ...]

_ONLY_TENSORS = frozenset({Tensor})
# Reshaping one of these gives a view, and the other as a rule a copy.
_VIEW, _STRIDED = " (a view)", " (a strided view)"
_NOT_NUMBERS = "OSTUMm"  # The kinds of NumPy's objects, strings and times.


class Arguments:
    """`cells` are those of the tensors that show a whole one. The other tensors are `views`."""

    __slots__ = ("args", "cells", "key", "kwargs", "leaves", "views")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.cells: list[Cell] = []
        self.views: list[Tensor] = []
        structure: Structure = None
        leaves: Any = args
        if kwargs or not _ONLY_TENSORS.issuperset(map(type, args)):
            leaves, structure = flatten((args, kwargs))
        self.leaves = leaves
        key: list[Any] = [
            (grad_enabled.get(), product_precision.get()),
            get_default_device(),
            structure,
        ]
        for position, x in enumerate(leaves):
            if type(x) is not Tensor:
                if isinstance(x, np.ndarray) and x.dtype.kind not in _NOT_NUMBERS:
                    x = leaves[position] = asarray(x)
                elif not is_input(x):
                    key.append(_entry(x))
                    continue
            node, view = x._cell.node, x._view
            if view is None or not view.steps:
                self.cells.append(x._cell)
                key.append((Tensor, node.shape, node.dtype, node.device, node.history, ""))
            else:
                self.views.append(x)
                kind = _VIEW if view.is_c_ordered else _STRIDED
                key.append((Tensor, view.shape, node.dtype, node.device, node.history, kind))
        self.key: Key = tuple(key)

    def regrouped(self, key: Key) -> tuple[Arguments, dict[int, Cell]] | None:
        """These arguments under `key`, if it only differs in which untracked tensors are views.

        A view is then a copy. It also gives the place of each copy, and the cell that it is of.
        """
        if key[:3] != self.key[:3] or len(key) != len(self.key):
            return None
        other, copies = shallow_copy(self), {}
        other.key, other.cells, other.views = key, [], []
        for x, own, wanted in zip(self.leaves, self.key[3:], key[3:], strict=True):
            if own != wanted and (own[0] is not Tensor or own[4] or own[:5] != wanted[:5]):
                return None
            if own != wanted and wanted[5] and _STRIDED in (own[5], wanted[5]):
                return None
            if own[0] is Tensor and wanted[5]:
                other.views.append(x)
            elif own[0] is Tensor:
                if own[5]:
                    copies[len(other.cells)] = x._cell
                other.cells.append(wrap(x._node)._cell if own[5] else x._cell)
        return other, copies

    def for_tracing(self) -> Given:
        """What to call the function with. Each view reads one node, so a trace can tell it."""
        originals, structure = flatten((self.args, self.kwargs))
        nodes = [_marker(x) for x in self.views]
        marked = map(_reading, self.views, nodes)
        leaves = [next(marked) if _is_view(x) else x for x in self.leaves]
        pairs = list(zip(leaves, originals, strict=True))
        is_copied = any(x is not y for x, y in pairs)
        args, kwargs = unflatten(structure, leaves) if is_copied else (self.args, self.kwargs)
        arrays = [x._cell for x, y in pairs if isinstance(y, np.ndarray) and x is not y]
        return Given(args, kwargs, nodes, leaves, structure, is_copied, arrays)


class Given(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    view_nodes: list[Node]
    leaves: list[Any]
    structure: Structure
    # Whether the lists and dicts among the arguments are copies of the caller's.
    is_copied: bool
    # The cells of the tensors that NumPy arrays were copied to.
    arrays: list[Cell]

    def objects(self) -> list[Any]:
        """What the key holds on to: all but the inputs."""
        return [*(x for x in self.leaves if not is_input(x)), *_keys_and_types(self.structure)]

    def was_changed(self) -> bool:
        """Whether the function has added to or replaced something in a list or dict."""
        leaves, structure = flatten((self.args, self.kwargs))
        pairs = zip(leaves, self.leaves, strict=False)
        return structure != self.structure or any(x is not y for x, y in pairs)


def _keys_and_types(structure: Structure) -> list[Any]:
    if structure is None:
        return []
    kind, keys, children = structure
    return [kind, *(keys or ()), *(x for child in children for x in _keys_and_types(child))]


def is_input(x: object) -> bool:
    """Whether `x` is a tensor and no more. One with attributes is told apart like any object."""
    return isinstance(x, Tensor) and not getattr(x, "__dict__", None)


def _is_view(x: Any) -> bool:
    return is_input(x) and x._view is not None and bool(x._view.steps)


def _entry(x: Any) -> tuple[Any, ...]:
    if isinstance(x, float | complex | np.inexact | slice):
        return type(x), repr(x)
    if isinstance(x, PLAIN):
        return type(x), x
    if isinstance(x, MethodType):
        return object, _Identity(x.__self__), x.__func__
    return object, _Identity(x)


class _Identity:
    """An object as a key, whatever its own idea of equality."""

    __slots__ = ("obj",)

    def __init__(self, obj: object) -> None:
        self.obj = obj

    def __hash__(self) -> int:
        return id(self.obj)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.obj is self.obj


@dataclass(frozen=True, eq=False)
class _Marked:
    """All the steps of `view` as one, which reads `node` for as long as its base is `base`."""

    view: ViewChain
    base: Node
    node: Node

    @property
    def shape(self) -> Shape:
        return self.view.shape

    def read(self, source: Node) -> Node:
        return self.node if source is self.base else self.view.read(source)

    def write(self, source: Node, value: Node) -> Node:
        return self.view.write(source, value)

    def strides(self, strides: Strides) -> Strides:
        return self.view.strides

    def then(self, later: Step) -> None:
        return None


def _marker(x: Tensor) -> Node:
    with setting(grad_enabled, True):
        node = copy(x._node)
    # A tensor that took this node as its own would seem older than the trace that made it.
    node.holder = x._cell.node.holder
    return node


def _reading(x: Tensor, node: Node) -> Tensor:
    view = x._full_view()
    step: Any = _Marked(view, x._cell.node, node)
    return Tensor._on(x._cell, ViewChain((step,), view.shape, view.strides))


def shapes_in(key: Key) -> list[Shape]:
    return [entry[1] for entry in key[3:] if entry[0] is Tensor]


def without_shapes(key: Key) -> Key:
    return *key[:3], *[entry[2:] if entry[0] is Tensor else entry for entry in key[3:]]


def difference(old: Key, new: Key) -> str:
    """How two keys differ, in words."""
    if old[0][0] != new[0][0]:
        return f"gradients were {'enabled' if new[0][0] else 'disabled'}"
    if old[0] != new[0]:
        return f"autocast was turned {'on' if new[0][1] else 'off'}"
    if old[1] != new[1]:
        return f"the default device changed to {new[1]}"
    if old[2] == new[2] and len(old) == len(new):
        for position, (before, after) in enumerate(zip(old[3:], new[3:], strict=True)):
            if before != after:
                if before[0] is after[0] is object:
                    return f"argument {position} is another object"
                return f"argument {position} changed from {_words(before)} to {_words(after)}"
    return "the arguments are nested or named differently"


def _words(entry: tuple[Any, ...]) -> str:
    if entry[0] is object:
        return f"a {type(entry[1].obj).__name__}"
    if entry[0] is not Tensor:
        return reprlib.repr(entry[1]) if entry[0] is str else str(entry[1])
    _, shape, dtype, device, history, kind = entry
    notes = kind + " (requires gradients)" * (history is not None)
    return f"{dtype}{list(shape)} on {device}{notes}"
