"""Data-parallel training on MPI, started as `mpiexec -n 4 python train.py`."""

from rushlight.distributed.collectives import (
    all_gather,
    all_reduce,
    barrier,
    broadcast,
    rank,
    world_size,
)
from rushlight.distributed.parallel import DataParallel
from rushlight.distributed.sampler import DistributedSampler
from rushlight.distributed.world import RankError

__all__ = [
    "DataParallel",
    "DistributedSampler",
    "RankError",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "rank",
    "world_size",
]
