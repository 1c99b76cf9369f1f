"""`DataLoader`: batches from a data set, in an order that can be repeated and resumed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rushlight.array.chance.random import Generator
from rushlight.data.collate import as_tensors, convert_item, map_columns, stack_items
from rushlight.data.datasets import IterableDataset, by_position, gather, items_of, positive
from rushlight.data.samplers import BatchSampler, RandomSampler, SequentialSampler
from rushlight.data.seeding import draw_seed, drawn_from, loading_with, stream_of
from rushlight.data.shortcuts import stands_in
from rushlight.tensors.tensor import Tensor

T = TypeVar("T")

# One batch to hand over and one under way keep a worker busy.
PREFETCH_FACTOR = 2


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


def length_of(data: Any) -> int | None:
    """`len(data)`, if it has one."""
    try:
        return len(data)
    except TypeError:
        return None


def as_fields(batch: Any) -> Any:
    """PyTorch's loaders give `[inputs, targets]` as a list."""
    is_fields = isinstance(batch, list) and any(isinstance(x, Tensor | np.ndarray) for x in batch)
    return tuple(batch) if is_fields else batch


def share_out(batch: Any, rank: int, world_size: int) -> Portion:
    """A process's rows of a ready-made batch."""
    batch = as_fields(batch)
    lengths: list[int] = []
    map_columns(lambda column: lengths.append(length_of(column) or 0), batch)
    whole = next(filter(None, lengths), 0)
    if not whole:
        raise ValueError(f"a batch needs a tensor or an array with at least one row; got {batch!r}")
    part, size = portion_of(whole, rank, world_size)
    if world_size > 1:
        batch = map_columns(lambda x: x[part] if length_of(x) == whole else x, batch)
    return Portion(batch, size, whole)


