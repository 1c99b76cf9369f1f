"""Forking, spawning and exiting, while workers and other threads are alive."""

import multiprocessing
import os
import signal
import sys
import threading
import time

import pytest

import rushlight as rl
from tests.robustness.processes import PATIENCE_SECONDS, isolated, linux_only, run, thread_count
from tests.robustness.workloads import Training, threaded_sum, trained

pytestmark = linux_only


def holds_in_a_fork(check):
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = 0 if check() else 1
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def keep_calling(function):
    """Start a daemon thread that calls `function` for ever, and wait for its first call."""
    called = threading.Event()

    def loop():
        while True:
            function()
            called.set()

    threading.Thread(target=loop, daemon=True).start()
    called.wait()


@isolated
def test_a_forked_child_gets_the_same_bits_from_workers_of_its_own():
    rl.set_num_threads(3)
    total, digest = threaded_sum(), trained()
    assert thread_count() == 3

    def child():
        same = (threaded_sum(), trained()) == (total, digest)
        return same and thread_count() == 3 and holds_in_a_fork(lambda: threaded_sum() == total)

    assert holds_in_a_fork(child)
    assert threaded_sum() == total


@isolated
def test_forking_beside_a_training_thread_copies_whole_steps():
    rl.set_num_threads(2)
    training, steps = Training(compiled=True), rl.zeros(2)

    @rl.compile
    def step():
        training.step()
        steps[...] = steps + 1 + 0 * rl.random.uniform(size=2)

    def child():
        counted = {state["step"].item() for state in training.optimizer.state.values()}
        return counted == set(steps.tolist()) and rl.random.uniform(size=2).max().item() < 1

    rl.random.uniform(size=2).max().item()
    sys.setswitchinterval(1e-5)
    keep_calling(step)
    assert all(holds_in_a_fork(child) for _ in range(20))


@isolated
def test_spawned_workers_take_tensors_and_train_to_the_same_bits():
    rl.set_num_threads(2)
    digest = trained(seed=1)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(trained, [1]) == digest
        assert pool.apply(rl.sum, [rl.arange(5) * 2]).item() == 20


def end_with_workers(state):
    rl.set_num_threads(4)
    threaded_sum()
    if state == "asleep":
        time.sleep(0.1)
    elif state == "busy":
        x = rl.ones((512, 512)).materialize()
        keep_calling(lambda: (x @ x).materialize())
    elif state == "compiling":
        x, depths = rl.ones(100).materialize(), iter(range(1, 1000))
        keep_calling(lambda: sum(rl.tanh(x + n) for n in range(next(depths))).materialize())
        time.sleep(0.05)
    print("done", end="")


@pytest.mark.parametrize("state", ["spinning", "asleep", "busy", "compiling"])
def test_exit_is_clean_with_workers_alive(state, tmp_path):
    cache = {"RUSHLIGHT_CACHE_DIR": str(tmp_path)} if state == "compiling" else {}
    assert run(end_with_workers, state, **cache) == "done"


@isolated
def test_an_idle_process_uses_no_cpu():
    def all_asleep():
        before = time.process_time()
        time.sleep(0.2)
        return time.process_time() - before < 0.002

    rl.set_num_threads(4)
    total = threaded_sum()
    assert thread_count() == 4
    # On a busy machine the workers may need a while to be given the time for their short spin.
    assert any(all_asleep() for _ in range(50))
    assert all_asleep()
    assert threaded_sum() == total


@isolated
def test_a_forked_child_can_call_what_another_thread_was_in_the_middle_of():
    training = Training(compiled=True)
    keep_calling(training.step)

    def child():
        signal.alarm(PATIENCE_SECONDS // 6)
        return training.step().item() >= 0

    assert all(holds_in_a_fork(child) for _ in range(5))
