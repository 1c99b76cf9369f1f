"""Fully connected layers, lookups, dropout and changes of shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from rushlight.compat.options import checked
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import DType
from rushlight.ir.shapes import normalize_axis
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.functional.arguments import (
    PerAxis,
    require_axes,
    require_probability,
    require_shape,
    require_tensor,
)
from rushlight.nn.functional.basic import padding_row
from rushlight.nn.module import Module
from rushlight.nn.parameter import Parameter, blank
from rushlight.tensors.tensor import Tensor


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    """`x @ weight.T + bias`: `(..., in_features) -> (..., out_features)`.

    >>> Linear(3, 2)
    Linear(in_features=3, out_features=2)
    """

    @checked
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = blank((out_features, in_features), device, dtype)
        self.bias = blank((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.like_linear(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Bilinear(Module):
    """`x1 @ weight[i] @ x2 + bias[i]` for each of the `out_features`."""

    @checked
    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if in1_features < 1:
            raise ValueError(f"Bilinear needs positive in1_features; got {in1_features}")
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = blank((out_features, in1_features, in2_features), device, dtype)
        self.bias = blank((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.in1_features**-0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


def table_shape(embeddings: Tensor) -> tuple[int, int]:
    require_axes("from_pretrained", embeddings, 2)
    return embeddings.shape[0], embeddings.shape[1]


class Table(Module):
    """What `Embedding` and `EmbeddingBag` hold."""

    max_norm: float | None = None
    norm_type, scale_grad_by_freq, sparse = 2.0, False, False

    @checked
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = shape = num_embeddings, embedding_dim
        self.padding_idx, self.sparse = padding_row(padding_idx, num_embeddings), sparse
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        if _weight is None:
            self.weight = blank(shape, device, dtype).requires_grad_(not _freeze)
            self.reset_parameters()
        else:
            self.weight = Parameter(_weight, requires_grad=not _freeze)
            require_shape(type(self).__name__, shape, _weight=_weight)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])


class Embedding(Table):
    """A vector for each index: `(...) -> (..., embedding_dim)`; see `functional.embedding`.

    That of `padding_idx` starts at zero and gets no gradient. With `sparse`, a step of `SGD`,
    `Adagrad` or `SparseAdam` costs only the rows that were looked up.
    """

    @classmethod
    @checked
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """The layer whose vectors are the rows of `embeddings`."""
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        count, width = table_shape(embeddings)
        return cls(count, width, *options, embeddings, freeze)

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)


class _Dropout(Module):
    @checked
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        require_probability(type(self).__name__, "p", p)
        self.p, self.inplace = p, inplace


class Dropout(_Dropout):
    """In training, zero each element with probability `p` and divide the rest by `1 - p`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """`Dropout` of whole channels of `([batch,] channels, length)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """`Dropout` of whole channels of `(batch, channels, height, width)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_Dropout):
    """`Dropout` of whole channels of `([batch,] channels, depth, height, width)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(_Dropout):
    """`Dropout` to the lowest value of `SELU`, which keeps a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.alpha_dropout(input, self.p, self.training, self.inplace)


class FeatureAlphaDropout(_Dropout):
    """`AlphaDropout` of whole channels of `(batch, channels, ...)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.feature_alpha_dropout(input, self.p, self.training, self.inplace)


class Flatten(Module):
    """Merge the axes from `start_axis` to `end_axis`; by default, all but the batch."""

    @spelled
    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.end_axis = start_axis, end_axis

    def forward(self, input: Tensor) -> Tensor:
        require_tensor("Flatten", "input", input)
        return input.flatten(self.start_axis, self.end_axis)


class Unflatten(Module):
    """Split `axis` into the lengths `unflattened_size`, one of which may be -1."""

    @spelled
    def __init__(self, axis: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.axis, self.unflattened_size = axis, tuple(unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        require_tensor("Unflatten", "input", input)
        axis, shape = normalize_axis("Unflatten", self.axis, input.ndim), input.shape
        return input.reshape((*shape[:axis], *self.unflattened_size, *shape[axis + 1 :]))


class Upsample(Module):
    """`functional.interpolate` as a layer."""

    @checked
    def __init__(
        self,
        size: PerAxis | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return F.interpolate(input, self.size, self.scale_factor, *options)


class UpsamplingNearest2d(Upsample):
    """`Upsample` in mode "nearest"."""

    def __init__(
        self, size: PerAxis | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in mode "bilinear", with `align_corners`."""

    def __init__(
        self, size: PerAxis | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True)
