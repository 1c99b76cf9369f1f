"""A layer of bags of embeddings."""

from __future__ import annotations

from typing import Self

from rushlight.array.arguments import require_choice
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType
from rushlight.nn import functional as F
from rushlight.nn.functional.bags import MODES
from rushlight.nn.layers.basic import Table, table_shape
from rushlight.tensors.tensor import Tensor


class EmbeddingBag(Table):
    """The "sum", "mean" or "max" of the vectors of each bag; see `functional.embedding_bag`."""

    @checked
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        require_choice("EmbeddingBag", "mode", mode, MODES)
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        super().__init__(num_embeddings, embedding_dim, *options, _weight, False, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @classmethod
    @checked
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        """The layer whose vectors are the rows of `embeddings`."""
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        count, width = table_shape(embeddings)
        layer = cls(count, width, *options, embeddings, include_last_offset, padding_idx)
        return layer.requires_grad_(not freeze)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, *bags)