class DataLoader:
    """Batches of `batch_size` items from anything with a length and indexing, or from an iterable.

    Each pass takes one seed from `generator` or the default generator, which settles its order and
    its random transforms. `num_workers` threads each keep `prefetch_factor` batches ready; their
    number changes no batch. With `batch_size=None`, each item is a batch already.

    The arguments are PyTorch's. Those that tune its worker processes and its transfers change
    nothing: `pin_memory`, `pin_memory_device`, `multiprocessing_context`, `persistent_workers`
    and `in_order`.

    >>> [batch.tolist() for batch in rl.data.DataLoader(range(5), batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if worker_init_fn is not None and num_workers:
            raise ValueError(
                "the workers are threads, so a worker_init_fn would change the whole process. "
                "Leave it out: each batch has its own seed for rl.random, and a stream is read "
                "only once."
            )
        if timeout < 0 or (timeout and not num_workers):
            raise ValueError(
                "timeout is the seconds to wait for a worker, so it cannot be negative and needs "
                f"num_workers; got timeout={timeout}, num_workers={num_workers}"
            )
        if generator is not None and not isinstance(generator, Generator):
            raise TypeError(
                f"generator must be an rl.random.Generator(seed); got a {type(generator)}"
            )
        dataset = by_position(dataset)
        self._is_stream = _is_stream(dataset)
        if self._is_stream and (shuffle or sampler is not None or batch_sampler is not None):
            raise ValueError(
                f"a {type(dataset).__name__} can only be read in order, "
                "so it takes no shuffle, sampler or batch_sampler"
            )
        if shuffle and sampler is not None:
            raise ValueError("a sampler settles the order, so it cannot go with shuffle=True")
        if batch_size is None and drop_last:
            raise ValueError("batch_size=None makes no batches, so it cannot go with drop_last")
        if batch_sampler is None:
            if sampler is None and not self._is_stream:
                sampler = RandomSampler(dataset) if shuffle else SequentialSampler(dataset)
            if batch_size is not None:
                batch_sampler = BatchSampler(
                    dataset if sampler is None else sampler, batch_size, drop_last
                )
        elif batch_size != 1 or shuffle or sampler is not None or drop_last:
            raise ValueError("a batch_sampler takes no batch_size, shuffle, sampler or drop_last")
        else:
            sampler = getattr(batch_sampler, "sampler", None)
        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.batch_size: int | None = getattr(batch_sampler, "batch_size", None)
        self.sampler, self.drop_last, self.timeout = sampler, drop_last, timeout
        # A BatchSampler may be the sampler, where the data set takes lists of indices.
        drawing = sampler.sampler if isinstance(sampler, BatchSampler) else sampler
        self.generator: Generator | None = generator or getattr(drawing, "generator", None)
        self.num_workers = num_workers and positive("num_workers", num_workers)
        self.prefetch_factor = positive(
            "prefetch_factor", PREFETCH_FACTOR if prefetch_factor is None else prefetch_factor
        )
        self._position: tuple[int, int] | None = None  # The seed, and the batches handed over.
        self._resuming = False

    def __len__(self) -> int:
        return len(self._groups())  # type: ignore[arg-type]

    def _groups(self) -> Iterable[Sequence[Any]]:
        """The indices of each batch, or for a stream its items."""
        if self.batch_sampler is not None:
            return self.batch_sampler
        return BatchSampler(self.dataset if self.sampler is None else self.sampler, 1, False)

    def __iter__(self) -> Iterator[Any]:
        if self._position is None or not self._resuming:
            self._position = draw_seed(self.generator), 0
        self._resuming = False
        return self._tracked(*self._position)

    def _tracked(self, seed: int, start: int) -> Iterator[Any]:
        for done, portion in enumerate(self._loaded(seed, start), start + 1):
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
        batches: Iterator[Any]
        if not stands_in(type(self), "portions", "__iter__"):
            # Only the subclass knows its batches. The pass that it reads from is this one.
            self._position, self._resuming = (seed, 0), True
            batches = islice(drawn_from(stream_of(seed, 0), self), start, None)
        elif self.batch_sampler is None:
            batches = (portion.batch for portion in self._loaded(seed, start))
        else:
            return self._loaded(seed, start, rank, world_size)
        return (share_out(batch, rank, world_size) for batch in batches)

    def _loaded(
        self, seed: int, start: int, rank: int = 0, world_size: int = 1
    ) -> Iterator[Portion]:
        groups = islice(enumerate(drawn_from(stream_of(seed), self._groups())), start, None)
        jobs = (partial(self._load, group, (seed, n), rank, world_size) for n, group in groups)
        loaded: Iterator[Portion]
        if not self.num_workers:
            loaded = (job() for job in jobs)
        elif self._is_stream:
            # Reading is the work here, and only one thread can do it.
            loaded = _read_ahead((job() for job in jobs), self.prefetch_factor, self.timeout)
        else:
            depth = self.num_workers * self.prefetch_factor
            loaded = _run_ahead(jobs, self.num_workers, depth, self.timeout)
        convert = convert_item if self.batch_sampler is None else as_tensors
        for portion in loaded:
            yield portion if self.collate_fn else portion._replace(batch=convert(portion.batch))

    def _load(self, group: Sequence[Any], name: tuple[int, int], rank: int, ranks: int) -> Portion:
        part, size = portion_of(len(group), rank, ranks)
        mine = list(group[part])
        with loading_with(stream_of(*name, rank)):
            if self.batch_sampler is None:
                item = mine[0] if self._is_stream else self.dataset[mine[0]]
                batch = self.collate_fn(item) if self.collate_fn else item
            elif self._is_stream:
                batch = (self.collate_fn or stack_items)(mine)
            elif self.collate_fn is None and _are_positions(mine):
                batch = gather(self.dataset, np.array(mine, np.int64))
            else:
                batch = (self.collate_fn or stack_items)(items_of(self.dataset, mine))
        return Portion(batch, size, len(group))


def _are_positions(keys: list[Any]) -> bool:
    """Other keys, such as `(index, size)`, mean something only to the data set's `__getitem__`."""
    if any(isinstance(key, Tensor) for key in keys):
        keys = [key.tolist() if isinstance(key, Tensor) else key for key in keys]
    return all(issubclass(kind, int | np.integer) for kind in set(map(type, keys)))


def _is_stream(dataset: Any) -> bool:
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
    if indexed and not isinstance(dataset, IterableDataset):
        return False
    if not isinstance(dataset, Iterable):
        raise TypeError(
            f"a data set needs __len__ and __getitem__, or __iter__; got a {type(dataset).__name__}"
        )
    return True


def _run_ahead(
    jobs: Iterator[Callable[[], T]], threads: int, depth: int, timeout: float
) -> Iterator[T]:
    """The results of `jobs` in order, with `depth` of them under way. Errors come in their turn."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="rushlight-loader")
    try:
        waiting: deque[Future[T]] = deque(map(pool.submit, islice(jobs, depth)))
        while waiting:
            waiting.extend(map(pool.submit, islice(jobs, 1)))
            if timeout and not wait([waiting[0]], timeout).done:
                raise TimeoutError(f"the loader's workers made no batch in {timeout} seconds")
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _read_ahead(portions: Iterator[Portion], depth: int, timeout: float) -> Iterator[Portion]:
    def advance() -> Portion | None:
        return next(portions, None)

    for portion in _run_ahead(iter(lambda: advance, None), 1, depth, timeout):
        if portion is None:
            return
        yield portion
