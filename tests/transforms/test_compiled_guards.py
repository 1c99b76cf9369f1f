"""A compiled function never gives a stale answer because Python state has changed."""

import logging
import os
import random
import sys
import threading
import time
import weakref
from array import array
from collections import ChainMap, OrderedDict, UserDict
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial, update_wrapper
from io import StringIO
from itertools import count
from pathlib import Path
from types import MappingProxyType, ModuleType, SimpleNamespace

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn

SCALE = 2.0


def scaled(x):
    return x * SCALE


class Settings:
    scale = 2.0

    def __init__(self):
        self.inner = SimpleNamespace(scale=2.0)

    @property
    def derived(self):
        return self.inner.scale

    def apply(self, x):
        return scaled(x)


class Slotted:
    __slots__ = ("scale",)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 2.0

    def forward(self, x):
        return x * self.scale


# Each gives a function that doubles, and a change after which it triples.
CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def closure(patch):
    scale = 2.0

    def change():
        nonlocal scale
        scale = 3.0

    return lambda x: x * scale, change


@case
def global_in_a_helper(patch):
    return lambda x: scaled(x), lambda: patch.setitem(globals(), "SCALE", 3.0)


@case
def global_in_a_method_of_an_object_passed_on(patch):
    settings = Settings()
    return (
        lambda x: (lambda s: s.apply(x))(settings),
        lambda: patch.setitem(globals(), "SCALE", 3.0),
    )


@case
def class_attribute(patch):
    settings = Settings()
    return lambda x: x * settings.scale, lambda: patch.setattr(Settings, "scale", 3.0)


@case
def shadowed_class_attribute(patch):
    settings = Settings()
    return lambda x: x * settings.scale, lambda: setattr(settings, "scale", 3.0)


@case
def behind_a_property(patch):
    settings = Settings()
    return lambda x: x * settings.derived, lambda: setattr(settings.inner, "scale", 3.0)


@case
def slot(patch):
    held = Slotted()
    held.scale = 2.0
    return lambda x: x * held.scale, lambda: setattr(held, "scale", 3.0)


@case
def nested_container(patch):
    table = {"scales": [1.0, 2.0]}
    return lambda x: x * table["scales"][-1], lambda: table["scales"].append(3.0)


@case
def numpy_array(patch):
    scale = np.array(2.0, np.float32)
    return lambda x: x * scale, lambda: scale.fill(3)


@case
def rebound_tensor(patch):
    held = SimpleNamespace(scale=rl.tensor(2.0))
    return lambda x: x * held.scale, lambda: setattr(held, "scale", rl.tensor(3.0))


@case
def module_attribute(patch):
    model = nn.Sequential(Layer())
    return model, lambda: setattr(model[0], "scale", 3.0)


@case
def forward_hook(patch):
    layer = Layer()
    return layer, lambda: layer.register_forward_hook(lambda _, args, y: y * 1.5)


@case
def inside_other_transforms(patch):
    layer = Layer()
    f = partial(
        rl.grad(lambda x, by: by(x * x / 2)), by=rl.no_grad()(rl.enable_grad()(layer.forward))
    )
    return f, lambda: setattr(layer, "scale", 3.0)


@case
def learning_rate_read_by_the_user(patch):
    optimizer = rl.optim.SGD([rl.ones(1).requires_grad_()], lr=2.0)

    def f(x):
        optimizer.step()
        return x * optimizer.param_groups[0]["lr"]

    return f, lambda: optimizer.param_groups[0].update(lr=3.0)


@case
def learning_rate_read_by_a_helper(patch):
    optimizer = rl.optim.SGD([rl.ones(1).requires_grad_()], lr=2.0)

    def f(x):
        optimizer.step()
        return x * (lambda given: given.param_groups[0]["lr"])(optimizer)

    return f, lambda: optimizer.param_groups[0].update(lr=3.0)


