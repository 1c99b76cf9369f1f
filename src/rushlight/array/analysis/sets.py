"""Distinct elements. The `unique` functions read their input at once; no NaN equals another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rushlight.array.creation import promoted_with_lists
from rushlight.compat.options import checked
from rushlight.ir.dtypes import Number, bool_, widened
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.sorting import SearchSorted, Sort
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import reshape, zeros
from rushlight.lazy.exchange import read, upload
from rushlight.tensors.operands import Operand, node_of, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["isin", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _unique(operation: str, x: Operand) -> UniqueAll:
    node = node_of(operation, x)
    found = np.unique_all(read(node).astype(widened(node.dtype).numpy, copy=False))
    first, inverse, counts = (
        wrap(upload(np.asarray(array, np.int64), node.device, share=True)) for array in found[1:]
    )
    # Gathering sends each value's gradient to its first occurrence.
    values = Gather(0)(reshape(node, (node.size,)), first._node)
    return UniqueAll(wrap(values), first, inverse, counts)


def unique_all(x: Operand, /) -> UniqueAll:
    """The sorted distinct values, their first flat indices, the inverse indices and the counts."""
    return _unique("unique_all", x)


def unique_counts(x: Operand, /) -> UniqueCounts:
    """The sorted distinct values, and how often each occurs."""
    found = _unique("unique_counts", x)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Operand, /) -> UniqueInverse:
    """The sorted distinct values, and the indices into them that give `x`."""
    found = _unique("unique_inverse", x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /) -> Tensor:
    """The sorted distinct values.

    >>> rl.unique_values(rl.tensor([3, 1, 3])).tolist()
    [1, 3]
    """
    return _unique("unique_values", x).values


@checked
def isin(x1: Operand, x2: Operand | Sequence[Number], /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` occurs in `x2`, or with `invert` whether it does not."""
    wanted, among = map(detached, promoted_with_lists("isin", x1, x2))
    if among.size == 0:
        found = zeros(wanted.shape, wanted, bool_)
    else:
        row, flat = reshape(among, (among.size,)), reshape(wanted, (wanted.size,))
        row = Sort(0, False)(row)
        nearest = Gather(0)(row, pw.minimum(SearchSorted("left")(row, flat), row.size - 1))
        found = reshape(pw.equal(nearest, flat), wanted.shape)
    return wrap(~found if invert else found)
