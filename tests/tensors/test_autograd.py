"""`backward`, `.grad`, hooks, and how long a gradient history lives."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.ir.buffer import Buffer
from rushlight.ir.errors import GradientError
from rushlight.ir.node import Node, ancestors, is_pending
from rushlight.lazy.backlog import MAX_NODES


def leaf(values, dtype=None):
    return rl.tensor(values, dtype=dtype, requires_grad=True)


def descend(x, rate=0.1):
    with rl.no_grad():
        x -= rate * x.grad
    x.grad = None
    x.materialize()


def test_backward_takes_any_shape_and_adds_up(device):
    x = leaf([[1.0, 2.0], [3.0, 4.0]])
    y = x * x
    y.backward()
    assert x.grad.tolist() == [[2, 4], [6, 8]]
    y.backward(rl.tensor([[1.0, 0.0], [0.0, 10.0]]))
    assert x.grad.tolist() == [[4, 4], [6, 88]]


def test_gradients_accumulate_in_the_tensor_that_is_there(device):
    x = leaf([1.0, 2.0])
    (x * 3).backward()
    held, earlier = x.grad, x.grad * 1
    (x * 4).backward()
    assert x.grad is held
    assert (held.tolist(), earlier.tolist()) == ([7, 7], [3, 3])


def test_leaves_with_equal_gradients_do_not_share_them(device):
    a, b = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    (a + b).backward()
    a.grad.materialize()
    a.grad[0] = 9
    assert (a.grad.tolist(), b.grad.tolist()) == ([9, 1], [1, 1])


@pytest.mark.parametrize("read_first", [False, True])
def test_writing_into_an_intermediate_spoils_no_saved_value(device, read_first):
    x = leaf([0.0, 1.0, 2.0])
    y = rl.exp(x)
    z = y * y
    if read_first:
        rl.materialize(y, z)
    y[1] = 100.0
    y *= 2
    y.materialize()
    (z + y).backward()
    e = np.exp([0.0, 1.0, 2.0])
    assert_allclose(x.grad.numpy(), 2 * e * e + 2 * e * [1, 0, 1], rtol=1e-6)


def test_overwriting_plain_data_spoils_no_saved_value(device):
    w, data = leaf([1.0, 1.0]), rl.tensor([2.0, 3.0])
    y = (w * data).sum().materialize()
    data += 10
    data.materialize()
    y.backward()
    assert w.grad.tolist() == [2, 3]


def test_a_write_through_a_view_joins_the_history_of_its_base(device):
    x = leaf([2.0, 3.0])
    table = rl.zeros((2, 2))
    table[1][:] = x * x
    (table * rl.tensor([[1.0, 1.0], [10.0, 100.0]])).backward()
    assert x.grad.tolist() == [40, 600]


@pytest.mark.parametrize("risky", [rl.sqrt, rl.log, lambda x: 1 / (x + 9), lambda x: x**0.3])
def test_an_unselected_branch_sends_back_no_nan(device, risky):
    x = leaf([-9.0, 4.0])
    rl.where(x > 0, risky(x) * 2, 3 * x).backward()
    assert x.grad[0].item() == 3
    assert np.isfinite(x.grad[1].item())


def test_a_step_releases_the_history_downstream_and_the_error_names_the_write(device):
    w = leaf([1.0, 2.0])
    loss = (w * w).sum()
    loss.backward()
    descend(w)
    assert loss.item() == 5
    line = descend.__code__.co_firstlineno + 2
    with pytest.raises(GradientError, match=rf"released by the write at .*test_autograd.py:{line}"):
        loss.backward()
    assert w.grad is None


def test_a_step_releases_no_other_history(device):
    g, d = leaf([3.0]), leaf([2.0])
    fake = g * g
    (d * fake).backward()
    descend(d)
    g.grad = None
    (d * fake).backward()
    assert_allclose(g.grad.numpy(), [1.1 * 6], rtol=1e-6)


def test_a_write_through_a_detached_alias_also_releases(device):
    w = leaf([1.0, 2.0])
    loss = (w * w).sum()
    w.detach()[0] = 5.0
    assert w.tolist() == [5, 2] and w.requires_grad
    with pytest.raises(GradientError, match="released"):
        loss.backward()


def test_a_leaf_refuses_a_tracked_value():
    w = leaf([1.0])
    with pytest.raises(GradientError, match="no_grad"):
        w += w
    assert w.tolist() == [1]


def test_a_kept_loss_keeps_no_weights_alive(device, rng):
    w = leaf(rng.standard_normal((8, 8)), rl.float32)
    loss = rl.tanh(w @ w).sum()
    old = weakref.ref(w._node)
    loss.backward()
    descend(w)
    assert old() is None
    assert loss.is_materialized


def count(kind):
    gc.collect()
    return sum(isinstance(x, kind) for x in gc.get_objects())


def test_memory_stays_flat_while_losses_are_kept(device, rng):
    w = leaf(rng.standard_normal((128, 128)) / 20, rl.float32)
    x, losses = rl.tensor(rng.standard_normal((16, 128)), dtype=rl.float32), []

    def train(steps):
        for _ in range(steps):
            losses.append((rl.tanh(x @ w) ** 2).mean())
            losses[-1].backward()
            descend(w)

    train(5)
    nodes, buffers = count(Node), count(Buffer)
    tracemalloc.start()
    train(40)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert count(Node) - nodes <= 2 * 40
    assert count(Buffer) - buffers <= 40
    assert grown < 10 * w.size * 4
    assert losses[-1].item() < losses[0].item()


def test_unread_accumulated_gradients_keep_little_work_pending():
    w = rl.tensor([1.0, 2.0], requires_grad=True, device="reference")
    for _ in range(2000):
        (w * 2).backward()
    assert len(ancestors([w.grad._node], is_pending)) <= MAX_NODES
    assert w.grad.tolist() == [4000, 4000]


def test_the_flag_belongs_to_the_handle(device):
    x = rl.tensor([1.0, 2.0, 3.0])
    part = x[1:].requires_grad_()
    (part * part).backward()
    assert not x.requires_grad
    assert part.grad.tolist() == [4, 6]
    x[1] = 7.0
    assert part.tolist() == [7, 3]


def test_a_frozen_leaf_gets_no_gradient(device):
    a, b = leaf([2.0]), leaf([3.0])
    a.requires_grad_(False)
    (a * b).backward()
    assert a.grad is None and b.grad.tolist() == [2]


def test_no_grad_holds_in_a_generator_and_not_between_its_items():
    @rl.no_grad()
    def modes():
        try:
            sent = yield rl.is_grad_enabled()
            yield sent
        finally:
            closed.append(rl.is_grad_enabled())

    closed, items = [], modes()
    assert (next(items), rl.is_grad_enabled(), items.send(5)) == (False, True, 5)
    items.close()
    assert closed == [False] and list(modes()) == [False, None] and rl.is_grad_enabled()


def test_set_grad_enabled_is_a_statement_a_context_and_a_decorator():
    with rl.enable_grad():
        rl.set_grad_enabled(False)
        assert not rl.is_grad_enabled()
    with rl.set_grad_enabled(False):
        assert not rl.is_grad_enabled()
    decorated = rl.set_grad_enabled(False)(rl.is_grad_enabled)
    assert (rl.is_grad_enabled(), decorated(), rl.is_grad_enabled()) == (True, False, True)


def test_what_is_no_tensor_or_hook_is_named():
    x = rl.ones(1).requires_grad_()
    with pytest.raises(TypeError, match="tensors or lists of them, and got a str"):
        rl.autograd.grad(x * 2, {"x": x})
    with pytest.raises(TypeError, match="must be a function, not int"):
        x.register_hook(3)


def test_no_grad_nests_decorates_and_is_per_thread():
    x, seen = leaf([1.0]), []

    @rl.enable_grad()
    def tracked():
        return x * 2

    with rl.no_grad():
        assert not (x * 2).requires_grad and tracked().requires_grad
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
    assert seen == [True] and rl.is_grad_enabled()


def test_autograd_grad_goes_to_any_order_and_leaves_dot_grad_alone(device):
    x = leaf(2.0)
    y, found = x**4, []
    for _ in range(4):
        (y,) = rl.autograd.grad(y, x, create_graph=True)
        found.append(y.item())
    assert found == [32, 48, 48, 24]
    assert x.grad is None


def test_autograd_grad_takes_intermediates_and_reports_unused_inputs(device):
    x, unused = leaf([1.0, 2.0]), leaf([0.0])
    h = x * 3
    y = (h * h).sum()
    for_h, for_x, nothing = rl.autograd.grad(y, [h, x, unused], allow_unused=True)
    assert (for_h.tolist(), for_x.tolist(), nothing) == ([6, 12], [18, 36], None)
    assert not for_x.requires_grad
    with pytest.raises(GradientError, match="do not depend on input 1"):
        rl.autograd.grad(y, [x, unused])


def test_hooks_see_and_replace_gradients_until_removed(device):
    x, seen = leaf([1.0, 2.0]), []
    h = x * 2
    handle = h.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: seen.append(g.tolist()))
    (h * 3).backward()
    handle.remove()
    (h * 3).backward()
    descend(x)
    (x * 5).backward()
    assert seen == [[60, 60], [6, 6], [5, 5]]


def test_retain_grad_fills_an_intermediate_once(device):
    x = leaf([1.0, 2.0])
    h = x * 2
    h.retain_grad()
    h.retain_grad()
    (h * h).backward()
    assert h.grad.tolist() == [4, 8]


def test_after_backward_runs_once_when_every_grad_is_there():
    a, b, seen = leaf([1.0]), leaf([2.0]), []

    def report():
        seen.append((a.grad.item(), b.grad.item()))

    for x in (a, b):
        x.register_hook(lambda _: rl.autograd.after_backward(report))
    (a * b).backward()
    rl.autograd.grad(a * b, [a, b])
    assert seen == [(2, 1)]


def test_bad_requests_raise_and_change_nothing():
    x = leaf([1.0, 2.0])
    with pytest.raises(GradientError, match="requires_grad=True"):
        rl.ones(2).backward()
    with pytest.raises(ValueError, match=r"gradient \(3,\), tensor \(2,\)"):
        (x * 2).backward(rl.ones(3))
    with pytest.raises(TypeError, match="dtype"):
        x.grad = rl.ones(2, dtype=rl.float64)
    assert x.grad is None