@case
def imported_inside(patch):
    patch.setitem(sys.modules, "settings", settings := ModuleType("settings"))
    settings.scale = 2.0

    def f(x):
        from settings import scale

        return x * scale

    return f, lambda: setattr(settings, "scale", 3.0)


@case
def global_by_its_name(patch):
    return lambda x: x * globals()["SCALE"], lambda: patch.setitem(globals(), "SCALE", 3.0)


@case
def class_attribute_by_its_name(patch):
    settings, name = Settings(), "scale"
    return lambda x: x * getattr(settings, name), lambda: patch.setattr(Settings, "scale", 3.0)


@case
def through_the_class_of_an_object(patch):
    settings = Settings()
    return lambda x: x * settings.__class__.scale, lambda: patch.setattr(Settings, "scale", 3.0)


@case
def replaced_method(patch):
    return Layer(), lambda: patch.setattr(Layer, "forward", lambda self, x: x * 3)


@case
def hidden_method(patch):
    settings = Settings()
    return lambda x: settings.apply(x), lambda: setattr(settings, "apply", lambda x: x * 3)


@case
def reloaded_code(patch):
    return lambda x: scaled(x), lambda: patch.setattr(
        scaled, "__code__", (lambda x: x * 3).__code__
    )


@case
def order_of_a_dict(patch):
    table = OrderedDict(a=2.0, b=3.0)
    return lambda x: x * next(iter(table.values())), lambda: table.move_to_end("a")


@case
def key_of_a_dict(patch):
    table = {(layer := Layer()): None}
    return lambda x: x * sum(key.scale for key in table), lambda: setattr(layer, "scale", 3.0)


@case
def environment(patch):
    patch.setenv("SCALE", "2")
    return lambda x: x * float(os.environ["SCALE"]), lambda: patch.setenv("SCALE", "3")


@case
def context_variable(patch):
    (scale := ContextVar("scale")).set(2.0)
    return lambda x: x * scale.get(), lambda: scale.set(3.0)


@case
def weak_reference(patch):
    weak = weakref.ref(layer := Layer())
    return lambda x: x * weak().scale, lambda: setattr(layer, "scale", 3.0)


@case
def read_only_view_of_a_dict(patch):
    view = MappingProxyType(table := {0: 2.0})
    return lambda x: x * view[0], lambda: table.update({0: 3.0})


@case
def gradient_hook(patch):
    w, settings = rl.tensor(1.0, requires_grad=True), Settings()
    w.register_hook(lambda g: g * settings.scale)

    def f(x):
        w.grad = None
        (w * x).backward()
        return w.grad

    return f, lambda: setattr(settings, "scale", 3.0)


@case
def compiled_inside(patch):
    inner = rl.compile(nn.Sequential(Layer()))
    return lambda x: inner(x), lambda: setattr(inner[0], "scale", 3.0)


def require_noticed(function, change):
    f, x = rl.compile(function), rl.tensor(1.0)
    assert [f(x).item(), f(x).item(), len(f.traces)] == [2, 2, 1]
    change()
    assert [f(x).item(), f(x).item(), len(f.traces)] == [3, 3, 2]


@pytest.mark.parametrize("case", CASES)
def test_a_change_of_state_is_noticed(case, monkeypatch):
    require_noticed(*case(monkeypatch))


@pytest.mark.parametrize(
    "make",
    [UserDict, ChainMap, lambda x: array("d", x.values()), lambda x: np.array([x[0]], object)],
)
def test_a_change_in_any_container_is_noticed(make):
    table = make({0: 2.0})
    require_noticed(lambda x: x * table[0], lambda: table.__setitem__(0, 3.0))


class Wrapper:
    def __init__(self):
        update_wrapper(self, scaled)


