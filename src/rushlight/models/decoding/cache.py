"""The keys and values of all of a decoder's layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rushlight import nn
from rushlight.tensors.tensor import Tensor


class DecoderCache(nn.Module):
    """A `KeyValueCache` for each layer. They share one `position`, so a step counts only once."""

    def __init__(self, layers: Iterable[nn.KeyValueCache]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        for layer in self.each():
            layer.position = self.position

    def each(self) -> list[nn.KeyValueCache]:
        return list(self.layers)  # type: ignore[arg-type]

    @property
    def capacity(self) -> int:
        """The most tokens that it can hold."""
        return self.each()[0].capacity

    @property
    def position(self) -> Tensor:
        """The number of tokens in it."""
        return self.each()[0].position

    def reset(self) -> None:
        """Forget every token."""
        for layer in self.each():
            layer.reset()

    def crop(self, length: int | Tensor) -> None:
        """Keep at most the first `length` tokens. A negative `length` drops that many instead."""
        self.each()[0].crop(length)

    def reorder(self, rows: Sequence[int] | Tensor) -> None:
        """Give row `i` of the batch the tokens of `rows[i]`."""
        for layer in self.each():
            layer.reorder(rows)
