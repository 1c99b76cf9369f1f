"""A process's part of each batch, from a `DataLoader` or from any other iterable of batches."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from rushlight.data.collate import as_tensors, map_columns
from rushlight.data.datasets import ConcatDataset, Dataset, Subset
from rushlight.data.loader import DataLoader, Portion, as_fields, share_out
from rushlight.data.seeding import drawn_from, stream_of
from rushlight.data.tables import is_labelled
from rushlight.distributed.collectives import all_gather, rank, world_size
from rushlight.distributed.sampler import DistributedSampler
from rushlight.distributed.world import RankError
from rushlight.tensors.tensor import Tensor


def _is_table(x: Any) -> bool:
    return isinstance(x, Tensor | np.ndarray) or is_labelled(x)


def require_batches(data: Any) -> None:
    """Raise if iterating over `data` would give single items."""
    is_columns = isinstance(data, tuple) and any(map(_is_table, data))
    if is_columns or _is_table(data) or isinstance(data, Dataset) or not isinstance(data, Iterable):
        raise TypeError(
            f"a Learner needs batches, not a {type(data).__name__}. "
            "Pass rl.data.DataLoader(dataset, batch_size), with a TensorDataset around arrays."
        )


def require_same_split(data: Any) -> None:
    """Raise if the ranks have drawn different subsets, which would mix training and test items."""
    digest = 0
    for dataset in sources_of(data):
        if isinstance(dataset, Subset):
            digest = zlib.crc32(dataset.indices.tobytes(), digest)
    if len(set(all_gather(digest))) > 1:
        raise RankError(
            "the ranks hold different subsets of the data",
            hint="Call rl.random.seed with one seed on every rank before random_split.",
        )


def parts_of(data: Any) -> list[Any]:
    """The data sets that a loader or a wrapper reads from."""
    if isinstance(data, ConcatDataset):
        return data.datasets
    inner = getattr(data, "dataset", None)
    return [] if inner is None or inner is data else [inner]


def sources_of(data: Any) -> Iterator[Any]:
    """`data`, and every data set that it reads from, outermost first."""
    yield data
    for part in parts_of(data):
        yield from sources_of(part)


def set_epoch(data: Any, epoch: int) -> None:
    """Tell `epoch` to each part of `data` that asks for it: loader, samplers and data sets."""
    samplers = (getattr(data, name, None) for name in ("sampler", "batch_sampler"))
    for part in {id(x): x for x in (*sources_of(data), *samplers)}.values():
        if (tell := getattr(part, "set_epoch", None)) is not None:
            tell(epoch)


def portions(
    data: Iterable[Any], device: str, seed: int = 0, start: int = 0, *, split: bool = True
) -> Iterator[Portion]:
    """The pass `seed` from batch `start` on. With `split`, the processes share out each batch."""
    place = (rank(), world_size()) if split else (0, 1)
    if not isinstance(data, DataLoader):
        batches = islice(drawn_from(stream_of(seed), data), start, None)
        found: Iterable[Portion] = (share_out(batch, *place) for batch in batches)
    elif split and isinstance(data.sampler, DistributedSampler):
        own = _without_repeat(data, data.sampler, seed, start)
        found = (portion._replace(whole=sum(all_gather(portion.size))) for portion in own)
    else:
        found = data.portions(seed, start, *place)

    def placed(column: Any) -> Any:
        return column.to(device) if isinstance(column, Tensor) else column

    for portion in found:
        yield portion._replace(batch=map_columns(placed, as_tensors(as_fields(portion.batch))))


def _without_repeat(
    loader: DataLoader, sampler: DistributedSampler, seed: int, start: int
) -> Iterator[Portion]:
    """The loader's pass, less the item that the sampler repeats to make the ranks even."""
    if not sampler.ends_with_repeat:
        yield from loader.portions(seed, start)
        return
    if loader.batch_sampler is None:  # Each index is a whole batch.
        for number, portion in enumerate(loader.portions(seed, start), start + 1):
            yield portion._replace(size=0) if number == len(sampler) else portion
        return
    epoch = sampler.epoch
    *_, repeated = sampler
    sampler.set_epoch(epoch)
    groups = [list(group) for group in drawn_from(stream_of(seed), loader.batch_sampler)]
    emptied = None
    for number, group in enumerate(groups):
        if group == [repeated]:
            emptied = number  # The rank must still take the step, on an item that has no weight.
        elif repeated in group:
            group.remove(repeated)
    trimmed = copy.copy(loader)
    trimmed.batch_sampler = groups
    for number, portion in enumerate(trimmed.portions(seed, start), start):
        yield portion._replace(size=0) if number == emptied else portion
