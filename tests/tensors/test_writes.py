"""A write reaches what it would in NumPy or PyTorch, or raises."""

import operator
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight import nn

ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
    "matmul",
]


@pytest.mark.parametrize("name", ARITHMETIC)
def test_an_array_is_updated_in_place_by_a_tensor(name):
    table, other = np.arange(1, 9).reshape(2, 2, 2), np.array([[1, 2], [3, 1]])
    wanted, update = table.copy(), getattr(operator, f"__i{name}__")
    update(wanted[1], other)
    assert type(update(table[1], rl.tensor(other))) is np.ndarray
    assert_array_equal(table, wanted)


@pytest.mark.parametrize("name", [*ARITHMETIC, "truediv", "eq", "ne", "lt", "le", "gt", "ge"])
def test_an_array_or_a_scalar_on_the_left_gives_a_tensor(name):
    function, right = getattr(operator, f"__{name}__"), np.array([1, 2, 4], np.int32)
    for left in [np.array([4, 2, 1], np.int32), np.int32(2)][: 1 if name == "matmul" else 2]:
        found = function(left, rl.tensor(right))
        assert type(found) is rl.Tensor
        assert_array_equal(found, function(left, right))


def test_a_numpy_scalar_on_the_left_takes_the_dtype_of_the_tensor():
    x = rl.tensor([0.1])
    assert (np.float64(0.1) == x).item() and (np.float64(2) * x).dtype is rl.float32


def test_an_array_takes_no_tracked_value():
    array, weight = np.zeros(1), rl.ones(1, requires_grad=True)
    with pytest.raises(rl.GradientError):
        array += weight
    assert array == 0 and (array + weight).requires_grad


@pytest.mark.parametrize(
    "write",
    [
        lambda x: np.add(x, 1, out=x),
        lambda x: np.exp(np.ones((2, 2)), x),
        lambda x: np.add.at(x, 0, 1),
        lambda x: np.copyto(x, 1),
        lambda x: np.put(x, 0, 1),
        lambda x: np.putmask(x, np.ones((2, 2), bool), 1),
        lambda x: np.fill_diagonal(x, 1),
        lambda x: np.cumsum(np.ones((2, 2), np.float32), 0, out=x),
        lambda x: rl.exp(x, out=x),
        lambda x: x.sum(0, out=x[0]),
        lambda x: x.numpy().fill(1),
        lambda x: nn.init.ones_(x[0, 1]),
        lambda x: nn.init.normal_(x[0][1]),
        lambda x: nn.init.ones_(rl.linalg.diagonal(x)),
        lambda x: nn.functional.elu(x[0, 1], inplace=True),
        lambda x: operator.setitem(x[0, 1], ..., 1),
    ],
)
def test_a_write_that_cannot_reach_the_tensor_raises(write):
    x = rl.zeros((2, 2)).materialize()
    with pytest.raises((TypeError, ValueError), match="read-only|write|out"):
        write(x)
    assert not x.any()


@pytest.mark.parametrize(
    "view", [lambda x: x[0, 1, ...], lambda x: x.T[1], lambda x: x.reshape(-1)[::3]]
)
def test_initialising_a_view_fills_that_part_of_a_parameter(view):
    weight, wanted = nn.Parameter(rl.zeros((2, 2))), np.zeros((2, 2))
    nn.init.ones_(view(weight))
    view(wanted)[...] = 1
    assert weight.tolist() == wanted.tolist() and weight.is_leaf


def test_an_element_can_become_a_leaf_or_a_running_total():
    x = rl.ones(2)
    total, leaf = x[0], x[1].requires_grad_()
    total += 2
    nn.init.zeros_(leaf)
    assert (total.item(), leaf.item(), x.tolist()) == (3, 0, [1, 1])


def test_a_parameter_shares_writes_with_its_source_both_ways():
    source = rl.zeros((2, 2))
    row = nn.Parameter(source[1])
    source += 1
    (row * rl.tensor([1.0, 2.0])).sum().backward()
    rl.optim.SGD([row], lr=1.0).step()
    assert source.tolist() == [[1, 1], [0, -1]] and not source.requires_grad


def test_a_parameter_has_the_memory_of_its_source():
    source = rl.random.normal(size=64)
    assert np.shares_memory(nn.Parameter(source).numpy(), source.numpy())


def test_a_parameter_made_from_a_broadcast_can_be_written():
    weight = nn.Parameter(rl.broadcast_to(rl.zeros(1), (2,)))
    assert nn.init.ones_(weight).tolist() == [1, 1]


IN_PLACE = [
    "ReLU",
    "ReLU6",
    "LeakyReLU",
    "ELU",
    "SiLU",
    "Hardsigmoid",
    "Hardswish",
    "Mish",
    "Dropout",
    "Dropout2d",
]


@pytest.mark.parametrize("name", IN_PLACE)
def test_a_layer_in_place_overwrites_its_input_and_keeps_its_gradient(name):
    def run(inplace):
        rl.random.seed(0)
        leaf = rl.linspace(-7, 7, 16).reshape(2, 8, 1, 1).copy().requires_grad_()
        x = leaf * 1
        y = getattr(nn, name)(inplace=inplace)(x[1:])
        assert inplace or x.tolist() == leaf.tolist()
        seen = x[1:] if inplace else y
        seen.sum().backward()
        return y.tolist(), seen.tolist(), leaf.grad.tolist()

    assert run(True) == run(False)


def test_a_leaf_is_not_overwritten_in_place():
    with pytest.raises(rl.GradientError):
        nn.functional.relu(rl.ones(1, requires_grad=True), True)


def test_a_parameter_lets_go_of_a_source_that_nothing_else_holds():
    source = rl.random.normal(size=(64, 2)).materialize()
    memory = weakref.ref(source._node.data)
    weight = nn.Parameter(source[0])
    del source
    nn.init.ones_(weight)
    assert weight._cell.aliases is None and memory() is None


@pytest.mark.parametrize("part", [rl.real, rl.imag])
@pytest.mark.parametrize("number", [1.0, 1 + 2j])
def test_a_write_to_a_complex_part_is_refused_and_not_lost(part, number):
    with pytest.raises(ValueError, match="read-only"):
        part(rl.full((2,), number))[0] = 5
