"""A compiled function acts on its arguments and its surroundings as the plain one does."""

import gc
import pickle
import warnings
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn
from rushlight.ir.errors import GradientError, TraceError
from rushlight.transforms import RetraceWarning


def test_state_that_the_function_does_not_name_may_change():
    class Trainer:
        def __init__(self):
            self.w, self.scale, self.step, self.log = rl.ones(1).requires_grad_(), 1000.0, 0, []
            self.optimizer = rl.optim.SGD([self.w], lr=0.001)

        @rl.compile
        def update(self):
            self.optimizer.zero_grad()
            (self.w * self.scale).backward()
            self.optimizer.step()

    trainer = Trainer()
    for _ in range(3):
        trainer.update()
        trainer.step += 1
        trainer.scale = float("1000")
        trainer.log.append(round(trainer.w.item(), 4))
    assert trainer.log == [0, -1, -2] and trainer.update.traces == ["first call"]


def test_a_call_that_changes_python_state_is_right_and_warns_when_it_goes_on(device):
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.h, self.seen = rl.zeros(1), []

        def forward(self, x):
            self.h = self.h + x
            self.seen.append(self.h * 10)
            return self.h

    running = rl.compile(Running())
    with pytest.warns(RetraceWarning, match=r"changes Running\.h"):
        found = [running(rl.ones(1)).item() for _ in range(16)]
    assert found == list(range(1, 17))
    assert [x.item() for x in running.seen] == list(range(10, 170, 10))


def test_state_that_is_made_on_first_use_settles(device):
    state = {}

    @rl.compile
    def total(x):
        if not state:
            state["sum"] = x * 100
        state["sum"][...] += x
        return state["sum"] * 1

    assert [total(rl.tensor([x])).item() for x in (1.0, 2.0, 3.0, 4.0)] == [101, 103, 106, 110]
    assert len(total.traces) == 2


def test_a_failed_trace_restores_python_state():
    log, held = [], SimpleNamespace(count=0, w=rl.ones(2))

    @rl.compile
    def f():
        log.append(1)
        held.count += 1
        held.extra = held.w.detach()
        held.extra[0] = 5.0
        held.w.requires_grad_()
        return held.w[held.w > 0]

    with pytest.raises(TraceError, match="data-dependent shape"):
        f()
    assert (log, held.count, hasattr(held, "extra")) == ([], 0, False)
    assert held.w.tolist() == [1, 1] and not held.w.requires_grad


def test_the_report_says_why_it_traced_again():
    f = rl.compile(lambda x, k=1: x * k)
    f(rl.ones(2), 1), f(rl.ones(3), 1), f(rl.ones(3), 1.0), f(rl.ones(2), 1), f(rl.ones(2), k=1)
    with rl.no_grad():
        f(rl.ones(2), k=1)
    assert f.traces == [
        "first call",
        "argument 0 changed from float32[2] on cpu to float32[3] on cpu",
        "argument 1 changed from 1 to 1.0",
        "the arguments are nested or named differently",
        "gradients were disabled",
    ]


def test_the_cache_keeps_the_most_recent_traces_and_frees_the_rest():
    f = rl.compile(lambda x, layer: layer(x), cache_size=2)
    layers = [nn.Identity() for _ in range(3)]
    for layer in (layers[0], layers[1], layers[0], layers[2], layers[0]):
        f(rl.ones(1), layer)
    assert len(f.traces) == 3
    evicted = weakref.ref(layers.pop(1))
    gc.collect()
    assert evicted() is None


def test_arguments_and_results_may_be_nested(device):
    @dataclass
    class Batch:
        x: object
        name: str

    f = rl.compile(lambda b, *, rest: {"y": Batch(b.x + rest[0], b.name), "n": (len(rest), None)})
    for value in (1.0, 2.0):
        found = f(Batch(rl.tensor(value), "a"), rest=[np.array(value, np.float32)])
        assert (found["y"].x.item(), found["y"].name, found["n"]) == (2 * value, "a", (1, None))
    assert len(f.traces) == 1


