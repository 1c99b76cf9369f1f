"""Samplers: the order in which a loader visits a data set. Any iterable of indices is one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any

import numpy as np

from rushlight.array.chance.random import Generator
from rushlight.data.datasets import positive
from rushlight.data.seeding import host_rng


class Sampler:
    """An optional base for samplers. Define `__iter__`, and `__len__` if it is known."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")


class SequentialSampler(Sampler):
    """Every index in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(Sampler):
    """`num_samples` indices at random. Without `replacement`, none repeats until all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if (
            num_samples is not None
            and positive("num_samples", num_samples)
            and not len(data_source)
        ):
            raise ValueError(f"cannot draw {num_samples} samples from an empty data set")
        self.data_source, self.replacement = data_source, replacement
        self.num_samples, self.generator = num_samples, generator

    def __len__(self) -> int:
        return len(self.data_source) if self.num_samples is None else self.num_samples

    def __iter__(self) -> Iterator[int]:
        rng, count, wanted = host_rng(self.generator), len(self.data_source), len(self)
        if self.replacement or not wanted:
            return map(int, rng.integers(count, size=wanted))
        rounds = [rng.permutation(count) for _ in range(-(-wanted // count))]
        return map(int, np.concatenate(rounds)[:wanted])


class SubsetRandomSampler(Sampler):
    """Each of `indices` once, in random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        return map(int, host_rng(self.generator).permutation(np.asarray(self.indices)))


class WeightedRandomSampler(Sampler):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = np.array(weights, dtype=np.float64)
        self.num_samples = positive("num_samples", num_samples)
        self.replacement, self.generator = replacement, generator
        if self.weights.ndim != 1:
            raise ValueError(f"weights must have one axis; got shape {self.weights.shape}")
        if (bad := np.flatnonzero(~np.isfinite(self.weights) | (self.weights < 0))).size:
            raise ValueError(
                f"weights must be finite and not negative; got {self.weights[bad[0]]} at {bad[0]}"
            )
        possible = np.count_nonzero(self.weights)
        if possible < (1 if replacement else num_samples):
            raise ValueError(
                f"cannot draw {num_samples} samples with replacement={replacement} "
                f"from {possible} weights above zero"
            )

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        chances = self.weights / self.weights.sum()
        rng = host_rng(self.generator)
        return map(int, rng.choice(len(chances), self.num_samples, self.replacement, chances))


class BatchSampler(Sampler):
    """Lists of `batch_size` indices from `sampler`. `drop_last` leaves out a short last one."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = positive("batch_size", batch_size)

    def __len__(self) -> int:
        full, rest = divmod(len(self.sampler), self.batch_size)  # type: ignore[arg-type]
        return full + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)
        while batch := list(islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch
