import numpy as np
import pytest

from rushlight.ir.dtypes import int64
from rushlight.ir.errors import GradientError
from rushlight.ir.node import History
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.identities import Detach
from rushlight.ir.ops.movement import Slice
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.ops.sources import constant
from rushlight.ir.passes.autodiff import gradients, history_of, release
from tests.graphs import computed, names, subgraph


def pullback(function):
    """`(seed, *inputs)` to the gradient of each input."""

    def backward(seed, *inputs):
        found = gradients([function(*inputs)], [seed], inputs)
        return [found[x] for x in inputs]

    return backward


def test_gradients_match_finite_differences(rng):
    def function(x, w, bias):
        return Sum((0, 1))(tanh(y := matmul(x, w) + bias) * y)

    inputs = [rng.standard_normal(shape) for shape in ((3, 4), (4, 5), (5,))]
    directions = [rng.standard_normal(x.shape) for x in inputs]
    grads = computed(pullback(function), np.ones((1, 1)), *inputs)
    assert [grad.shape for grad in grads] == [x.shape for x in inputs]
    ahead, behind = (
        computed(function, *(x + step * d for x, d in zip(inputs, directions, strict=True)))[0]
        for step in (1e-6, -1e-6)
    )
    slope = sum(np.vdot(*pair) for pair in zip(grads, directions, strict=True))
    assert slope == pytest.approx((ahead - behind).item() / 2e-6, rel=1e-6)


def test_a_gradient_has_a_gradient(rng):
    x, ones = rng.standard_normal(4), np.ones(4)
    first = pullback(lambda x: x * x * x)
    (second,) = computed(lambda seed, x: pullback(lambda x: first(seed, x)[0])(seed, x), ones, x)
    np.testing.assert_allclose(second, 6 * x)


def test_only_the_path_from_the_targets_is_walked():
    (x, y, z), _, outputs = subgraph(lambda x, y, z: exp(x) * tanh(y) + Detach()(z), *[(8,)] * 3)
    assert names(history_of(outputs, [x])) == ["argument", "exp", "multiply", "add"]
    assert set(gradients(outputs, [y], [x, z])) == {x}


def test_slices_that_tile_their_source_give_one_concatenation():
    def half(x, start):
        return Slice((4,), (0,), (1,), (0,))(x, constant(start, int64, x.device))

    def halves(second):
        return pullback(lambda x: half(x, 0) * half(x, second))

    assert names(subgraph(halves(4), (4,), (8,)).outputs) == ["concat"]
    (overlapping,) = computed(halves(2), np.ones(4), np.arange(8.0))
    assert overlapping.tolist() == [2, 3, 4, 6, 2, 3, 0, 0]


def test_a_released_history_says_what_ended_it():
    (x,), _, outputs = subgraph(lambda x: tanh(exp(x)), (8,))
    release(x, History("a write"))
    with pytest.raises(GradientError, match="released by a write"):
        gradients(outputs, [x], [x])
