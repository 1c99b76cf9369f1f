"""What tests in any folder share."""

import os
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from rushlight.ir.modes import setting
from rushlight.runtime.execution import counters, kernel_timer

# SciPy reads this when it is first imported, which may be by any test module.
os.environ["SCIPY_ARRAY_API"] = "1"


@dataclass
class Work:
    """What ran in a block."""

    kernels: list = field(default_factory=list)
    plans_made: int = 0
    plans_run: int = 0

    @property
    def matmuls(self):
        return sum(kernel.kind == "contraction" for kernel in self.kernels)

    @property
    def bytes_moved(self):
        return sum(kernel.bytes_moved for kernel in self.kernels)


@pytest.fixture
def counting():
    """`with counting() as work:` counts the plans and the kernels of the CPU back end."""

    @contextmanager
    def count():
        work, made, run = Work(), counters.plans_made, counters.plans_run
        with setting(kernel_timer, lambda _, kernel, *times: work.kernels.append(kernel)):
            yield work
        work.plans_made, work.plans_run = counters.plans_made - made, counters.plans_run - run

    return count
