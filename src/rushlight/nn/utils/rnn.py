"""Padding and packing sequences of different lengths.

Recurrent layers take a padded batch with `lengths=`, or a `PackedSequence`, which they pad.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import ShapeError
from rushlight.nn.functional.arguments import require_tensor
from rushlight.nn.spellings import adviser
from rushlight.tensors.extension import active_trace, common_device
from rushlight.tensors.tensor import Tensor

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]

Lengths = Tensor | Sequence[int]
Integers = NDArray[np.int64]


class PackedSequence(NamedTuple):
    """The steps of a batch without padding: first all first steps, from the longest sequence on."""

    data: Tensor
    batch_sizes: Tensor  # How many sequences have each step.
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, target: str | DType) -> PackedSequence:
        """With the data on another device, or in another dtype."""
        return self._replace(data=self.data.to(target))


def _rows(x: Tensor, places: Integers) -> Tensor:
    return rl.take(x, rl.asarray(places, device=x.device), axis=0)


def _padded(rows: Tensor, places: Integers, used: NDArray[np.bool_], fill: float) -> Tensor:
    """`rows[places]` where `used`, and elsewhere `fill`."""
    filler = rl.full((1, *rows.shape[1:]), fill, device=rows.device).astype(rows.dtype)
    return _rows(rl.concat([rows, filler]), np.where(used, places, len(rows)))


@checked
def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack tensors `(length, ...)` as `(longest, batch, ...)`, or with the batch first.

    >>> pad_sequence([rl.tensor([1, 2]), rl.tensor([3])], batch_first=True).tolist()
    [[1, 2], [3, 0]]
    """
    require_choice("pad_sequence", "padding_side", padding_side, ("right", "left"))
    items = list(sequences)
    if not items:
        raise ValueError("pad_sequence needs at least one sequence")
    for x in items:
        require_tensor("pad_sequence", "each sequence", x)
        if not x.ndim or x.shape[1:] != items[0].shape[1:]:
            raise ShapeError(
                "pad_sequence needs sequences (length, ...) that differ only in length",
                got={"first": items[0].shape, "another": x.shape},
            )
    common_device("pad_sequence", *items)
    first, lengths = items[0], np.array([len(x) for x in items])[:, None]
    steps = np.arange(lengths.max()) - (lengths.max() - lengths) * (padding_side == "left")
    used = (steps >= 0) & (steps < lengths)
    if active_trace.get() is not None or any(x.requires_grad for x in items):
        places, joined = lengths.cumsum(axis=0) - lengths + steps, rl.concat(items)
        order = (0, 1) if batch_first else (1, 0)
        rows = joined.astype(first.dtype, copy=False)
        return _padded(rows, places.transpose(order), used.transpose(order), padding_value)
    # A loader's thread collates on the host, where no batch needs a plan. Pending items are read
    # singly, since a plan for them all would be new for each pattern of equal lengths.
    batch = np.full((*used.shape, *first.shape[1:]), padding_value, first.dtype.numpy)
    batch[used] = np.concatenate([x.numpy() for x in items])
    batch = batch if batch_first else np.ascontiguousarray(batch.swapaxes(0, 1))
    return rl.asarray(batch, device=first.device)


def _lengths(name: str, lengths: Lengths, steps: int, count: int, least: int) -> Integers:
    given = np.asarray(lengths.numpy() if isinstance(lengths, Tensor) else lengths)
    if given.shape != (count,) or not count or (given % 1).any():
        raise ShapeError(
            f"{name} needs a whole length for each of at least one sequence",
            got={"lengths": given.shape, "batch": count},
            hint="Check batch_first.",
        )
    if not least <= given.min() <= given.max() <= steps:
        raise ValueError(
            f"{name} needs lengths from {least} to {steps}; got {given.min()} to {given.max()}"
        )
    return given.astype(np.int64)


def _time_first(name: str, padded: Tensor, batch_first: bool) -> Tensor:
    require_tensor(name, "input", padded)
    if padded.ndim < 2:
        raise ShapeError(f"{name} needs axes for time and the batch", got={"input": padded.shape})
    return rl.swapaxes(padded, 0, 1) if batch_first else padded


@checked
def unpad_sequence(
    padded_sequences: Tensor, lengths: Lengths, batch_first: bool = False
) -> list[Tensor]:
    """The inverse of `pad_sequence`."""
    x = _time_first("unpad_sequence", padded_sequences, batch_first)
    ends = _lengths("unpad_sequence", lengths, x.shape[0], x.shape[1], 0)
    return [x[:end, item].copy() for item, end in enumerate(ends.tolist())]


@checked
def pack_padded_sequence(
    input: Tensor, lengths: Lengths, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Leave out the padding of `(longest, batch, ...)`. By default the longest must come first."""
    x = _time_first("pack_padded_sequence", input, batch_first)
    ends = _lengths("pack_padded_sequence", lengths, x.shape[0], x.shape[1], 1)
    if enforce_sorted and (np.diff(ends) > 0).any():
        raise ValueError(
            "pack_padded_sequence needs lengths that do not grow. Pass enforce_sorted=False."
        )
    order = np.argsort(-ends, kind="stable")
    sizes = (np.arange(ends.max())[:, None] < ends).sum(axis=1)
    orders = [] if enforce_sorted else [order, np.argsort(order)]
    layout: Any = [rl.asarray(numbers, device=x.device) for numbers in (sizes, *orders)]
    return packed_like(PackedSequence(x, *layout), x)


def _layout(sequence: PackedSequence) -> tuple[Integers, NDArray[np.bool_]]:
    """`(longest, batch)`: the row of the data that holds each step, and whether there is one."""
    sizes, ranks = sequence.batch_sizes.numpy()[:, None], sequence.unsorted_indices
    if ranks is not None:
        columns = ranks.numpy()
    elif sequence.sorted_indices is not None:
        columns = np.argsort(sequence.sorted_indices.numpy())
    else:
        columns = np.arange(sizes.max())
    return sizes.cumsum(axis=0) - sizes + columns, columns < sizes


def packed_like(model: PackedSequence, padded: Tensor) -> PackedSequence:
    """`padded`, which is `(longest, batch, ...)`, in the layout of `model`."""
    places, used = _layout(model)
    rows = padded.reshape((padded.shape[0] * padded.shape[1], *padded.shape[2:]))
    return model._replace(data=_rows(rows, np.flatnonzero(used)[np.argsort(places[used])]))


@checked
def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the padded batch, and the lengths."""
    places, used = _layout(sequence)
    spare = 0 if total_length is None else total_length - len(used)
    if spare < 0:
        raise ValueError(
            f"pad_packed_sequence needs a total_length of at least {len(used)}; got {total_length}"
        )
    lengths = rl.asarray(used.sum(axis=0), device=sequence.data.device)
    places, used = np.pad(places, ((0, spare), (0, 0))), np.pad(used, ((0, spare), (0, 0)))
    if batch_first:
        places, used = places.T, used.T
    return _padded(sequence.data, places, used, padding_value), lengths


@checked
def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """`pad_sequence`, and then `pack_padded_sequence`."""
    padded = pad_sequence(sequences)
    return pack_padded_sequence(padded, [len(x) for x in sequences], False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


if not TYPE_CHECKING:
    __getattr__ = adviser(__name__)
