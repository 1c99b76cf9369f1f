"""Exchanges that every rank takes part in. A process that runs alone is rank 0 of 1."""

from __future__ import annotations

from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.distributed.world import World, world
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import DTypeError, GradientError
from rushlight.tensors.tensor import Tensor

T = TypeVar("T")
Operation = Literal["sum", "mean", "max", "min"]

_MPI_NAMES = {"sum": "SUM", "mean": "SUM", "max": "MAX", "min": "MIN"}
# Before version 4, MPI counts in 32 bits, so a larger array goes in several calls.
MESSAGE_BYTES = 1 << 30


def rank() -> int:
    """This process's number, from 0."""
    return job.rank if (job := world()) else 0


def world_size() -> int:
    """The number of processes."""
    return job.size if (job := world()) else 1


def barrier() -> None:
    """Wait until every rank is here."""
    if job := world():
        job.meet("at a barrier")


def broadcast(value: Any, root: int = 0) -> Any:
    """The `value` of rank `root`, which may be anything that pickles."""
    if not 0 <= root < world_size():
        raise ValueError(f"there is no rank {root} among {world_size()}")
    if job := world():
        job.meet(f"in a broadcast from rank {root}")
        return job.objects.bcast(value, root)
    return value


def all_gather(value: T) -> list[T]:
    """The `value` of each rank in order. It may be anything that pickles."""
    if job := world():
        job.meet("in all_gather")
        return job.objects.allgather(value)  # type: ignore[no-any-return]
    return [value]


def all_reduce(x: Tensor, op: Operation = "sum") -> Tensor:
    """Overwrite `x` with every rank's `x` combined element by element, and return it.

    >>> rl.distributed.all_reduce(rl.tensor([1.0, 2.0]), "mean").tolist()
    [1.0, 2.0]
    """
    if op not in _MPI_NAMES:
        raise ValueError(f"op must be one of {list(_MPI_NAMES)}; got {op!r}")
    if not isinstance(x, Tensor):
        raise DTypeError(f"all_reduce needs a tensor, not {type(x).__name__}")
    unfit = x.dtype.is_integer if op == "mean" else x.dtype.is_complex and op != "sum"
    if unfit or x.dtype == rl.bool:
        raise DTypeError(f"all_reduce cannot take the {op} of {x.dtype}")
    if x.requires_grad:
        raise GradientError("all_reduce has no gradient", hint="Pass x.detach().copy().")
    if job := world():
        job.meet(f"in all_reduce ({op}) of {x.dtype} {x.shape}")
        values = np.array(x.numpy(), widened(x.dtype).numpy, order="C")
        reduce_in_place(job, values, op)
        x[...] = rl.asarray(values, dtype=x.dtype, device=x.device)
    return x


def _messages(values: NDArray[Any]) -> list[NDArray[Any]]:
    """Views that cover the contiguous `values`, each small enough for one call."""
    flat, count = values.reshape(-1), MESSAGE_BYTES // values.itemsize
    return [flat[start : start + count] for start in range(0, flat.size, count)]


def broadcast_in_place(job: World, values: NDArray[Any]) -> None:
    for message in _messages(values):
        job.communicator.Bcast(message.view(np.uint8))


def reduce_in_place(job: World, values: NDArray[Any], op: Operation) -> None:
    for message in _messages(values):
        job.communicator.Allreduce(job.mpi.IN_PLACE, message, getattr(job.mpi, _MPI_NAMES[op]))
    if op == "mean":
        values /= job.size
