"""Activation layers. With `inplace=True`, the result overwrites the input."""

from __future__ import annotations

from rushlight.array.arguments import require_choice
from rushlight.compat.options import checked
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import DType
from rushlight.nn import functional as F
from rushlight.nn.functional.arguments import require_axes
from rushlight.nn.init import constant_
from rushlight.nn.module import Module
from rushlight.nn.parameter import blank
from rushlight.tensors.tensor import Tensor


class _TakesInplace(Module):
    @checked
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


class _AlongAxis(Module):
    @spelled
    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis


class _Gate(_AlongAxis):
    @spelled
    def __init__(self, axis: int = -1) -> None:
        super().__init__(axis)


class ReLU(_TakesInplace):
    """`max(x, 0)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class ReLU6(_TakesInplace):
    """`min(max(x, 0), 6)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu6(input, self.inplace)


class LeakyReLU(Module):
    """`x` where it is positive, and elsewhere `negative_slope * x`."""

    @checked
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(Module):
    """`LeakyReLU` with a learned slope, one in all or one for each channel (axis 1)."""

    @checked
    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class ELU(Module):
    """`x` where it is positive, and elsewhere `alpha * (exp(x) - 1)`."""

    @checked
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class CELU(Module):
    """`x` where it is positive, and elsewhere `alpha * (exp(x / alpha) - 1)`."""

    @checked
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.celu(input, self.alpha, self.inplace)


class SELU(_TakesInplace):
    """The multiple of `ELU` that keeps a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


class RReLU(Module):
    """`LeakyReLU` with each slope drawn from `[lower, upper)`, or in evaluation their mean."""

    @checked
    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__()
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Threshold(Module):
    """`x` where it passes `threshold`, and elsewhere `value`."""

    @checked
    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__()
        self.threshold, self.value, self.inplace = threshold, value, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.threshold(input, self.threshold, self.value, self.inplace)


class Hardtanh(Module):
    """`x` clipped to `[min_val, max_val]`."""

    @checked
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        if not min_val < max_val:
            raise ValueError(f"Hardtanh needs min_val < max_val; got {min_val} and {max_val}")
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class Hardshrink(Module):
    """0 within `lambd` of it, and elsewhere `x`."""

    @checked
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(Module):
    """`x` moved towards 0 by `lambd`, but not past it."""

    @checked
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class Tanhshrink(Module):
    """`x - tanh(x)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


class Softsign(Module):
    """`x / (1 + abs(x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class GELU(Module):
    """`x * P(N(0, 1) < x)`, exactly or, with `approximate="tanh"`, as GPT-2 computes it."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        require_choice("GELU", "approximate", approximate, ("none", "tanh"))
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


class SiLU(_TakesInplace):
    """`x * sigmoid(x)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class GLU(_Gate):
    """`a * sigmoid(b)`, where `a` and `b` are the first and the second half of `axis`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.axis)


class SwiGLU(_Gate):
    """`silu(a) * b`, where `a` and `b` are the first and the second half of `axis`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.swiglu(input, self.axis)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


class Hardsigmoid(_TakesInplace):
    """`(x + 3) / 6`, clipped to `[0, 1]`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


class Hardswish(_TakesInplace):
    """`x * hardsigmoid(x)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


class LogSigmoid(Module):
    """`log(sigmoid(x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


class Softplus(Module):
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` passes `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Mish(_TakesInplace):
    """`x * tanh(softplus(x))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


class Softmax(_AlongAxis):
    """`exp(x) / sum(exp(x))` along `axis`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.axis)


class Softmax2d(Module):
    """`Softmax` over the channels of `([batch,] channels, height, width)`."""

    def forward(self, input: Tensor) -> Tensor:
        require_axes("Softmax2d", input, 3, 4)
        return F.softmax(input, -3)


class Softmin(_AlongAxis):
    """`softmax(-x)` along `axis`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmin(input, self.axis)


class LogSoftmax(_AlongAxis):
    """`x - log(sum(exp(x)))` along `axis`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.axis)
