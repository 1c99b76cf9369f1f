"""Freezing, hooks and retained gradients mean what they mean in PyTorch."""

import pytest
import torch

import rushlight as rl


def frozen_and_thawed_between_uses(xp, w):
    total = 0
    for turn in range(3):
        total = total + (w * w * turn).sum()
        total = total + (w.requires_grad_(False) * 7).sum()
        w.requires_grad_(True)
    w.register_hook(lambda grad: grad * grad)
    total.backward(retain_graph=True)
    return xp.autograd.grad(total, w)


def frozen_until_after_backward(xp, w):
    total = w.sum() + xp.ones(3, requires_grad=True).sum()
    w.requires_grad_(False)
    total.backward()
    return []


def hooks_before_and_after_a_write(xp, w):
    y = w * 2
    y.retain_grad()
    y.register_hook(lambda grad: grad * 5)
    y *= 3
    y.register_hook(lambda grad: grad + 1)
    y.sum().backward()
    return [y.grad]


def hooks_on_whole_views(xp, w):
    y, total = w * 2, 0
    for view in (y[...], y[:], y.view(3), y[None][0], xp.broadcast_to(y, (3,)), w.view(3)):
        view.register_hook(lambda grad: grad * 5)
        total = total + view.sum()
    (total + y.sum() + w.sum()).backward()
    return []


def retained_by_a_view_and_its_base(xp, w):
    y = w * 2
    whole, part = y.view(3), y[1:]
    for x in (y, whole, part, part):
        x.retain_grad()
    part.register_hook(lambda grad: grad * 5)
    ((whole * 3 + y).sum() + part.sum()).backward()
    return [y.grad, whole.grad, part.grad]


def retained_by_a_view_that_is_then_written(xp, w):
    y = w * 2
    part = y[:2]
    part.retain_grad()
    part *= 3
    (y.sum() + part.sum()).backward()
    return [y, part.grad]


def retained_by_a_view_whose_base_is_then_written(xp, w):
    y = w * 2
    part = y[:2]
    part.retain_grad()
    y *= 3
    part.sum().backward()
    return [part]


@pytest.mark.parametrize(
    "program",
    [
        frozen_and_thawed_between_uses,
        frozen_until_after_backward,
        hooks_before_and_after_a_write,
        hooks_on_whole_views,
        retained_by_a_view_and_its_base,
        retained_by_a_view_that_is_then_written,
        retained_by_a_view_whose_base_is_then_written,
    ],
)
def test_gradients_are_those_of_pytorch(program):
    def results(xp):
        w = xp.tensor([1.0, 2.0, 3.0], requires_grad=True)
        return [None if x is None else x.tolist() for x in (*program(xp, w), w.grad)]

    assert results(rl) == results(torch)
