"""Convolution and pooling over `(batch, channels, *lengths)`."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf, prod
from typing import Any, Literal, NamedTuple, TypeAlias

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.array.networks.primitives import Padding
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.nn.functional.arguments import require_floats
from rushlight.onnx.operators.arithmetic import cast_to
from rushlight.onnx.operators.movement import pad
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor

# Old exporters wrote "" for "NOTSET".
AutoPad: TypeAlias = Literal["", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Lengths: TypeAlias = list[int] | None


class Window(NamedTuple):
    """A sliding window, with its fields in the order that `neural.windows` takes."""

    size: Shape
    stride: Shape
    padding: Padding
    dilation: Shape

    @classmethod
    def given(
        cls, x: Tensor, size: Shape, strides: Lengths, pads: Lengths, gaps: Lengths
    ) -> Window:
        rank = x.ndim - 2
        stride, dilation = tuple(strides or [1] * rank), tuple(gaps or [1] * rank)
        pads = pads or [0] * 2 * rank
        if (
            not len(size) == len(stride) == len(dilation) == len(pads) / 2 == rank > 0
            or min(*size, *stride, *dilation) < 1
            or min(pads) < 0
        ):
            raise ShapeError(
                f"a window does not suit an input of shape {x.shape}",
                got={"size": size, "strides": stride, "pads": pads, "dilations": dilation},
            )
        return cls(size, stride, tuple(zip(pads[:rank], pads[rank:], strict=True)), dilation)

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * gap + 1 for n, gap in zip(self.size, self.dilation, strict=True)]

    def padded_by(self, totals: list[int], auto_pad: AutoPad) -> Window:
        """With each of `totals` shared between the ends. An odd one goes last in `SAME_UPPER`."""
        before = [n // 2 if auto_pad == "SAME_UPPER" else n - n // 2 for n in totals]
        return self._replace(padding=tuple((b, n - b) for b, n in zip(before, totals, strict=True)))

    def auto_padded(self, x: Tensor, auto_pad: AutoPad) -> Window:
        if not auto_pad.startswith("SAME"):
            return self
        axes = zip(x.shape[2:], self.stride, self.spans, strict=True)
        totals = [max(span - 1 - (length - 1) % step, 0) for length, step, span in axes]
        return self.padded_by(totals, auto_pad)

    def overhanging(self, x: Tensor, ceil_mode: int) -> Window:
        """With room for a last, partial window, unless that would begin in the padding."""
        padding = []
        for length, step, span, (before, after) in zip(
            x.shape[2:], self.stride, self.spans, self.padding, strict=True
        ):
            slack = length + before + after - span
            extra = -slack % step if ceil_mode else 0
            padding.append((before, after + extra * (slack + extra < length + before)))
        return self._replace(padding=tuple(padding))

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.size), 0))


def require_filters(
    x: Tensor, weight: Tensor, kernel_shape: Lengths, channels: int, group: int
) -> None:
    fits = x.shape[1] == channels and group > 0 and weight.shape[0] % group == 0
    if not fits or tuple(kernel_shape or weight.shape[2:]) != weight.shape[2:]:
        raise ShapeError(
            "a convolution's weight does not suit its input",
            got={"input": x.shape, "weight": weight.shape, "group": group, "size": kernel_shape},
        )


@operator("Conv")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Lengths = None,
    group: int = 1,
    kernel_shape: Lengths = None,
    pads: Lengths = None,
    strides: Lengths = None,
) -> Tensor:
    window = Window.given(x, weight.shape[2:], strides, pads, dilations).auto_padded(x, auto_pad)
    require_filters(x, weight, kernel_shape, weight.shape[1] * group, group)
    require_floats("Conv", x, weight=weight, bias=bias)
    return neural.convolution(x, weight, bias, *window[1:], group)


@operator("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Lengths = None,
    group: int = 1,
    kernel_shape: Lengths = None,
    output_padding: Lengths = None,
    output_shape: Lengths = None,
    pads: Lengths = None,
    strides: Lengths = None,
) -> Tensor:
    window = Window.given(x, weight.shape[2:], strides, pads, dilations)
    require_filters(x, weight, kernel_shape, weight.shape[0], group)
    require_floats("ConvTranspose", x, weight=weight, bias=bias)
    rank, axes = x.ndim - 2, list(zip(x.shape[2:], window.stride, window.spans, strict=True))
    full = tuple((count - 1) * step + span for count, step, span in axes)
    extras = output_padding or [0] * rank
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-rank:] if output_shape else [n * step for n, step, _ in axes]
        totals = [n + extra - length for n, extra, length in zip(full, extras, wanted, strict=True)]
        # A shape beyond what the windows reach grows at its end.
        window = window.padded_by([max(total, 0) for total in totals], auto_pad)
        extras = [extra - min(total, 0) for extra, total in zip(extras, totals, strict=True)]
    y = neural.transposed_convolution(
        x, weight, None, window.stride, ((0, 0),) * rank, window.dilation, group, full
    )
    changes = [(-a, extra - b) for (a, b), extra in zip(window.padding, extras, strict=True)]
    y = pad(y, [a for a, _ in changes] + [b for _, b in changes], None, list(window.axes))
    return y if bias is None else y + bias.reshape((bias.size, *[1] * rank))


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Lengths = None,
    pads: Lengths = None,
    storage_order: Literal[0] = 0,
    strides: Lengths = None,
    output_count: int,
) -> tuple[Tensor, ...]:
    window = Window.given(x, tuple(kernel_shape), strides, pads, dilations)
    window = window.auto_padded(x, auto_pad).overhanging(x, ceil_mode)
    # The only integers that it takes have 8 bits, which float32 holds exactly.
    patches = neural.windows(x if x.dtype.is_float else x.astype(rl.float32), *window, fill=-inf)
    peaks = neural.first_max(patches, window.axes)
    if output_count == 1:
        return (cast_to(peaks, x.dtype),)
    places = neural.windows(
        rl.arange(x.size, device=x.device).reshape(x.shape), *window, fill=x.size
    )
    won = (patches == rl.expand_dims(peaks, window.axes)) | rl.isnan(patches)
    return cast_to(peaks, x.dtype), rl.min(rl.where(won, places, x.size), axis=window.axes)


def _disputed_average(attributes: Mapping[str, Any]) -> str | None:
    """ONNX's own tests and ONNX Runtime divide the last window by different counts here."""
    is_dilated = max(attributes.get("dilations") or [1]) > 1
    if is_dilated and attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        return "all of dilations, ceil_mode and count_include_pad"
    return None


