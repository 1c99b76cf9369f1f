"""`DataLoader`: batches from a data set, in an order that can be repeated and resumed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rushlight.array.random import Generator
from rushlight.data.collate import as_tensors, stack_items
from rushlight.data.datasets import IterableDataset, gather, items_of, positive
from rushlight.data.samplers import BatchSampler, RandomSampler, SequentialSampler
from rushlight.data.seeding import draw_seed, drawn_from, loading_with, stream_of
from rushlight.data.tables import as_column

T = TypeVar("T")


class Portion(NamedTuple):
    """One process's part of a batch: `size` of the `whole` batch's items."""

    batch: Any
    size: int
    whole: int


def portion_of(count: int, rank: int, world_size: int) -> tuple[slice, int]:
    """Which of `count` items a process loads, and how many of them are its own.

    A process for which none is left loads one all the same, so that it can take the step.
    """
    start, stop = count * rank // world_size, count * (rank + 1) // world_size
    return slice(start, max(stop, start + 1)), stop - start


class DataLoader:
    """Batches of `batch_size` items from anything with a length and indexing, or from an iterable.

    Each pass takes one seed from `generator` or the default generator, which settles its order and
    its random transforms. `num_workers` threads each keep `prefetch_factor` batches ready; their
    number changes no batch.

    >>> [batch.tolist() for batch in rl.data.DataLoader(range(5), batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        *,
        drop_last: bool = False,
        generator: Generator | None = None,
        prefetch_factor: int = 2,
    ) -> None:
        if hasattr(dataset, "to_numpy"):
            dataset = as_column(dataset)  # Indexing a data frame would pick columns.
        self._is_stream = _is_stream(dataset)
        if self._is_stream and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError(
                f"a {type(dataset).__name__} can only be read in order, "
                "so it takes no shuffle, sampler or batch_sampler"
            )
        if shuffle and sampler is not None:
            raise ValueError("a sampler settles the order, so it cannot go with shuffle=True")
        if batch_sampler is None:
            if sampler is None and not self._is_stream:
                sampler = RandomSampler(dataset) if shuffle else SequentialSampler(dataset)
            batch_sampler = BatchSampler(
                dataset if sampler is None else sampler, batch_size, drop_last
            )
        elif batch_size != 1 or shuffle or sampler is not None or drop_last:
            raise ValueError("a batch_sampler takes no batch_size, shuffle, sampler or drop_last")
        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.batch_size: int | None = getattr(batch_sampler, "batch_size", None)
        self.sampler = None if self._is_stream else getattr(batch_sampler, "sampler", None)
        self.generator: Generator | None = generator or getattr(self.sampler, "generator", None)
        self.num_workers = num_workers and positive("num_workers", num_workers)
        self.prefetch_factor = positive("prefetch_factor", prefetch_factor)
        self._position: tuple[int, int] | None = None  # The seed, and the batches handed over.
        self._resuming = False

    def __len__(self) -> int:
        return len(self.batch_sampler)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        if self._position is None or not self._resuming:
            self._position = draw_seed(self.generator), 0
        self._resuming = False
        return self._tracked(*self._position)

    def _tracked(self, seed: int, start: int) -> Iterator[Any]:
        for done, portion in enumerate(self.portions(seed, start), start + 1):
            self._position = seed, done
            yield portion.batch
        self._position = None

    def state_dict(self) -> dict[str, Any]:
        """The position in the current pass, and the state of the loader's own generator."""
        seed, batches = self._position or (None, 0)
        generator = self.generator and self.generator.get_state()
        return {"seed": seed, "batches": batches, "generator": generator}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next pass go on from where `state_dict` was called."""
        if (state["generator"] is None) != (self.generator is None):
            raise ValueError("only one of this loader and the saved one has a generator of its own")
        if self.generator is not None:
            self.generator.set_state(state["generator"])
        self._position = None if state["seed"] is None else (state["seed"], state["batches"])
        self._resuming = True

    def portions(
        self, seed: int, start: int = 0, rank: int = 0, world_size: int = 1
    ) -> Iterator[Portion]:
        """Part `rank` of `world_size` of each batch of the pass `seed`, from batch `start` on."""
        # A group is the indices of a batch, or for a stream its items.
        groups = islice(enumerate(drawn_from(stream_of(seed), self.batch_sampler)), start, None)
        jobs = (partial(self._load, group, (seed, n), rank, world_size) for n, group in groups)
        loaded: Iterator[Portion]
        if not self.num_workers:
            loaded = (job() for job in jobs)
        elif self._is_stream:
            # Reading is the work here, and only one thread can do it.
            loaded = _read_ahead((job() for job in jobs), self.prefetch_factor)
        else:
            loaded = _run_ahead(jobs, self.num_workers, self.num_workers * self.prefetch_factor)
        for portion in loaded:
            yield portion if self.collate_fn else portion._replace(batch=as_tensors(portion.batch))

    def _load(self, group: Sequence[Any], name: tuple[int, int], rank: int, ranks: int) -> Portion:
        part, size = portion_of(len(group), rank, ranks)
        mine = list(group[part])
        with loading_with(stream_of(*name, rank)):
            if self._is_stream:
                batch = (self.collate_fn or stack_items)(mine)
            elif self.collate_fn is None and (indices := np.array(mine)).dtype.kind == "i":
                batch = gather(self.dataset, indices)
            else:
                batch = (self.collate_fn or stack_items)(items_of(self.dataset, mine))
        return Portion(batch, size, len(group))


def _is_stream(dataset: Any) -> bool:
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if indexed and not isinstance(dataset, IterableDataset):
        return False
    if not isinstance(dataset, Iterable):
        raise TypeError(
            f"a data set needs __len__ and __getitem__, or __iter__; got a {type(dataset).__name__}"
        )
    return True


def _run_ahead(jobs: Iterator[Callable[[], T]], threads: int, depth: int) -> Iterator[T]:
    """The results of `jobs` in order, with `depth` of them under way. Errors come in their turn."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="rushlight-loader")
    try:
        waiting: deque[Future[T]] = deque(map(pool.submit, islice(jobs, depth)))
        while waiting:
            waiting.extend(map(pool.submit, islice(jobs, 1)))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _read_ahead(portions: Iterator[Portion], depth: int) -> Iterator[Portion]:
    def advance() -> Portion | None:
        return next(portions, None)

    for portion in _run_ahead(iter(lambda: advance, None), 1, depth):
        if portion is None:
            return
        yield portion
