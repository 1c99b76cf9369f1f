"""Joining the MPI job that started this process, and ending it when a rank fails."""

from __future__ import annotations

import atexit
import os
import sys
import zlib
from functools import cache
from types import TracebackType
from typing import Any

import numpy as np

from rushlight.extras import require
from rushlight.ir.errors import RushlightError

# What the launchers of Open MPI, and of MPICH and its relatives, tell each rank.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
# A launcher that speaks only PMIx, such as `prterun`, gives no size. MPI itself must be asked.
_RANK_VARIABLE = "PMIX_RANK"
_LEAVING = "leaving the program"


class RankError(RushlightError, RuntimeError):
    """Ranks that are not doing the same thing."""


class World:
    """The ranks of a job, on a communicator that the program's own MPI calls do not share."""

    def __init__(self) -> None:
        self.mpi = require("mpi4py.MPI", "mpi")
        self.communicator = self.mpi.COMM_WORLD.Dup()
        # Unlike the communicator's own methods, these send a pickle of any size.
        self.objects = require("mpi4py.util.pkl5", "mpi").Intracomm(self.communicator)
        self.rank: int = self.communicator.rank
        self.size: int = self.communicator.size
        self._usual_hook, sys.excepthook = sys.excepthook, self._fail
        atexit.register(self._leave)
        self._divide_threads()

    def meet(self, purpose: str) -> None:
        """Wait for every rank, and raise unless all have come for the same `purpose`.

        MPI itself would hang, or mix up the data of different calls.
        """
        code = zlib.crc32(purpose.encode())
        extremes = np.array([code, -code])
        self.communicator.Allreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        if extremes[0] != -extremes[1]:
            purposes = self.communicator.allgather(purpose)
            other = next(rank for rank, theirs in enumerate(purposes) if theirs != purpose)
            raise RankError(
                f"rank {self.rank} is {purpose}, but rank {other} is {purposes[other]}",
                hint="Every rank must take the same steps, on the same model.",
            )

    def _leave(self) -> None:
        if not self.mpi.Is_finalized():
            try:
                self.meet(_LEAVING)
            except RankError as error:
                self._fail(RankError, error, None)

    def _fail(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> Any:
        try:
            self._usual_hook(kind, error, trace)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            self.mpi.COMM_WORLD.Abort(1)

    def _divide_threads(self) -> None:
        """Share out a host's cores among those of its ranks that may run on the same ones."""
        from rushlight.backends.cpu.threads import get_num_threads, set_num_threads

        cores = os.sched_getaffinity(0) if sys.platform == "linux" else {0}
        host = self.communicator.Split_type(self.mpi.COMM_TYPE_SHARED)
        sharing = sum(bool(cores & theirs) for theirs in host.allgather(cores))
        host.Free()
        if "RUSHLIGHT_NUM_THREADS" not in os.environ:
            set_num_threads(max(get_num_threads() // sharing, 1))


@cache
def world() -> World | None:
    """The job that this process is a rank of, or `None` if it runs alone."""
    sizes = [int(os.environ[name]) for name in _SIZE_VARIABLES if name in os.environ]
    if not (max(sizes) > 1 if sizes else _RANK_VARIABLE in os.environ):
        return None
    if require("mpi4py.MPI", "mpi").COMM_WORLD.size > 1:
        return World()
    if sizes or int(os.environ[_RANK_VARIABLE]) > 0:
        raise RankError(
            "a launcher started several processes, but MPI says that this one is alone",
            hint="Use the launcher of the MPI library that mpi4py loads.",
        )
    return None
