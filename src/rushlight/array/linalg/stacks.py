"""From tensors to the stacks of matrices that LAPACK takes, and back."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.ir.dtypes import DType, widened
from rushlight.ir.errors import ShapeError
from rushlight.ir.modes import active_trace
from rushlight.ir.node import Node
from rushlight.ir.ops.pointwise import cast
from rushlight.lazy.evaluation import evaluate
from rushlight.tensors.operands import Operand, promoted, wrap
from rushlight.tensors.tensor import Tensor


def require_matrices(operation: str, x: Node, *, square: bool = False) -> None:
    if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
        raise ShapeError(
            f"{operation} needs {'square ' if square else ''}matrices on the last two axes",
            got={"shape": x.shape},
        )


def stack_of(operation: str, x: Operand, *, square: bool = False) -> tuple[Node, DType]:
    """`x` in a dtype that LAPACK has, and the dtype that results should come back in."""
    (node,) = promoted(operation, x, inexact=True)
    require_matrices(operation, node, square=square)
    return cast(node, widened(node.dtype)), node.dtype


def narrowed(x: Node, dtype: DType) -> Tensor:
    """A result as a tensor, rounded if the input was of 16-bit `dtype`."""
    return wrap(cast(x, dtype) if dtype.is_half and x.dtype.is_float else x)


def settled(results: Sequence[Node], dtype: DType) -> list[Tensor]:
    """The results of a call that can fail, computed now so that it fails at the user's line."""
    if active_trace.get() is None:
        evaluate(results)
    return [narrowed(x, dtype) for x in results]
