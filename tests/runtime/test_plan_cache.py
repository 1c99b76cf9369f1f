"""What makes a new plan or a new kernel, and what does not."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.backends.cpu import jit
from rushlight.runtime import cache
from rushlight.runtime.execution import counters
from tests.robustness.workloads import Training

VALUES = np.arange(100, dtype=np.float32)
PROGRAMS = {
    "scalars": lambda x, n: (x * (n + 0.5) + n).sum(),
    "equal and unequal scalars": lambda x, n: (x * 5 + x * n).sum(),
    "slice offsets": lambda x, n: (x[n : n + 7] * 2).sum(),
    "integer indices": lambda x, n: x[n] + x[n + 1],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_new_numbers_need_no_new_plan(name, counting):
    program, x = PROGRAMS[name], rl.tensor(VALUES)
    program(x, 4).item()
    with counting() as work:
        for n in (5, 0, 1, 2, 60):
            assert program(x, n).item() == program(VALUES, n)
    assert (work.plans_made, work.plans_run) == (0, 5)


def test_new_draws_need_no_new_plan(counting):
    rl.random.normal(size=9).materialize()
    with counting() as work:
        assert len({rl.random.normal(size=9).numpy().tobytes() for _ in range(3)}) == 3
    assert work.plans_made == 0


def test_later_steps_and_new_rates_need_no_new_plan(counting):
    training = Training()
    training.step()
    with counting() as work:
        for rate in (0.1, 0.001, 1.0):
            training.optimizer.param_groups[0]["lr"] = rate
            training.step()
    assert (work.plans_made, work.plans_run) == (0, 3)


def test_a_new_batch_size_rarely_plans_or_compiles(counting):
    def forward(rows):
        x = rl.tensor(np.ones((rows, 32), np.float32))
        return rl.tanh(x @ rl.tensor(np.ones((32, 32), np.float32))).sum(axis=1).numpy()

    cache.clear()
    forward(100)
    loaded = jit.routine.cache_info().misses
    with counting() as work:
        for rows in range(101, 141):
            assert forward(rows).tolist() == [32] * rows
    assert work.plans_made <= 2
    assert jit.routine.cache_info().misses - loaded <= 8


def add_one(length):
    return (rl.tensor(VALUES[:length]) + 1).materialize()


def test_the_cache_drops_the_programs_that_ran_longest_ago(monkeypatch):
    monkeypatch.setattr(cache, "MAX_PROGRAMS", 4)
    cache.clear()
    for length in (20, 21, 22, 20, 23, 24):
        add_one(length)
    bound = counters.plans_bound
    add_one(20)
    assert counters.plans_bound == bound
    add_one(21)
    assert (counters.plans_bound, len(cache._programs.entries)) == (bound + 1, 4)


def test_large_plans_are_limited_by_their_nodes(monkeypatch):
    monkeypatch.setattr(cache, "MAX_OPERATIONS", 50)
    for length in range(20, 30):
        x = rl.tensor(VALUES[:length], device="reference")
        sum([x] * 20).materialize()
    assert 1 < len(cache._programs.entries) <= 3
