"""PyTorch's methods on a compiled back end and under transforms. `tests/parity` has PyTorch."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F


def test_a_program_without_them_never_loads_them():
    script = (
        "import sys, rushlight as rl; rl.ones((2, 1)).squeeze(1).sum(0, keepdims=True).size;"
        "assert not [name for name in sys.modules if 'array.pytorch' in name]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_dim_chooses_pytorchs_meaning_and_axis_numpys(device):
    x = rl.tensor([[3.0, 1.0, 3.0, 2.0]], requires_grad=True)
    assert (x.size, x.size(), x.size(-1)) == (4, (1, 4), 4)
    assert rl.var(x, axis=1).item() * 4 == pytest.approx(rl.var(x, dim=1).item() * 3)
    assert (rl.median(x, axis=1).item(), x.median(dim=1).values.item()) == (2.5, 2)
    assert [len(rl.split(x, 1, axis=1)), len(rl.split(x, 1, dim=1))] == [1, 4]
    assert rl.grad(lambda x: x.max(axis=1).sum())(x).tolist() == [[0.5, 0, 0.5, 0]]
    assert rl.grad(lambda x: x.max(dim=1).values.sum())(x).tolist() == [[1, 0, 0, 0]]


def test_layers_and_their_functions_take_dim(device):
    x = rl.arange(8.0).reshape(2, 4)
    assert_array_equal(nn.Softmax(dim=0)(x), F.softmax(x, axis=0))
    assert_array_equal(F.glu(x, dim=0), F.glu(x, 0))
    assert nn.Flatten(start_dim=0)(x).shape == (8,)


@pytest.mark.parametrize("dim", [0, 1])
def test_running_extremes_and_their_latest_places(dim, device, rng):
    values = rng.integers(0, 30, (21, 37)).astype(np.float32)
    values[17, 30] = np.nan
    for name, ufunc in (("cummax", np.maximum), ("cummin", np.minimum)):
        found, wanted = getattr(rl, name)(rl.tensor(values), dim), ufunc.accumulate(values, dim)
        assert_array_equal(found.values, wanted)
        places = np.where((values == wanted) | np.isnan(values), np.indices(values.shape)[dim], 0)
        assert_array_equal(found.indices, np.maximum.accumulate(places, dim))


def test_writes_in_place_reach_the_base_and_its_gradient(device):
    weight = rl.ones((2, 2), requires_grad=True)
    y = weight * 1
    assert y.t()[0].mul_(3).clamp_(max=10).shape == (2,)
    y.diagonal().add_(1)
    y.masked_fill_(rl.tensor([[False, True], [False, False]]), 0).sum().backward()
    assert y.tolist() == [[4, 0], [3, 2]] and weight.grad.tolist() == [[3, 0], [3, 1]]


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda x: x[0].add_(1), TypeError),
        (lambda x: x[0].data.zero_(), TypeError),
        (lambda x: x.expand(2, 3).add_(1), ValueError),
        (lambda x: x.unfold(0, 2, 1).zero_(), ValueError),
        (lambda x: x.add_(rl.ones(2, 3, dtype=rl.long)), rl.ShapeError),
        (lambda x: x.div_(2), rl.DTypeError),
        (lambda x: setattr(x, "data", rl.ones(2)), rl.ShapeError),
    ],
)
def test_a_write_that_cannot_be_made_raises_and_changes_nothing(write, error):
    x = rl.arange(3)
    with pytest.raises(error):
        write(x)
    assert x.tolist() == [0, 1, 2]


def test_assigning_data_swaps_values_without_overwriting_them(device):
    weight, average = nn.Parameter(rl.ones(2)), rl.zeros(2)
    kept, weight.data = weight.data, average
    weight.data += 5
    assert (kept.tolist(), average.tolist()) == ([1, 1], [5, 5])
    weight.data = kept
    (weight * weight).sum().backward()
    assert weight.is_leaf and weight.grad.tolist() == [2, 2] and average.tolist() == [5, 5]


@pytest.mark.parametrize("assigns", [False, True])
def test_a_compiled_step_may_update_through_data(assigns):
    weight = nn.Parameter(rl.ones(2))

    @rl.compile
    def step(x):
        weight.grad = None
        (weight * x).sum(dim=0).backward()
        if assigns:
            weight.data = weight.data - weight.grad
        else:
            weight.data.sub_(weight.grad, alpha=1.0)

    for x in range(4):
        step(rl.full(2, float(x)))
    assert weight.tolist() == [-5, -5]


def test_they_replay_and_map(rng):
    def attend(x):
        q, k = x.chunk(2, dim=-1)
        scores = (q @ k.t()).masked_fill(rl.ones(3, 3).triu(diagonal=1).bool(), -rl.inf)
        return scores.softmax(dim=-1).gather(1, scores.argmax(dim=1, keepdim=True)).cumsum(0)

    batch, compiled = rl.tensor(rng.normal(size=(3, 3, 4))), rl.compile(attend)
    wanted = rl.stack([attend(x) for x in batch])
    assert_allclose(rl.stack([compiled(x.clone()) for x in batch]), wanted)
    assert_allclose(rl.vmap(attend, in_dims=0)(batch), wanted)
    assert len(compiled.traces) == 1


def test_multinomial_without_replacement_takes_each_possible_class_once(device):
    weights = rl.tensor([[1.0, 0.0, 5.0, 2.0], [0.0, 1.0, 1.0, 9.0]])
    generator = rl.Generator().manual_seed(-1)
    draws = rl.multinomial(weights, 3, generator=generator)
    assert draws.sort(dim=1).values.tolist() == [[0, 2, 3], [1, 2, 3]]
    with pytest.raises(ValueError, match="needs 4 weights that are not zero"):
        weights.multinomial(4)
