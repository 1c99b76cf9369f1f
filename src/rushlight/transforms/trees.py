"""Nested lists, tuples, dicts and dataclasses, taken apart and put together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from rushlight.array.api import asarray
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.pointwise import cast
from rushlight.tensors.operands import common_device, node_of
from rushlight.tensors.tensor import Tensor

# `None` for a leaf, and otherwise a container's type, its keys if it has any, and its children.
Structure = tuple[type, tuple[Any, ...] | None, tuple["Structure", ...]] | None

_DICTS = (dict, OrderedDict)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and all else about it. `None` is a container of nothing."""
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves)


def _flatten(tree: Any, leaves: list[Any]) -> Structure:
    kind, keys = type(tree), None
    if kind is list or kind is tuple or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        children = tree
    elif tree is None:
        children = ()
    elif kind in _DICTS:
        keys, children = tuple(tree), tree.values()
    elif kind is not Tensor and (fields := _fields(tree)) is not None:
        keys, children = fields, [getattr(tree, name) for name in fields]
    else:
        leaves.append(tree)
        return None
    return kind, keys, tuple([_flatten(child, leaves) for child in children])


def _fields(x: Any) -> tuple[str, ...] | None:
    """The fields of a dataclass, if they are all that it holds."""
    if not is_dataclass(x) or isinstance(x, type):
        return None
    fields = tuple(x.__dataclass_fields__)
    return fields if getattr(x, "__dict__", {}).keys() <= set(fields) else None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(leaves))


def _unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_unflatten(child, leaves) for child in children]
    if kind is type(None):
        return None
    if keys is None:
        return kind(items) if kind is list or kind is tuple else kind(*items)
    if kind in _DICTS:
        return kind(zip(keys, items, strict=True))
    instance: Any = object.__new__(kind)
    for name, item in zip(keys, items, strict=True):
        object.__setattr__(instance, name, item)
    return instance


def leaves_like(what: str, structure: Structure, tree: Any, *, prefix: bool = False) -> list[Any]:
    """The part of `tree` at each leaf of `structure`. Dicts may be in any order.

    With `prefix`, an integer or `None` in `tree` stands for all the leaves beneath it.
    """
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if prefix and (tree is None or isinstance(tree, int | np.integer)):
        parts = [tree] * len(children)
    elif kind is type(None) and tree is None:
        parts = []
    elif keys is None and isinstance(tree, list | tuple) and len(tree) == len(children):
        parts = list(tree)
    elif keys is not None and isinstance(tree, dict) and tree.keys() == set(keys):
        parts = [tree[key] for key in keys]
    elif keys is not None and kind not in _DICTS and type(tree) is kind:
        parts = [getattr(tree, key) for key in keys]
    else:
        raise ShapeError(
            f"{what} must be nested like the values it goes with",
            got={"expected": _describe(structure), "given": _describe(flatten(tree)[1])},
        )
    pairs = zip(children, parts, strict=True)
    return [x for child, part in pairs for x in leaves_like(what, child, part, prefix=prefix)]


def _describe(structure: Structure) -> str:
    if structure is None:
        return "a single value"
    kind, keys, children = structure
    return f"a {kind.__name__} of {len(children) if keys is None else list(keys)}"


def tensor_nodes(operation: str, leaves: Iterable[Any]) -> list[Node]:
    """The values of leaves that must be tensors, arrays or numbers."""
    return [node_of(operation, leaf) for leaf in leaves]


def nodes_like(what: str, structure: Structure, tree: Any, models: list[Node]) -> list[Node]:
    """The leaves of `tree`, which must match `models` in nesting, shape and device."""
    nodes = []
    for leaf, model in zip(leaves_like(what, structure, tree), models, strict=True):
        if not isinstance(leaf, Tensor):
            leaf = asarray(leaf, dtype=model.dtype, device=model.device)
        node = leaf._node
        if node.shape != model.shape:
            raise ShapeError(
                f"{what} must have the shapes of the values they go with",
                got={"expected": model.shape, "given": node.shape},
            )
        common_device(what, node, model)
        nodes.append(cast(node, model.dtype))
    return nodes
