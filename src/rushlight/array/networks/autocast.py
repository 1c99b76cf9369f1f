"""Mixed precision."""

from __future__ import annotations

from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType, as_dtype, bfloat16, float32
from rushlight.ir.errors import DTypeError
from rushlight.ir.modes import product_precision
from rushlight.ir.node import Node
from rushlight.runtime.devices import known_name
from rushlight.tensors.switch import Switch


class autocast(Switch):  # noqa: N801
    """A context, or a decorator, in which this thread multiplies float32 operands in bfloat16.

    Matrix products, linear layers, convolutions and attention round their operands. Sums and
    results stay float32, as does everything else. `autocast(enabled=False)` undoes it.
    The dtype may come first, or after a device as in PyTorch. It holds on every device.

    >>> x = rl.full((1, 1), 1.001)
    >>> with autocast(rl.bfloat16):
    ...     x @ x
    tensor([[1.]])
    """

    _variable = product_precision

    @checked
    def __init__(
        self, device_type: DType | str = "cpu", dtype: DType = bfloat16, enabled: bool = True
    ) -> None:
        if known_name(device_type) is None:
            dtype = as_dtype(device_type)
        if (dtype := as_dtype(dtype)) not in (bfloat16, float32):
            raise DTypeError(
                f"autocast takes bfloat16, or float32 to turn it off, not {dtype}",
                hint="Small gradients would vanish in float16.",
            )
        self._mode = dtype if enabled and dtype is bfloat16 else None


def precision_for(x: Node) -> DType | None:
    """What a product with `x` is to round its operands to."""
    return product_precision.get() if x.dtype is float32 else None
