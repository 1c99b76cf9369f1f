"""A sampler that gives each rank its own share of a data set."""

from __future__ import annotations

from collections.abc import Iterator, Sized

import numpy as np

from rushlight.data.datasets import positive
from rushlight.data.samplers import Sampler
from rushlight.distributed import collectives


class DistributedSampler(Sampler):
    """Every `num_replicas`-th index of one order that all ranks share, from `rank` on.

    So that every rank gets as many, the first indices are repeated, or with `drop_last` the last
    are left out. Each pass is shuffled anew; `set_epoch` chooses which pass comes next.

    >>> list(rl.distributed.DistributedSampler(range(5), 2, 1, shuffle=False))
    [1, 3, 0]
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        replicas = collectives.world_size() if num_replicas is None else num_replicas
        self.num_replicas = positive("num_replicas", replicas)
        self.rank = collectives.rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"there is no rank {self.rank} among {self.num_replicas}")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    @property
    def ends_with_repeat(self) -> bool:
        """Whether this rank's last index is only there to make the ranks even."""
        return self.rank + (len(self) - 1) * self.num_replicas >= len(self.dataset)

    def __len__(self) -> int:
        each, rest = divmod(len(self.dataset), self.num_replicas)
        return each + (rest > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            np.random.default_rng([self.seed, self.epoch]).shuffle(order)
        self.epoch += 1
        evened = np.resize(order, len(self) * self.num_replicas)
        return map(int, evened[self.rank :: self.num_replicas])
