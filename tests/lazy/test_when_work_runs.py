"""Work waits for a read, is done once, and costs no more than what it touches."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight import nn
from rushlight.lazy import backlog
from rushlight.lazy.holders import holder_of
from tests.robustness.workloads import Training

# Two layers forward, and backward two weight gradients and one input gradient.
MATMULS_IN_A_STEP = 5


@pytest.fixture
def training():
    warm = Training()
    warm.step()
    return warm


def test_nothing_runs_until_the_step_which_is_one_plan(training, counting):
    with counting() as recording:
        training.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(training.model(training.inputs), training.labels)
        loss.backward()
    with counting() as step:
        training.optimizer.step()
    assert (recording.plans_run, step.plans_run, step.matmuls) == (0, 1, MATMULS_IN_A_STEP)


@pytest.mark.parametrize("read", ["loss before backward", "gradient", "logits after the step"])
def test_a_read_repeats_no_matmul(read, training, counting):
    with counting() as work:
        training.optimizer.zero_grad()
        logits = training.model(training.inputs)
        loss = nn.functional.cross_entropy(logits, training.labels)
        if read == "loss before backward":
            loss.item()
        loss.backward()
        if read == "gradient":
            training.model[0].weight.grad.numpy()
        training.optimizer.step()
        logits.numpy()
        loss.item()
    assert work.matmuls == MATMULS_IN_A_STEP


def test_a_step_updates_the_weights_in_place(training):
    def addresses():
        return [x._node.data.address for x in training.model.parameters() if x.ndim == 2]

    before, losses = addresses(), []
    for _ in range(3):
        losses.append(training.step())
        assert addresses() == before


def test_reading_a_view_of_stored_data_runs_no_plan(counting):
    values = np.arange(24.0).reshape(4, 6)
    x = rl.tensor(values)
    with counting() as work:
        assert_array_equal(x.T[1:, ::-2].numpy(), values.T[1:, ::-2])
        assert (x[2, 3].item(), x.reshape(-1)[7].item()) == (15, 7)
    assert work.plans_run == 0


def test_a_cheap_value_stays_a_recipe_unless_it_is_cached():
    x = rl.tensor(np.ones((8, 8), np.float32))
    cheap, cached, costly = x + 1, (x + 2).cache(), x @ x
    assert (cheap + cached + costly).sum().item() == 64 * 13
    assert [y.is_materialized for y in (cheap, cached, costly)] == [False, True, True]


@pytest.mark.parametrize("read", ["at the end", "after each write"])
@pytest.mark.parametrize("position", [int, rl.tensor], ids=["integer", "tensor"])
def test_writing_rows_costs_the_size_of_the_rows(read, position, counting):
    x, row = rl.zeros((2000, 64)).materialize(), rl.ones(64).materialize()
    with counting() as work:
        for i in range(20):
            x[position(i)] = row * i
            if read == "after each write":
                assert x[i, 0].item() == i
        x.materialize()
    assert work.bytes_moved < 20 * 4 * 64 * 4
    assert_array_equal(x[:21, 5].numpy(), [*range(20), 0])


def test_a_cache_that_is_read_between_writes_is_not_copied(counting):
    cache, query = rl.zeros((4000, 16)).materialize(), rl.ones(16).materialize()
    with counting() as work:
        for i in range(4, 12):
            cache[i] = query
            assert (cache[i - 3 : i + 1] @ query).sum().item() == 16 * min(i - 3, 4)
    assert work.bytes_moved < 4000 * 16 * 4


@pytest.mark.parametrize("keeper", [rl.Tensor.numpy, rl.Tensor.copy], ids=["snapshot", "copy"])
def test_memory_that_something_still_reads_is_copied_once(keeper, counting):
    x = rl.zeros((2000, 64)).materialize()
    kept = keeper(x)
    with counting() as work:
        for i in range(10):
            x[i] = 1
            x.materialize()
    assert (float(kept.sum()), x.sum().item()) == (0, 640)
    # One copy reads and writes the whole.
    assert 2 <= work.bytes_moved / (2000 * 64 * 4) < 2.1


def test_sweeps_do_not_walk_a_long_history_again(monkeypatch):
    visits = []
    monkeypatch.setattr(backlog, "holder_of", lambda x: visits.append(None) or holder_of(x))
    y = x = rl.ones(8, requires_grad=True)
    for _ in range(12_000):
        y = y + 1
    assert len(visits) < 3 * 12_000  # A node meets a few sweeps while it is pending.
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([12_001] * 8, [1] * 8)
