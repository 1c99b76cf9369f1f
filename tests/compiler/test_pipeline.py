"""The compiler and the runtime as a library: a graph and buffers, with no tensors."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from rushlight.compiler import compile_graph
from rushlight.ir.dtypes import bool_
from rushlight.ir.graph import Type
from rushlight.ir.ops.checks import Require
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.host.sorting import Sort
from rushlight.ir.ops.movement import transpose
from rushlight.ir.ops.pointwise import tanh
from rushlight.runtime.devices import backend
from rushlight.runtime.execution import execute
from tests.graphs import computed, frozen, planned, results_of, signature

CPU = backend("cpu")


def compiled(function, *types, **passing):
    graph = frozen(function, *types)
    return compile_graph(graph, signature(graph, **passing), CPU)


def network(x, w):
    """It has temporaries, and stops for a host call while they are in use."""
    return matmul(Sort(1, False)(tanh(matmul(x, transpose(w)))), w)


def assert_is_network(found, x, w):
    expected = np.sort(np.tanh(x.astype(float) @ w.T), axis=1) @ w
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.standard_normal(shape, np.float32)


def test_a_graph_runs_on_each_back_end(device, normal):
    x, w = normal(8, 16), normal(24, 16)
    assert_is_network(*computed(network, x, w, device=device), x, w)


def test_results_go_into_the_callers_buffers_in_c_order(normal):
    x, found = normal(4, 6), [np.zeros(shape, np.float32) for shape in ((6, 4), (4, 6), (4, 6))]
    program = compiled(lambda x: (transpose(-x), x, x), x.shape, fresh_outputs=True)
    into = [CPU.upload(array, share=True) for array in found]
    assert results_of(program, [CPU.upload(x)], into=into) == into
    for array, expected in zip(found, (-x.T, x, x), strict=True):
        np.testing.assert_array_equal(array, expected)


def test_a_donated_buffer_becomes_the_result(normal):
    given = CPU.upload(x := normal(8))
    assert results_of(compiled(lambda x: -x, x.shape, donated={0}), [given]) == [given]
    np.testing.assert_array_equal(CPU.download(given), -x)


def test_a_run_that_raises_leaves_a_donated_buffer_as_it_was(normal):
    holds = Type((), bool_, "cpu")
    program = compiled(lambda x, ok: (-x, Require("a rule")(ok)), (8,), holds, donated={0})
    given, committed = CPU.upload(x := normal(8)), []
    with pytest.raises(ValueError, match="a rule"):
        execute(program, [given, CPU.upload(np.array(False))], committed.append)
    assert program.takeovers and not committed
    np.testing.assert_array_equal(CPU.download(given), x)


@pytest.mark.parametrize("constant", [(), (1,)], ids=["streamed", "prepacked"])
def test_threads_run_one_program_at_once(constant, normal, monkeypatch):
    threads, w = 4, normal(24, 16)
    program, weights = compiled(network, (8, 16), w.shape, constant=constant), CPU.upload(w)
    assert bool(program.packers) == bool(constant)
    meeting, sort = Barrier(threads, timeout=60), Sort.compute

    def sort_together(op, x):
        meeting.wait()  # No run gets past its middle until all of them are there.
        return sort(op, x)

    def run(x):
        return CPU.download(*results_of(program, [CPU.upload(x), weights]))

    monkeypatch.setattr(Sort, "compute", sort_together)
    batches = [normal(8, 16) for _ in range(5 * threads)]
    with ThreadPoolExecutor(threads) as pool:
        for x, found in zip(batches, pool.map(run, batches), strict=True):
            assert_is_network(found, x, w)


def test_a_long_series_keeps_few_of_its_terms_in_memory():
    def series(x):
        total = term = x
        for n in range(2, 150):
            term = term * x / n
            total = total + term
        return total

    assert planned(series, (10_000,)).arena_bytes <= 12 * 40_000