def test_an_argument_that_is_also_closed_over_is_told_apart(device):
    w = rl.tensor([1.0])
    f = rl.compile(lambda x, y: x * 100 + y * 10 + w)
    two, three = rl.tensor([2.0]), rl.tensor([3.0])
    found = [f(w, w), f(two, two), f(two, three), f(three, w), f(w[:], two)]
    assert [y.item() for y in found] == [111, 221, 231, 311, 121]


def test_writes_reach_arguments_and_their_views_and_aliases(device):
    @rl.compile
    def bump(x, y):
        x += 1
        return y * 1

    a, b = rl.zeros(2), rl.zeros(2)
    assert bump(a, b).tolist() == [0, 0]
    assert bump(b, a).tolist() == [1, 1]
    assert len(bump.traces) == 1
    assert bump(a, a).tolist() == [2, 2]
    assert bump(a, a.detach()).tolist() == [3, 3]
    assert bump(a.detach(), b).tolist() == [1, 1] and a.tolist() == [4, 4]
    assert bump(a[:1], a[1:]).tolist() == [4]
    assert bump(a[1:], a[:1]).tolist() == [5]
    assert bump(a, b[::-1]).tolist() == [1, 1]
    assert bump(a, a[::-1]).tolist() == [7, 7]


def test_views_of_one_data_set_share_a_trace(device):
    data, total = rl.arange(10.0), rl.zeros(2)

    @rl.compile
    def add(x):
        total[...] += x[::-1]

    for start in range(0, 10, 2):
        add(data[start : start + 2])
    assert total.tolist() == [25, 20] and len(add.traces) == 1


def test_a_view_that_is_closed_over_follows_its_base(device):
    w = rl.tensor([1.0, 2.0], requires_grad=True)
    last = w[1:]
    f = rl.compile(lambda: last * last)
    for expected in (4, 9):
        w.grad, y = None, f()
        y.backward()
        assert y.item() == expected and w.grad.tolist() == [0, 2 * expected**0.5]
        with rl.no_grad():
            w += 1
    assert len(f.traces) == 1


def test_results_may_trade_buffers(device):
    a, b = rl.tensor([1.0, 2.0]), rl.tensor([3.0, 4.0])

    @rl.compile
    def swap():
        old = a.copy()
        a[...], b[...] = b, old
        return old

    results = [swap() for _ in range(3)]
    assert [y.tolist() for y in results] == [[1, 2], [3, 4], [1, 2]]
    assert (a.tolist(), b.tolist()) == ([3, 4], [1, 2])


def test_changing_a_container_argument_is_kept_or_refused():
    @rl.compile
    def advance(state):
        state["h"] = state["h"] + 1

    state = {"h": rl.zeros(2)}
    advance(state), advance(state)
    assert state["h"].tolist() == [2, 2]
    with pytest.raises(TraceError, match="changes a list or dict"):
        advance({"h": state["h"][:1]})


def test_a_flag_that_is_set_inside_is_set_by_each_replay(device):
    @rl.compile
    def slope(x):
        x.requires_grad_()
        (x**3).backward()

    for value in (1.0, 2.0):
        slope(x := rl.tensor(value))
        assert x.requires_grad and x.grad.item() == 3 * value**2
    assert len(slope.traces) == 1


def test_gradient_hooks_are_honoured(device):
    w, seen = rl.ones(1).requires_grad_(), []
    f = rl.compile(lambda: (w * 2).backward())
    f()
    handle = w.register_hook(lambda g: g * 10)
    f(), f()
    handle.remove()
    w.register_hook(seen.append)
    f(), f()
    assert w.grad.item() == 2 + 20 + 20 + 2 + 2 and [g.item() for g in seen] == [2, 2]


