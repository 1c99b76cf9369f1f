from concurrent.futures import ThreadPoolExecutor

import pytest

from rushlight.ir.dtypes import float32, int64
from rushlight.ir.modes import active_trace, grad_enabled, setting
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.tracer import Trace, tracked_type
from tests.graphs import names, subgraph


def test_only_what_the_outputs_need_is_kept_and_every_argument_is():
    graph = subgraph(lambda x, unused: [tanh(x), exp(x)][1], (8,), (3,))
    assert names(graph.nodes) == ["exp"] and [x.shape for x in graph.arguments] == [(8,), (3,)]


def test_gradients_are_enabled_inside_and_reach_only_floats():
    with setting(grad_enabled, False):
        graph = subgraph(lambda x, n: (-x, -n), (8,), tracked_type((8,), int64, "cpu"))
        assert not grad_enabled.get()
    assert [y.tracked for y in graph.outputs] == [True, False]


def test_a_trace_ends_with_its_function_even_if_that_raises():
    def failing(x):
        raise KeyError(active_trace.get().transform)

    with pytest.raises(KeyError, match="a test"):
        subgraph(failing, (8,))
    assert active_trace.get() is None


def test_a_trace_belongs_to_its_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # A thread that starts later may inherit its context.
        with Trace("here").running():
            assert pool.submit(active_trace.get).result() is None


def test_reports_reach_the_trace_outside():
    reasons = []

    class Listening(Trace):
        def forbid_replay(self, reason):
            reasons.append(reason)

    with Listening("outer").running(), Trace("middle").running():
        Trace("inner").forbid_replay("a reason")
    assert reasons == ["a reason"]


def test_a_number_is_read_at_once_if_nothing_replays():
    assert Trace("alone").number(lambda: 2.5, float32, "cpu").data == 2.5
