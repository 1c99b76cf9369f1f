"""Memory is bounded without anybody asking for a result."""

import weakref

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn
from rushlight.backends import host
from rushlight.ir.node import ancestors, is_pending
from rushlight.lazy.backlog import MAX_NODES
from tests.robustness.workloads import Training

MIB = 1 << 20


def waiting_nodes(x):
    return len(ancestors([x._node], is_pending))


def memory_of(x):
    """A reference that dies when the memory of the stored tensor `x` is no longer in use."""
    return weakref.ref(x._node.data)


def add_by_rebinding(x):
    return x + 1


def add_in_place(x):
    x[1:] += 1
    return x


@pytest.mark.parametrize("advance", [add_by_rebinding, add_in_place])
def test_an_unread_chain_runs_in_a_few_bounded_pieces(advance, counting):
    x, steps = rl.zeros(2, device="reference"), MAX_NODES + 500
    with counting() as work:
        for step in range(steps):
            x = advance(x)
            assert step % 500 or waiting_nodes(x) <= MAX_NODES
    assert 1 <= work.plans_run <= 8
    assert x[1].item() == steps


def test_other_work_does_not_make_a_short_chain_run(counting):
    x = rl.ones(2) * 3
    with counting() as work:
        for _ in range(MAX_NODES):
            rl.ones(2) + 1
        y = x + 1
    assert work.plans_run == 0 and y.tolist() == [4, 4]


def test_unread_gradients_stay_bounded():
    w = rl.ones(2, device="reference", requires_grad=True)
    for _ in range(MAX_NODES // 2):
        (w * w).sum().backward()
    assert waiting_nodes(w.grad) <= MAX_NODES
    assert w.grad.tolist() == [MAX_NODES] * 2


@pytest.mark.parametrize("kept", ["one total", "a list"])
def test_unread_results_do_not_keep_every_batch(kept):
    batch, memories, results = np.ones(2 * MIB, np.float32), [], [rl.zeros(())]
    for _ in range(64):
        x = rl.tensor(batch)
        memories.append(memory_of(x))
        results = [*results, x[0] * 2] if kept == "a list" else [results[0] + x[0] * 2]
        assert sum(memory() is not None for memory in memories) * batch.nbytes <= 272 * MIB
    assert sum(results).item() == 128


def test_a_kept_loss_keeps_neither_its_batch_nor_its_history():
    training, losses, batches = Training(), [], []
    for _ in range(5):
        training.inputs = rl.tensor(training.inputs.numpy())
        batches.append(memory_of(training.inputs))
        losses.append(training.step())
    assert [batch() is None for batch in batches] == [True] * 4 + [False]
    assert all(loss.is_materialized and not loss._node.inputs for loss in losses)
    with pytest.raises(RuntimeError, match=r"released by the write at .*workloads\.py"):
        losses[0].backward()


def test_a_step_releases_only_the_history_of_what_it_writes():
    training, other = Training(), nn.Linear(32, 32)
    training.inputs = features = other(training.inputs)
    training.step()
    other.zero_grad()
    features.sum().backward()
    assert other.bias.grad.tolist() == [len(features)] * 32


def test_a_cached_plan_keeps_no_tensor():
    x = rl.tensor(np.ones((9, 9), np.float32))
    y = (x @ x + 1).materialize()
    memories = memory_of(x), memory_of(y)
    del x, y
    assert [memory() for memory in memories] == [None, None]


def test_freed_blocks_are_used_again_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(host, "_IDLE_BYTES", 4 * MIB)
    pool = host._BlockPool()
    blocks = [pool.take(MIB) for _ in range(10)]
    for block in blocks:
        pool.give_back(MIB, block)
    old = {address for _, address in blocks}
    again = [pool.take(MIB) for _ in range(10)]
    assert sum(address in old for _, address in again) == 4
