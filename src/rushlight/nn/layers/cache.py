"""The memory of a decoder that makes one token at a time."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType, int64
from rushlight.ir.errors import ShapeError
from rushlight.nn import init
from rushlight.nn.functional.arguments import require_floats, require_integers
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class KeyValueCache(Module):
    """The keys and values of up to `capacity` tokens, each `(batch, heads, capacity, head_dim)`.

    No shape changes as it fills, and `position`, the number of tokens in it, is a tensor. So one
    plan, or one trace of `rl.compile`, serves every step. It is no part of a state dict.

    >>> cache = KeyValueCache(batch_size=1, num_heads=1, capacity=3, head_dim=1)
    >>> token = rl.ones((1, 1, 1, 1))
    >>> for step in (1, 2):
    ...     keys, values, offset = cache(token * step, token)
    >>> keys.flatten().tolist(), offset.item()
    ([1.0, 2.0, 0.0], 1)
    """

    keys: Tensor
    values: Tensor
    position: Tensor

    @checked
    def __init__(
        self,
        batch_size: int,
        num_heads: int,
        capacity: int,
        head_dim: int,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.batch_size, self.num_heads = batch_size, num_heads
        self.capacity, self.head_dim = capacity, head_dim
        for name in ("keys", "values"):
            empty = rl.zeros(
                (batch_size, num_heads, capacity, head_dim), dtype=dtype, device=device
            )
            self.register_buffer(name, empty, persistent=False)
        self.register_buffer("position", rl.zeros((), dtype=int64, device=device), persistent=False)

    def reset(self) -> None:
        """Forget every token."""
        for buffer in self.buffers():
            init.zeros_(buffer.requires_grad_(False))

    def crop(self, length: int | Tensor) -> None:
        """Keep at most the first `length` tokens. A negative `length` drops that many instead."""
        length = rl.asarray(length, device=self.position.device)
        require_integers("crop", "length", length)
        if length.shape:
            raise ShapeError("crop takes one length for all rows", got={"length": length.shape})
        kept = rl.where(length < 0, self.position + length, length)
        self.position[...] = rl.clip(kept, 0, self.position)

    def reorder(self, rows: Sequence[int] | Tensor) -> None:
        """Give row `i` of the batch the tokens of `rows[i]`, as beam search does at each step."""
        rows = rl.asarray(rows, device=self.position.device)
        if rows.shape != (self.batch_size,):
            raise ShapeError(
                f"reorder needs an index for each of {self.batch_size} rows",
                got={"rows": rows.shape},
            )
        rows = check_indices(rows, 0, self.batch_size, ("a cache of", self.batch_size, "rows"))
        for buffer in (self.keys, self.values):
            buffer[...] = rl.take(buffer, rows, axis=0)

    def forward(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Append `(batch, heads, length, head_dim)` of each. Gives `(keys, values, offset)`.

        Attend to them with `is_causal=True` and that `offset`, which also hides the unused part.
        """
        count = self._count(key, value)
        offset = self.next_offset(count)
        keys, values = self.store(key, value, offset)
        self.position[...] = offset + count
        return keys, values, offset

    def next_offset(self, count: int) -> Tensor:
        """Where `count` more tokens would go, or an `IndexError` if they do not fit."""
        capacity = self.keys.shape[2]
        subject = "adding", count, "to a key-value cache with a capacity of", capacity, "tokens"
        return check_indices(self.position, 0, capacity - count + 1, subject)

    def store(self, key: Tensor, value: Tensor, offset: int | Tensor) -> tuple[Tensor, Tensor]:
        """Write at `offset` and leave `position` alone, for layers that share one count."""
        count = self._count(key, value)
        rl.dynamic_slice(self.keys, offset, count, axis=2)[...] = key
        rl.dynamic_slice(self.values, offset, count, axis=2)[...] = value
        return self.keys, self.values

    def _count(self, key: Tensor, value: Tensor) -> int:
        """How many tokens there are in `key` and `value`, which must fit this cache."""
        require_floats("KeyValueCache", key, value=value, cache=self.keys)
        length, (batch, heads, _, width) = key.shape[-2:-1], self.keys.shape
        if not key.shape == value.shape == (batch, heads, *length, width):
            raise ShapeError(
                f"this cache takes keys and values of shape ({batch}, {heads}, length, {width})",
                got={"key": key.shape, "value": value.shape},
            )
        return length[0]