@pytest.mark.parametrize("is_used", [True, False])
def test_every_replay_checks_its_indices(device, is_used):
    table = rl.arange(3.0)
    f = rl.compile(lambda i: table[i] if is_used else (table[i], i * 1)[1])
    # The first indices are in range by construction, so their trace has no check.
    assert f(rl.argsort(rl.tensor([3.0, 1.0, 2.0]))).tolist() == [1, 2, 0]
    for _ in range(2):
        with pytest.raises(IndexError, match="index 3"):
            f(rl.tensor([0, 3, 1]))
        assert f(rl.tensor([2, 0, 1])).tolist() == [2, 0, 1]


def test_decoding_into_a_cache_at_a_tensor_position_is_one_trace(device):
    cache, position = rl.zeros((3, 2)), rl.tensor(0)

    @rl.compile
    def append(row):
        cache[position] = row
        position[...] += 1
        return cache.sum()

    assert [append(rl.full(2, x)).item() for x in (1.0, 2.0, 3.0)] == [2, 6, 12]
    with pytest.raises(IndexError):
        append(rl.ones(2))
    assert position.item() == 3 and cache[:, 0].tolist() == [1, 2, 3] and len(append.traces) == 1


def test_a_function_that_only_computes_fuses_with_its_surroundings():
    x = rl.tensor([1.0, 2.0])
    y = rl.compile(lambda x: x * 2 + 1)(x - 1) / 2
    assert len(rl.explain(y).kernels) == 1 and y.tolist() == [0.5, 1.5]


def test_a_function_across_devices_is_right():
    f = rl.compile(lambda x: (x * 2).to("reference") + 1)
    with warnings.catch_warnings(action="error"):
        assert [f(rl.tensor(x)).item() for x in (1.0, 2.0)] == [3, 5]


def test_misuse_says_what_is_wrong():
    with pytest.raises(TypeError, match="a function or a module, not Tensor"):
        rl.compile(rl.ones(2))
    with pytest.raises(ValueError, match="cache_size"):
        rl.compile(rl.exp, cache_size=0)


def test_a_write_to_a_numpy_argument_is_refused_and_strings_pass():
    def clear(x):
        x[0] = 0

    with pytest.raises(TraceError, match="clear writes to a NumPy argument"):
        rl.compile(clear)(np.ones(2))
    assert (
        rl.compile(lambda x, names: x * len(names))(rl.ones(()), np.array(["a", "b"])).item() == 2
    )


def test_a_tensor_that_is_made_inside_starts_afresh_at_each_call(device):
    @rl.compile
    def f(x):
        total = rl.tensor([1.0])
        total += x
        return total

    assert [f(rl.tensor(x)).item() for x in (1.0, 2.0, 3.0)] == [2, 3, 4]


def test_a_new_leaf_that_is_returned_collects_its_gradients(device):
    @rl.compile
    def f(x):
        leaf = (x * 2).detach().requires_grad_()
        (leaf * 100).backward()
        return leaf, leaf * leaf

    for x in (1.0, 2.0):
        leaf, square = f(rl.tensor(x))
        square.backward()
        assert leaf.grad.item() == 100 + 4 * x


@pytest.mark.parametrize("wrapper", [rl.compile, rl.checkpoint])
def test_part_of_a_results_gradient_is_never_given_for_the_whole(wrapper):
    x = rl.tensor(3.0, requires_grad=True)
    features, square = wrapper(lambda x: (h := x * 2, h * h))(x)
    for ask in (features.retain_grad, lambda: rl.autograd.grad(square + features, features)):
        with pytest.raises(GradientError, match="leads to its other results"):
            ask()
    assert [g.item() for g in rl.autograd.grad(square + features, (square, x))] == [1, 26]


def test_an_interrupted_trace_leaves_no_trace():
    w, log = rl.ones(1).requires_grad_(), []
    optimizer = rl.optim.Adam([w])

    @rl.compile
    def step():
        w.sum().backward()
        log.append(optimizer.step())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        step()
    assert (w.item(), w.grad, log, optimizer.state_dict()["state"]) == (1, None, [], {})


@rl.compile
def doubled(x):
    return x * 2


def test_a_decorated_function_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
