"""Python threads that use the library at once, and the pool when cores are scarce."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rushlight as rl
from rushlight.backends.cpu.cores import usable_cores
from rushlight.runtime import cache
from tests.robustness.processes import (
    PATIENCE_SECONDS,
    calling,
    isolated,
    linux_only,
    output_of,
    thread_count,
)
from tests.robustness.workloads import Training, threaded_sum, trained

pytestmark = linux_only


def at_once(function, count=8):
    """`function(n)` in `count` threads, which Python switches between as often as it can."""
    sys.setswitchinterval(1e-6)
    barrier = threading.Barrier(count)

    def call(n):
        barrier.wait()
        return function(n)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count)))


@isolated
def test_eight_threads_train_separate_models_to_the_bits_of_one():
    def work(n):
        return threaded_sum(), trained(seed=n, steps=15, compiled=n >= 6)

    rl.set_num_threads(2)
    # The threads go first, so that they also race to import, trace, plan and compile.
    assert at_once(work) == [work(n) for n in range(8)]


@isolated
def test_threads_can_share_a_model_and_a_generator():
    model, generator = Training().model, rl.random.Generator(0)

    def work(n):
        x = rl.full((4, 32), float(n))
        with rl.no_grad():
            return {model(x).numpy().tobytes() for _ in range(20)}

    assert at_once(work) == [work(n) for n in range(8)]
    draws = at_once(lambda n: [generator.integers(0, 1 << 62, size=4).numpy() for _ in range(10)])
    assert np.unique(draws).size == 8 * 10 * 4


def test_no_grad_belongs_to_one_thread():
    x = rl.ones(2, requires_grad=True)
    entered, leave = threading.Event(), threading.Event()

    @rl.no_grad()
    def wait_without_gradients():
        entered.set()
        leave.wait()
        return (x * 2).requires_grad

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with rl.no_grad():
            assert pool.submit(lambda: (x * 2).requires_grad).result()
        waiting = pool.submit(wait_without_gradients)
        entered.wait()
        is_tracked = (x * 2).requires_grad
        leave.set()
        assert is_tracked and not waiting.result()


def test_a_trace_belongs_to_one_thread():
    mine, theirs = rl.zeros(2), rl.zeros(2)

    def add_one(x):
        x[...] = x + 1

    def scale_by_a_read(x):
        return x * pool.submit((theirs + 2).sum().item).result(PATIENCE_SECONDS)

    def write_and_fail():
        add_one(mine)
        pool.submit(add_one, theirs).result(PATIENCE_SECONDS)
        raise LookupError

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert rl.vmap(scale_by_a_read)(rl.ones(3)).tolist() == [4, 4, 4]
        with pytest.raises(LookupError):
            rl.compile(write_and_fail)()
    # A trace that fails takes back its own writes, and only those.
    assert (mine.tolist(), theirs.tolist()) == ([0, 0], [1, 1])


def work_on_one_core():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    assert rl.get_num_threads() == 1
    expected = threaded_sum(), trained()
    print("ready", flush=True)
    for count in (32, 3, 8):
        rl.set_num_threads(count)
        assert (threaded_sum(), trained()) == expected
    assert thread_count() == 32


def test_many_threads_on_one_throttled_core_give_the_same_bits():
    with calling(work_on_one_core, RUSHLIGHT_NUM_THREADS="") as process:
        process.stdout.readline()
        # A quota freezes every thread at once, wherever it is, for the rest of each period.
        for _ in range(100):
            for number in (signal.SIGSTOP, signal.SIGCONT):
                process.send_signal(number)
                time.sleep(0.003)
        output_of(process)


V1 = "cpu.cfs_quota_us", "cpu.cfs_period_us"
QUOTAS = {
    "no control groups": ("", {}, 64),
    "no limit": ("0::/", {"cpu.max": "max 100000"}, 64),
    "a container": ("0::/", {"cpu.max": "250000 100000"}, 3),
    "less than a core": ("0::/", {"cpu.max": "10000 100000"}, 1),
    "more than there is": ("0::/", {"cpu.max": "9900000 100000"}, 64),
    "a parent's limit": ("0::/a/b", {"a/cpu.max": "200 100", "a/b/cpu.max": "400 100"}, 2),
    "version 1": ("1:cpu:/outside", {f"cpu/{V1[0]}": "400", f"cpu/{V1[1]}": "100"}, 4),
    "version 1, no limit": ("1:cpu:/", {f"cpu/{V1[0]}": "-1", f"cpu/{V1[1]}": "100"}, 64),
    "version 1, nested": ("1:cpu,cpuacct:/a", {f"cpu/a/{V1[0]}": "5", f"cpu/a/{V1[1]}": "1"}, 5),
}


@pytest.mark.parametrize("case", QUOTAS)
def test_the_default_count_respects_a_quota(case, tmp_path, monkeypatch):
    membership, limits, expected = QUOTAS[case]
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in {**files, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    assert usable_cores(tmp_path) == expected


def test_the_hardware_threads_of_one_core_count_once(tmp_path, monkeypatch):
    for cpu, siblings in enumerate(["0-1", "0-1", "2-3", "2-3", "4", "5"]):
        (folder := tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology").mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{siblings}\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 1, 3, 4})
    assert usable_cores(tmp_path) == 3


@pytest.mark.parametrize("count", [0, -1, 1 << 20])
def test_an_impossible_count_is_refused(count):
    before = rl.get_num_threads()
    with pytest.raises(ValueError, match="from 1 to"):
        rl.set_num_threads(count)
    assert rl.get_num_threads() == before


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])
@isolated
def test_a_reader_beside_a_trainer_disturbs_neither(compiled):
    training, done = Training(compiled=compiled), threading.Event()

    def work(n):
        if n == 0:
            try:
                return [training.step() for _ in range(60)]
            finally:
                done.set()
        while not done.is_set():
            with rl.no_grad():
                assert np.isfinite(training.model(training.inputs).numpy()).all()
            snapshot = training.model[0].weight.numpy()
            assert (snapshot.copy() == snapshot).all()

    at_once(work, 2)
    assert training.digest() == trained(steps=60, compiled=compiled)


@isolated
def test_threads_run_one_program_at_once_on_their_own_inputs():
    model = Training().model
    forward, inputs = rl.no_grad()(rl.compile(model)), [rl.full((8, 32), n / 4) for n in range(4)]
    rl.materialize(*inputs)
    expected = [forward(x).numpy() for x in inputs]

    def serve(n):
        for _ in range(50):
            np.testing.assert_allclose(forward(inputs[n]).numpy(), expected[n], atol=1e-6)

    at_once(serve, 4)


@isolated
def test_a_thread_that_compiles_does_not_hold_up_a_read():
    x, compile_graph, read = rl.tensor([1.0, 2.0]), cache.compile_graph, []

    def compile_after_a_read(*arguments):
        cache.compile_graph = compile_graph
        read.append(pool.submit((x * 2).tolist).result(PATIENCE_SECONDS))
        return compile_graph(*arguments)

    with ThreadPoolExecutor(1) as pool:
        cache.compile_graph = compile_after_a_read
        assert (x + 1).sum().item() == 5
    assert read == [[2, 4]]
