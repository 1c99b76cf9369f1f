"""Matrix products and convolutions. The compiler sees through the widening of their operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.nn.functional.convolution import transposed_lengths
from rushlight.pytorch.operators.pointwise import scaled
from rushlight.pytorch.operators.registry import Operands, pulled_back, rule, rules
from rushlight.tensors.tensor import Tensor

rules({"bmm.default dot mm.default mv": rl.matmul}, Operands.FACTORS)


@rule("addmm.default addmv baddbmm.default", Operands.FACTORS)
def _added_product(x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Any:
    """With a `beta` of 0, even a NaN in `x` is ignored."""
    if x.dtype.is_integer:
        beta, alpha = int(beta), int(alpha)
    product = scaled(a @ b, alpha)
    return product if beta == 0 else product + scaled(x, beta)


@rule("addbmm", Operands.FACTORS)
def _added_products(x: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Any:
    """The sum of a batch of products is one product, of the matrices side by side."""
    (count, rows, depth), columns = a.shape, b.shape[-1]
    a, b = rl.moveaxis(a, 0, 1).reshape((rows, count * depth)), b.reshape((count * depth, columns))
    return _added_product(x, a, b, beta, alpha)


def per_axis(numbers: Sequence[int], rank: int) -> tuple[int, ...]:
    """One number stands for all the axes."""
    return tuple(numbers) * (rank // len(numbers))


@rule("convolution", Operands.FACTORS)
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    steps, margins, gaps, extras = (
        per_axis(numbers, x.ndim - 2) for numbers in (stride, padding, dilation, output_padding)
    )
    geometry = steps, tuple([(n, n) for n in margins]), gaps, groups
    if not transposed:
        return neural.convolution(x, weight, bias, *geometry)
    shortest = transposed_lengths(x.shape[2:], weight.shape[2:], steps, margins, gaps)
    lengths = tuple([length + extra for length, extra in zip(shortest, extras, strict=True)])
    return neural.transposed_convolution(x, weight, bias, *geometry, lengths)


@rule("convolution_backward")
def _convolution_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *settings: Any
) -> tuple[Tensor, ...]:
    geometry = settings[:-1]  # The last says which gradients are read, and the others are dropped.
    of_x, of_weight = pulled_back(lambda x, w: _convolution(x, w, None, *geometry), grad, x, weight)
    return of_x, of_weight, rl.sum(grad, axis=(0, *range(2, grad.ndim)))
