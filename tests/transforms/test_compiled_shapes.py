"""A compiled function whose arguments change from call to call."""

import math
import operator

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn


def traces_for(function, lengths):
    before = len(function.traces)
    for n in lengths:
        assert function(rl.ones(n)).item() == 2 * n
    return len(function.traces) - before


def doubled_sum(x):
    return (2 * x).sum()


def test_a_shape_that_comes_again_is_replayed_however_many_came_before():
    function = rl.compile(doubled_sum)
    traces_for(function, range(2, 60))
    traces_for(function, [70, 71] * 2)
    assert traces_for(function, [70, 71] * 3) == 0


def test_more_shapes_than_fit_do_not_evict_each_other():
    function = rl.compile(doubled_sum, cache_size=10)
    for _ in range(3):
        traces_for(function, range(2, 32))
    assert traces_for(function, range(2, 32)) == 20


def test_a_full_cache_makes_room_for_a_new_favourite():
    function = rl.compile(doubled_sum, cache_size=10)
    for _ in range(3):
        traces_for(function, range(2, 32))
    traces_for(function, [70, 71] * 20)
    assert traces_for(function, [70, 71] * 3) == 0


def test_a_call_that_is_not_kept_still_checks_its_indices_before_it_writes():
    total, table = rl.zeros(()), rl.arange(4.0)

    @rl.compile
    def add(indices):
        total[...] = total + table[indices].sum()

    for n in range(2, 14):
        add(np.ones(n, np.int64))
    with pytest.raises(IndexError, match="index 4 is out of range for axis 0 of length 4"):
        add(np.full(20, 4))
    assert total.item() == sum(range(2, 14))


PICKS = {
    "argmax": lambda logits: logits.argmax(axis=-1, keepdims=True),
    "view of a sample": lambda logits: rl.random.categorical(logits=logits)[:, None],
    "part of the top": lambda logits: rl.topk(logits, 3)[1][:, :1],
    "from Python": lambda logits: rl.tensor([[logits.argmax().item()]]),
}


@pytest.mark.parametrize("first", PICKS)
def test_a_token_that_is_fed_back_does_not_trace_again(first):
    embedding, head = nn.Embedding(20, 8), nn.Linear(8, 20)
    plain = rl.no_grad()(lambda token: head(embedding(token))[:, -1])
    compiled, logits = rl.compile(plain), rl.random.normal(size=(1, 20))
    for name in (first, *PICKS):
        token = PICKS[name](logits)
        logits = compiled(token)
        np.testing.assert_allclose(logits.numpy(), plain(token).numpy(), rtol=1e-5, atol=1e-6)
    assert compiled.traces == ["first call"]
    with pytest.raises(IndexError, match="20 embeddings"):
        compiled(rl.tensor([[20]]))


def test_a_view_is_not_taken_for_a_copy_where_that_would_show():
    def written(x):
        x += 1

    shared = rl.zeros(4)

    def overlapping(x):
        shared[...] = shared + 1
        return x * 1

    for function, argument, expected in [(written, shared[:2], None), (overlapping, shared[:2], 3)]:
        compiled = rl.compile(function)
        compiled(rl.zeros(2))
        result = compiled(argument)
        assert result is None if expected is None else result.tolist() == [expected] * 2
    assert shared.tolist() == [3, 3, 2, 2]

    same = rl.compile(lambda x: x)
    same(rl.zeros(2))
    same(shared[2:])[...] = 7
    assert shared.tolist() == [3, 3, 7, 7]


def test_a_whole_tensor_is_not_taken_for_a_strided_view():
    flat, x = rl.compile(lambda x: x.reshape(-1)), rl.zeros((2, 2))
    flat(rl.zeros((2, 2)).T)
    flat(x)[...] = 1
    assert x.tolist() == [[1, 1], [1, 1]]


def test_how_the_first_indices_were_made_says_nothing_of_later_ones():
    table = rl.arange(256.0)
    look_up = rl.compile(lambda indices: table[indices])
    assert look_up(rl.tensor([7], dtype=rl.uint8).astype(rl.int64)).item() == 7
    with pytest.raises(IndexError, match="index 300"):
        look_up(rl.tensor([300]))


@pytest.mark.parametrize("function", [operator.pow, operator.truediv, operator.mod, rl.maximum])
def test_a_plan_for_one_number_is_right_for_the_next(function):
    compiled, x = rl.compile(lambda x, number: function(x, number)), rl.tensor([0.5, 3.0])
    for number in (2.5, math.nan, 7.0, -0.0, 0.0, math.inf, -3.5, 2.0, 2.5):
        np.testing.assert_array_equal(compiled(x, number).numpy(), function(x, number).numpy())


def test_calls_that_are_not_kept_share_the_plan_of_those_that_are(counting):
    total = rl.zeros(3).materialize()

    @rl.compile
    def add(x):
        total[...] = total + rl.tanh(x).max(axis=0)

    with counting() as work:
        for n in range(20, 40):
            add(np.ones((n, 3), np.float32))
    assert work.plans_made <= 2
    np.testing.assert_allclose(total.numpy(), 20 * np.tanh(1), rtol=1e-6)


def test_a_tensor_that_is_kept_only_at_some_shapes_stays_on_the_way_of_the_gradient():
    weight, kept = rl.ones(1, requires_grad=True), []

    @rl.compile
    def function(x):
        hidden = x * weight
        if len(x) == 30:
            kept.append(hidden)
        return (3 * hidden).sum()

    losses = [function(rl.ones(n)) for n in range(2, 31)]
    assert rl.autograd.grad(losses[-1], kept[0])[0].tolist() == [3] * 30
