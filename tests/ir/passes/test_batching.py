import numpy as np
import pytest

from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.movement import broadcast, transpose
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.reductions import Max
from rushlight.ir.passes.batching import batch_function
from tests.graphs import computed, names, subgraph


def batched(function, *varies):
    return lambda *inputs: batch_function(lambda *x: [function(*x)], *inputs, varies=varies)


@pytest.mark.parametrize("varies", [(True, True), (True, False), (False, True)])
def test_a_batch_gives_what_a_loop_does(varies, rng):
    def function(x, w):
        return Max((1,))(transpose(tanh(matmul(x, w)))) + Max((0, 1))(w)

    shapes = (3, 4), (4, 2)
    x, w = (rng.standard_normal((5,) * own + s) for own, s in zip(varies, shapes, strict=True))
    expected = np.tanh(x @ w).max(axis=-2)[..., None] + w.max(axis=(-2, -1), keepdims=True)
    np.testing.assert_allclose(*computed(batched(function, *varies), x, w), expected)


def test_what_does_not_vary_is_computed_once():
    graph = subgraph(batched(lambda x, w: x * exp(w), True, False), (5, 8), (8,))
    assert [node.shape for node in graph.nodes if node.op is exp] == [(8,)]


def test_a_shared_weight_makes_one_taller_product():
    graph = subgraph(batched(matmul, True, False), (5, 3, 4), (4, 2))
    (product,) = (node for node in graph.nodes if node.op.name == "matmul")
    assert [x.shape for x in product.inputs] == [(15, 4), (4, 2)]


def test_a_batch_of_repeats_is_computed_once_and_repeated():
    graph = subgraph(lambda x: batched(exp, True)(broadcast(x, (5, 8))), (8,))
    assert [node.shape for node in graph.nodes if node.op is exp] == [(8,)]
    assert names(graph.outputs) == ["broadcast"] and graph.outputs[0].shape == (5, 8)
