"""Copies that are joined, repeated or turned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arguments import as_integer, as_tensor
from rushlight.array.pytorch.arguments import integers, lifted, require_ranks, some_axes
from rushlight.array.pytorch.views import atleast_2d, diagonal
from rushlight.compat.spellings import ambiguous, instead_of, spelled
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.shapes import normalize_axes
from rushlight.tensors.operands import Operand
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "block_diag", "cartesian_prod", "cat", "column_stack", "concatenate", "diag_embed", "fliplr",
    "flipud", "hstack", "repeat_interleave", "rot90", "vstack",
]
# fmt: on


@instead_of(rl.concat)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """`rl.concat`, where an empty vector goes with any shape."""
    if isinstance(tensors, list | tuple):
        others = [x for x in tensors if getattr(x, "shape", None) != (0,)]
        if 0 < len(others) < len(tensors) and as_tensor("cat", others[0]).ndim > 1:
            return rl.concat(others, dim).to(rl.result_type(*tensors))
    return rl.concat(tensors, dim)


concatenate = cat


def hstack(tensors: Sequence[Operand]) -> Tensor:
    """Join along the columns, or vectors end to end."""
    pieces = [lifted(as_tensor("hstack", x)) for x in tensors]
    return cat(pieces, int(bool(pieces) and pieces[0].ndim > 1))


def vstack(tensors: Sequence[Operand]) -> Tensor:
    """Join along the rows. A vector is one row."""
    return cat([atleast_2d(x) for x in tensors])


def column_stack(tensors: Sequence[Operand]) -> Tensor:
    """Join along the columns. A vector is one column."""
    pieces = [as_tensor("column_stack", x) for x in tensors]
    return cat([x if x.ndim > 1 else x.reshape(x.size, 1) for x in pieces], 1)


def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with these matrices along its diagonal."""
    blocks = [atleast_2d(x) for x in tensors]
    rows, before, width = [], 0, sum(x.shape[-1] for x in blocks)
    for block in blocks:
        require_ranks("block_diag", matrices=(block, 2))
        rows.append(rl.pad(block, [(0, 0), (before, width - before - block.shape[1])]))
        before += block.shape[1]
    return rl.concat(rows)


@instead_of(rl.meshgrid)
def meshgrid(tensors: Sequence[Tensor], /, *, indexing: str = "ij") -> tuple[Tensor, ...]:
    if not all(isinstance(x, Tensor) for x in tensors):
        raise DTypeError("meshgrid takes tensors", hint="Convert a list with rl.asarray.")
    return rl.meshgrid(*tensors, indexing=indexing)


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element of each vector."""
    for x in tensors:
        require_ranks("cartesian_prod", vectors=(x, 1))
    if len(tensors) == 1:
        return tensors[0]
    columns = [grid.flatten() for grid in rl.meshgrid(*tensors, indexing="ij")]
    return rl.stack(columns, 1)


@spelled
def diag_embed(x: Tensor, /, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices on `dim1` and `dim2`, with the last axis of `x` on a diagonal."""
    if not x.ndim:
        raise ShapeError("diag_embed needs at least one axis")
    axes = normalize_axes("diag_embed", (dim1, dim2), x.ndim + 1)
    order = x.shape[-1] + abs(as_integer("diag_embed", "offset", offset))
    matrices = rl.zeros((*x.shape[:-1], order, order), x.dtype, device=x.device)
    diagonal(matrices, offset, -2, -1)[...] = x
    return rl.moveaxis(matrices, (-2, -1), axes).copy()


@instead_of(rl.tile)
def tile(x: Tensor, /, *counts: Any, dims: Sequence[int] | None = None) -> Tensor:
    return rl.tile(x, integers("tile", "dims", counts, dims))


def repeat(x: Tensor, /, *repeats: Any, axis: int | None = None) -> Tensor:
    """PyTorch's `tile` for three counts or more, and with `axis=` NumPy's `rl.repeat`.

    Other calls raise, since the two libraries give them different meanings.
    """
    if axis is not None and len(repeats) == 1:
        return rl.repeat(x, repeats[0], axis)
    if axis is not None or len(repeats) < 3:
        raise ambiguous("repeat")
    if len(repeats) < x.ndim:
        raise ShapeError(
            "repeat needs a count for each axis", got={"shape": x.shape, "repeats": repeats}
        )
    return rl.tile(x, repeats)


@spelled
def repeat_interleave(
    x: Tensor, /, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """`rl.repeat`. Given only counts, it repeats each of their positions."""
    if repeats is None:
        x, repeats = rl.arange(len(x), dtype=x.dtype, device=x.device), x
    result = rl.repeat(x, repeats, dim)
    if output_size not in (None, length := result.shape[dim or 0]):
        raise ShapeError(
            f"repeat_interleave gives {length} elements, not output_size {output_size}"
        )
    return result


@instead_of(rl.flip, Tensor.flip)
def flip(x: Tensor, /, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    return rl.flip(x, some_axes("flip", x, integers("flip", "dims", axes, dims))).copy()


def fliplr(x: Operand, /) -> Tensor:
    """A copy with the columns reversed."""
    return rl.flip(x, 1).copy()


def flipud(x: Operand, /) -> Tensor:
    """A copy with the rows reversed."""
    return rl.flip(x, 0).copy()


@spelled
def rot90(x: Operand, /, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy after `k` quarter turns from the first of `dims` towards the second."""
    x = as_tensor("rot90", x)
    if len(axes := normalize_axes("rot90", dims, x.ndim)) != 2:
        raise ShapeError("rot90 needs two dims", got={"dims": dims})
    for _ in range(as_integer("rot90", "k", k) % 4):
        x = rl.flip(x, axes[1]).swapaxes(*axes)
    return x.copy()