@operator("AveragePool", objection=_disputed_average)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Lengths = None,
    pads: Lengths = None,
    strides: Lengths = None,
) -> Tensor:
    given = Window.given(x, tuple(kernel_shape), strides, pads, dilations).auto_padded(x, auto_pad)
    window = given.overhanging(x, ceil_mode)
    totals = neural.windows(x, *window).sum(axis=window.axes)
    counted = given.padding if count_include_pad else ((0, 0),) * len(kernel_shape)
    if counted == window.padding:
        return totals / prod(kernel_shape)
    # Ones where an element counts, and zeros over the rest of the padding.
    shape = tuple(n + sum(width) for n, width in zip(x.shape[2:], counted, strict=True))
    rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(window.padding, counted, strict=True))
    ones = rl.ones(shape, dtype=x.dtype, device=x.device)
    return totals / neural.windows(ones, *window._replace(padding=rest)).sum(axis=window.axes)


@operator("LpPool")
def norm_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Lengths = None,
    p: int = 2,
    pads: Lengths = None,
    strides: Lengths = None,
) -> Tensor:
    window = Window.given(x, tuple(kernel_shape), strides, pads, dilations)
    window = window.auto_padded(x, auto_pad).overhanging(x, ceil_mode)
    return neural.windows(rl.abs(x) ** p, *window).sum(axis=window.axes) ** (1 / p)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return rl.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return rl.max(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool")
def global_norm_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return rl.sum(rl.abs(x) ** p, axis=tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)
