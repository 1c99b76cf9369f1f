"""Ctrl-C, and other exceptions from signal handlers, at every moment of a plan or an update."""

import os
import signal
import sys
import threading
from contextlib import suppress
from itertools import count

import numpy as np
import pytest

import rushlight as rl
from rushlight.backends.cpu import threads
from rushlight.lazy import evaluation
from rushlight.runtime.execution import counters
from tests.robustness.processes import isolated, linux_only, thread_count
from tests.robustness.workloads import Training, threaded_sum

pytestmark = linux_only


def interrupted_at(moment, action, error=KeyboardInterrupt):
    """Raise `error` at one of the points in `action` where a signal handler could run.

    Gives whether `action` was long enough to get there.
    """
    points = count()

    def watch(frame, event, _):
        # Python itself drops an exception that is raised in a finalizer or as a generator closes.
        if event in ("call", "c_return") and next(points) == moment and can_raise(frame):
            raise error

    try:
        sys.setprofile(watch)
        action()
    except error:
        pass
    finally:
        sys.setprofile(None)
    return next(points) > moment


def can_raise(frame):
    while frame is not None:
        if frame.f_code.co_name in ("__del__", "<genexpr>", "live_readers", "remove"):
            return False
        frame = frame.f_back
    return True


@isolated
def test_ctrl_c_stops_a_plan_of_many_minutes_and_spoils_nothing():
    rl.set_num_threads(2)
    x = rl.tensor(np.linspace(0, 1, 1 << 21, dtype=np.float32))
    before = x.numpy().copy()
    endless = rl.tanh(x[:, None] * x).sum(axis=1)
    plans = counters.plans_run

    def press_once_it_runs():
        while counters.plans_run == plans:
            threading.Event().wait(0.01)
        threading.Event().wait(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_once_it_runs).start()
    with pytest.raises(KeyboardInterrupt):
        endless.materialize()
    assert not endless.is_materialized
    np.testing.assert_array_equal(x.numpy(), before)
    threaded_sum()


class Twins:
    """Two runs that are alike, but for one of them being interrupted."""

    def __init__(self, compiled):
        self.disturbed, self._calm = Training(compiled=compiled), Training(compiled=compiled)
        self.disturbed.step()
        self._calm.step()

    def has_stepped(self):
        """Whether the disturbed run has made one more step. If not, it must be as it was."""
        assert rl.is_grad_enabled() and not evaluation._deferred.get()
        if (digest := self.disturbed.digest()) == self._calm.digest():
            return False
        self._calm.step()
        assert digest == self._calm.digest()
        return True


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])
@isolated
def test_an_update_happens_wholly_or_not_at_all(compiled):
    twins = Twins(compiled)

    def step_beside_snapshots():
        # Memory that is shared cannot be updated in place, so the update goes another way.
        snapshots = [x.numpy() for x in twins.disturbed.model.parameters()]
        twins.disturbed.step()
        return snapshots

    for step in (twins.disturbed.step, step_beside_snapshots):
        for _ in range(2):
            step()
            assert twins.has_stepped()
        outcomes = set()
        for moment in count(0, 2 if compiled else 13):
            if not interrupted_at(moment, step, TimeoutError if moment % 3 else KeyboardInterrupt):
                break
            outcomes.add(twins.has_stepped())
        assert twins.has_stepped()
        assert outcomes == {False, True}


@isolated
def test_real_signals_never_leave_half_an_update():
    rl.set_num_threads(2)
    twins, outcomes = Twins(compiled=False), set()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    # Python reports an interrupt that lands in a finalizer, and goes on.
    sys.unraisablehook = lambda report: outcomes.add(report.exc_type)
    for delay in np.random.default_rng(0).permutation(np.geomspace(2e-5, 2e-2, 150)):
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            twins.disturbed.step()
            signal.setitimer(signal.ITIMER_REAL, 0)
        outcomes.add(twins.has_stepped())
    assert outcomes - {KeyboardInterrupt} == {False, True}


@isolated
def test_a_write_in_place_happens_once_or_not_at_all():
    x = rl.zeros(1000).materialize()
    alias = x.detach()[500:]

    def add_one():
        x[...] += 1
        x.materialize()

    add_one()
    done = 1
    for moment in count():
        if not interrupted_at(moment, add_one, TimeoutError if moment % 2 else KeyboardInterrupt):
            break
        (now,) = {*x.tolist(), *alias.tolist()}
        assert now in (done, done + 1) and rl.is_grad_enabled(), moment
        done = now


@isolated
def test_an_interrupt_cannot_start_one_worker_twice():
    # Two workers with one number would share their scratch memory.
    threads.pool.staff(2)
    for moment in count():
        wanted = moment + 3
        was_cut = interrupted_at(moment, lambda: threads.pool.staff(wanted))  # noqa: B023
        threads.pool.staff(wanted)
        assert thread_count() <= wanted
        if not was_cut:
            break
    rl.set_num_threads(wanted)
    threaded_sum()


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])
def test_a_handler_can_read_the_model_at_any_moment_of_a_step(compiled):
    disturbed, calm = (Training(compiled=compiled, width=8) for _ in range(2))
    for training in (disturbed, calm) * 3:
        training.step()

    def handle(frame, event, _):
        if event in ("call", "c_return") and next(points) == moment:
            snapshot = disturbed.model[0].weight.numpy()
            seen.append((snapshot, snapshot.copy()))
            disturbed.digest()

    for moment in count(0, 3 if compiled else 29):  # noqa: B007
        points, seen = count(), []
        calm.step()
        try:
            sys.setprofile(handle)
            disturbed.step()
        finally:
            sys.setprofile(None)
        if not seen:
            break
        np.testing.assert_array_equal(*seen.pop())
        assert disturbed.digest() == calm.digest()
    assert moment > 100
