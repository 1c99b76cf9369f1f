"""Joining items into batches.

Batches are put together as NumPy arrays, which background threads can do while a plan runs, and
become tensors when they are handed over.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.data.tables import is_numeric
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.tensors.tensor import Tensor

_PADDING_HINT = "Resize or pad the items, or give the loader a collate_fn that does."


def rebuilt(like: tuple[Any, ...], fields: Sequence[Any]) -> tuple[Any, ...]:
    """A tuple of `fields` that is named if `like` is."""
    return type(like)(*fields) if hasattr(like, "_fields") else tuple(fields)


def map_columns(function: Callable[[Any], Any], batch: Any) -> Any:
    """Apply `function` to what the tuples and dicts of `batch` hold. A list is one column."""
    if isinstance(batch, tuple):
        return rebuilt(batch, [map_columns(function, field) for field in batch])
    if isinstance(batch, Mapping):
        return {key: map_columns(function, field) for key, field in batch.items()}
    return function(batch)


def as_tensors(batch: Any) -> Any:
    """`batch` with tensors in place of its arrays."""
    return map_columns(
        lambda x: rl.asarray(x) if isinstance(x, np.ndarray | np.generic) else x, batch
    )


def convert_item(item: Any) -> Any:
    """An item that is a batch already, with tensors for its arrays of numbers, in lists too."""

    def convert(x: Any) -> Any:
        if isinstance(x, list):
            return [convert_item(field) for field in x]
        return rl.asarray(x) if isinstance(x, np.ndarray | np.generic) and is_numeric(x) else x

    return map_columns(convert, item)


def default_collate(items: Sequence[Any]) -> Any:
    """Stack `items` along a new first axis, field by field of their tuples and dicts.

    Tensors, arrays, numbers and lists of numbers give a tensor. Strings give a list.

    >>> batch = rl.data.default_collate([{"x": [1.0, 2.0], "y": "a"}, {"x": [3.0, 4.0], "y": "b"}])
    >>> batch["x"].tolist(), batch["y"]
    ([[1.0, 2.0], [3.0, 4.0]], ['a', 'b'])
    """
    return as_tensors(stack_items(items))


def stack_items(items: Sequence[Any], where: str = "item") -> Any:
    """`default_collate`, leaving arrays as arrays. `where` names the field for errors."""
    if not items:
        raise ValueError("a batch needs at least one item")
    first = items[0]
    if isinstance(first, Mapping):
        _require_alike(where, "keys", [sorted(x, key=str) for x in items])
        return {key: stack_items([x[key] for x in items], f"{where}[{key!r}]") for key in first}
    if isinstance(first, tuple) or (isinstance(first, list) and not _holds_numbers(first)):
        _require_alike(where, "length", [len(x) for x in items])
        fields = [stack_items(xs, f"{where}[{i}]") for i, xs in enumerate(zip(*items, strict=True))]
        return rebuilt(first if isinstance(first, tuple) else (), fields)
    if isinstance(first, str | bytes):
        return list(items)
    if any(isinstance(x, Tensor) for x in items):
        return _stack_tensors([rl.asarray(x) for x in items], where)
    return _stack_arrays(items, where)


def _holds_numbers(item: Any) -> bool:
    while isinstance(item, list) and item:
        if len({type(x) for x in item} - {int, float, bool}) > 1:
            return False
        item = item[0]
    return isinstance(item, int | float | np.number | list)


def _stack_tensors(items: list[Tensor], where: str) -> Any:
    _require_alike(where, "shape", [x.shape for x in items])
    on_host = rl.get_default_device()
    if any(x.requires_grad or x.device != on_host or x.dtype != items[0].dtype for x in items):
        return rl.stack(items)
    rl.materialize(*items)
    return np.stack([x.numpy() for x in items])


def _stack_arrays(items: Sequence[Any], where: str) -> Any:
    arrays = [np.asarray(x) for x in items]
    for item, array in zip(items, arrays, strict=True):
        if not is_numeric(array):
            raise DTypeError(
                f"cannot make a tensor of {where}",
                got={"type": getattr(item, "dtype", type(item).__name__)},
                hint="Convert it in the data set, or give the loader a collate_fn.",
            )
    _require_alike(where, "shape", [x.shape for x in arrays])
    stacked = np.stack(arrays)
    from_python = isinstance(items[0], int | float | list) and not isinstance(items[0], np.generic)
    return stacked.astype(np.float32) if from_python and stacked.dtype == np.float64 else stacked


def _require_alike(where: str, quality: str, values: Sequence[Any]) -> None:
    for position, value in enumerate(values):
        if value != values[0]:
            raise ShapeError(
                f"{where} needs the same {quality} throughout a batch",
                got={"at position 0": values[0], f"at position {position}": value},
                hint=_PADDING_HINT,
            )
