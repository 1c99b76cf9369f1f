"""What a compiled function returns shares writes as the plain function's result does."""

from operator import iadd

import pytest

import rushlight as rl

RESULTS = {
    "the argument": lambda x, captured: [x],
    "a view of it": lambda x, captured: [x[1:]],
    "a copy of it": lambda x, captured: [x.copy()],
    "it detached": lambda x, captured: [x.detach()],
    "a captured tensor": lambda x, captured: [captured],
    "a detached part of one": lambda x, captured: [captured.detach()[1:]],
    "one that it wrote": lambda x, captured: [iadd(captured[1:], 1)],
    "a result twice": lambda x, captured: [y := x * 2, y],
    "equal results": lambda x, captured: [x * 2, x * 2],
    "a result and its copy": lambda x, captured: [y := x * 2, y.copy()],
    "a result and it detached": lambda x, captured: [y := x * 2, y.detach()],
    "overlapping views": lambda x, captured: [(y := x * 2)[1:], y[:2]],
}
ARGUMENTS = {
    "whole": lambda base: base,
    "a view": lambda base: base[1:],
    "detached": lambda base: base.detach(),
}


@pytest.mark.parametrize("tracked", [False, True], ids=["plain", "tracked"])
@pytest.mark.parametrize("argument", ARGUMENTS)
@pytest.mark.parametrize("result", RESULTS)
def test_writes_reach_the_same_tensors(result, argument, tracked):
    def observed(transform):
        captured, function = rl.tensor([5.0, 6, 7], device="reference"), RESULTS[result]
        call, seen = transform(lambda x: function(x, captured)), []
        for turn in range(3):
            base = rl.tensor([turn, 2.0, 3, 4], device="reference", requires_grad=tracked)
            results = call(ARGUMENTS[argument](base))
            for target in (results[0], base, captured):
                with rl.no_grad():
                    target[...] += 10
                seen.append([(x.tolist(), x.requires_grad) for x in (*results, base, captured)])
        assert len(getattr(call, "traces", "1")) == 1
        return seen

    assert observed(rl.compile) == observed(lambda function: function)


def test_arguments_that_were_aliases_in_the_trace_need_not_be_in_the_next_call():
    both = rl.compile(lambda x, y: (x.detach(), y.detach()))
    x = rl.zeros(2)
    both(x, x.detach())
    assert [y.tolist() for y in both(rl.zeros(2), rl.ones(2))] == [[0, 0], [1, 1]]


def test_the_loss_of_a_compiled_backward_keeps_no_activations_and_can_be_differentiated_again():
    w = rl.ones((4, 4), requires_grad=True)

    @rl.compile
    def accumulate(x):
        loss = (rl.exp(x @ w) @ w).sum()
        loss.backward()
        return loss

    x = rl.zeros((64, 4)).materialize()
    *_, loss = [accumulate(x) for _ in range(3)]
    assert sum(item.layout.nbytes for item in loss._node.inputs[0].data) < 64 * 4 * 4
    loss.backward()
    assert w.grad.tolist() == [[4 * 64] * 4] * 4