@pytest.mark.parametrize(
    "make",
    [
        *(Wrapper, type("Scales", (list,), {}), lambda: lambda: 0, lambda: ModuleType("settings")),
        *(lambda: nn.Parameter(rl.ones(1)), lambda: logging.makeLogRecord({}), threading.local),
    ],
)
@pytest.mark.parametrize("is_passed_on", [False, True])
def test_a_change_to_an_attribute_of_anything_is_noticed(make, is_passed_on):
    (held := make()).scale = 2.0
    f = partial(lambda x, of: x * of.scale, of=held) if is_passed_on else lambda x: x * held.scale
    require_noticed(f, lambda: setattr(held, "scale", 3.0))


def test_the_methods_and_attributes_of_arguments_are_followed(monkeypatch):
    @dataclass
    class Batch:
        x: object

        def normalised(self):
            return scaled(self.x)

    f = rl.compile(lambda batch, weight: batch.normalised() * weight.factor)
    first, second = nn.Parameter(rl.ones(1)), nn.Parameter(rl.ones(1))
    first.factor, second.factor = 1, 10
    assert [f(Batch(rl.tensor(1.0)), weight).item() for weight in (first, second)] == [2, 20]
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert f(Batch(rl.tensor(1.0)), first).item() == 3


def test_a_tensor_that_a_cache_takes_in_is_no_constant(device):
    scale = lru_cache(lambda: rl.tensor(2.0))
    f, x = rl.compile(lambda x: x * scale()), rl.tensor(1.0)
    assert [f(x).item(), f(x).item()] == [2, 2]
    scale()[...] = 3.0
    assert f(x).item() == 3 and len(f.traces) == 2


NUMPY, PYTHON, COUNT = np.random.default_rng(0), random.Random(0), count()


def in_a_thread():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(rl.random.uniform).result()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (lambda: random.random(), "draws from random.random"),
        (lambda: np.random.rand(), "draws from np.random.rand"),
        (lambda: NUMPY.normal(), "draws from NUMPY"),
        (lambda: PYTHON.gauss(), "draws from PYTHON"),
        (lambda: np.random.default_rng().normal(), "uses np.random.default_rng"),
        (lambda: time.perf_counter() % 1, "uses time.perf_counter"),
        (lambda: datetime.now().microsecond, "uses datetime"),
        (lambda: next(COUNT), "uses COUNT"),
        (in_a_thread, "uses ThreadPoolExecutor"),
    ],
)
def test_what_is_new_at_each_call_is_not_frozen(source, reason):
    f, x = rl.compile(lambda x: x * source()), rl.tensor(1.0)
    assert len({f(x).item() for _ in range(3)}) > 1 and reason in f.traces[-1]


def test_a_write_by_another_thread_during_a_trace_is_not_frozen():
    scale, tracing, written = rl.tensor(1.0), threading.Lock(), threading.Lock()

    def write():
        with tracing:
            scale[...] = 2.0
            written.release()

    def f(x):
        if tracing.locked():
            tracing.release()
            written.acquire()
        return x * scale

    tracing.acquire(), written.acquire()
    (thread := threading.Thread(target=write)).start()
    f = rl.compile(f)
    assert f(rl.tensor(1.0)).item() == 2
    thread.join()
    scale[...] = 3.0
    assert f(rl.tensor(1.0)).item() == 3 and "another thread wrote to scale" in f.traces[-1]


def test_what_a_model_merely_holds_or_changes_back_does_not_stop_replays():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.log, self.file, self.path = logging.getLogger("model"), StringIO(), Path("a")
            self.rng, self.batches, self.born = np.random.default_rng(), count(), time.time()
            self.dropout = nn.Dropout()

        def forward(self, x):
            print(self.path.name, self.log.name, file=self.file)
            y = self.dropout.eval()(x) * np.sqrt(4) * np.pi / np.pi
            self.dropout.train()
            return y

    model = rl.compile(Model())
    assert [model(rl.tensor(1.0)).item() for _ in range(3)] == pytest.approx([2, 2, 2])
    assert model.traces == ["first call"]
