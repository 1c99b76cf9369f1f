"""Ways to tell attention where in a sequence each token is."""

from __future__ import annotations

import numpy as np

from rushlight.array import api as rl
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType, as_dtype, float32, widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.nn.functional.arguments import require_floats
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor


def _angles(positions: Tensor, width: int, base: float, dtype: DType) -> Tensor:
    """`(..., ceil(width / 2))`: position `p` turns pair `i` by `p / base**(2i / width)`."""
    if not base > 0:
        raise ValueError(f"positions need a positive base; got {base}")
    rates = base ** (-np.arange(0, width, 2) / width)
    return positions.astype(dtype)[..., None] * rl.asarray(
        rates, dtype=dtype, device=positions.device
    )


@checked
def sinusoidal_positions(
    length: int,
    width: int,
    *,
    base: float = 10000.0,
    offset: int | Tensor = 0,
    dtype: DType | None = None,
    device: str | None = None,
) -> Tensor:
    """`(length, width)`: columns `2i` and `2i + 1` are `sin` and `cos` of `p / base**(2i / width)`.

    The first position `p` is `offset`.

    >>> sinusoidal_positions(1, 4).tolist()
    [[0.0, 1.0, 0.0, 1.0]]
    """
    dtype = float32 if dtype is None else as_dtype(dtype)
    if not dtype.is_float:
        raise DTypeError("sinusoidal_positions needs a floating dtype", got={"dtype": dtype})
    if isinstance(offset, Tensor):
        if offset.shape:
            raise ShapeError("an offset is a number or a 0-d tensor", got={"offset": offset.shape})
        device = device or offset.device
    angles = _angles(rl.arange(length, device=device) + offset, width, base, widened(dtype))
    pairs = rl.stack([rl.sin(angles), rl.cos(angles)], axis=-1)
    return pairs.reshape((length, 2 * angles.shape[1]))[:, :width].astype(dtype)


@checked
def rotary_positions(
    input: Tensor, *, base: float = 10000.0, offset: int | Tensor = 0, interleaved: bool = False
) -> Tensor:
    """Turn pair `i` of the features of `(..., length, width)` by `p / base**(2i / width)`.

    The first position `p` is `offset`, which may be a vector with one for each row of the batch
    (axis 0). Feature `i` pairs with `i + width / 2`, as in Hugging Face's Llama; with
    `interleaved`, `2i` pairs with `2i + 1`, as in RoFormer.
    """
    require_floats("rotary_positions", input)
    if input.ndim < 2 or input.shape[-1] % 2:
        raise ShapeError(
            "rotary_positions needs (..., length, width) with an even width",
            got={"input": input.shape},
        )
    length, width = input.shape[-2:]
    if isinstance(offset, Tensor) and offset.shape:
        if input.ndim < 3 or offset.shape not in ((1,), input.shape[:1]):
            raise ShapeError(
                "rotary_positions needs one offset, or one for each row of the batch",
                got={"input": input.shape, "offset": offset.shape},
            )
        offset = offset.reshape((offset.shape[0], *(1,) * (input.ndim - 2)))
    positions = rl.arange(length, device=input.device) + offset
    angles = _angles(positions, width, base, widened(input.dtype))
    return rotate_pairs(input, rl.cos(angles), rl.sin(angles), interleaved)


@recorded_once
def rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Turn each pair of features by its own angle: `(..., width), (..., width / 2) x 2`."""
    half, axis = x.shape[-1] // 2, -1 if interleaved else -2
    pairs = x.reshape((*x.shape[:-1], *((half, 2) if interleaved else (2, half))))
    cos, sin = rl.expand_dims(cos, axis=axis), rl.expand_dims(sin, axis=axis)
    # `(a cos - b sin, b cos + a sin)` as one expression, so that it is one kernel.
    is_first = rl.arange(2, device=x.device).reshape((2,) if interleaved else (2, 1)) == 0
    turned = pairs * cos + rl.flip(pairs, axis=axis) * rl.where(is_first, -sin, sin)
    return turned.reshape(x.shape).astype(x.dtype)
