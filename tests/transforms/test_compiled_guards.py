"""A compiled function never gives a stale answer because Python state has changed."""

import copy
import cProfile
import dataclasses
import gc
import importlib
import json
import logging
import math
import os
import random
import sys
import threading
import time
import uuid
import warnings
import weakref
from array import array
from collections import ChainMap, OrderedDict, UserDict, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from functools import (
    cache,
    cached_property,
    lru_cache,
    partial,
    reduce,
    singledispatch,
    update_wrapper,
    wraps,
)
from io import StringIO
from itertools import count
from operator import attrgetter, methodcaller
from pathlib import Path
from types import MappingProxyType, ModuleType, SimpleNamespace

import numpy as np
import pytest
from einops import array_api as einops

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
def learning_rate_read_from_a_schedule(patch):
    optimizer = rl.optim.SGD([rl.ones(1).requires_grad_()], lr=2.0)
    schedule = rl.optim.lr_scheduler.ExponentialLR(optimizer, 1.5)
    return lambda x: x * schedule.get_last_lr()[0], schedule.step


@case
def imported_inside(patch):
    patch.setitem(sys.modules, "settings", settings := ModuleType("settings"))
    settings.scale = 2.0

    def f(x):
        from settings import scale

        return x * scale

    return f, lambda: setattr(settings, "scale", 3.0)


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


def triple_the_global(patch):
    return lambda: patch.setitem(globals(), "SCALE", 3.0)


@case
def global_behind_super(patch):
    class Base(nn.Module):
        def forward(self, x):
            return x * SCALE

    class Child(Base):
        def forward(self, x):
            return super().forward(x)

    return Child(), triple_the_global(patch)


@case
def closure_behind_super(patch):
    factor = [2.0]

    class Base:
        def apply(self, x):
            return x * factor[0]

    class Child(Base):
        def apply(self, x):
            return super().apply(x)

    return Child().apply, lambda: factor.insert(0, 3.0)


@case
def class_attribute_behind_super(patch):
    class Child(Settings):
        scale = 0.0

        def apply(self, x):
            return x * super().scale

    return Child().apply, lambda: patch.setattr(Settings, "scale", 3.0)


@case
def method_replaced_behind_super(patch):
    class Child(Layer):
        def forward(self, x):
            return super().forward(x)

    return Child(), lambda: patch.setattr(Layer, "forward", lambda self, x: x * 3)


@case
def method_added_to_a_subclass(patch):
    child = type("Child", (Layer,), {})
    return child(), lambda: setattr(child, "forward", lambda self, x: x * 3)


@case
def replaced_function_of_ours(patch):
    return lambda x: rl.abs(x) + 1, lambda: patch.setattr(rl, "abs", lambda x: x * 2)


@case
def replaced_method_of_ours(patch):
    model = nn.Sequential(Layer(), nn.Identity())
    return model, lambda: patch.setattr(nn.Identity, "forward", lambda self, x: x * 1.5)


@case
def hidden_builtin(patch):
    return lambda x: x * round(2.2), lambda: patch.setitem(globals(), "round", math.ceil)


@case
def built_name_on_a_class(patch):
    config = type("Config", (), {"w0": 2.0})
    return lambda x: x * getattr(config, f"w{x.ndim}"), lambda: setattr(config, "w0", 3.0)


@case
def built_name_on_a_module(patch):
    (config := ModuleType("config")).w0 = 2.0
    return lambda x: x * getattr(config, "w" + str(x.ndim)), lambda: setattr(config, "w0", 3.0)


@case
def built_name_that_is_not_there_yet(patch):
    config = type("Config", (), {})
    return lambda x: x * getattr(config, f"w{x.ndim}", 2), lambda: setattr(config, "w0", 3.0)


@case
def optional_attribute(patch):
    settings = Settings()
    return lambda x: x * getattr(settings, "gain", 2), lambda: setattr(settings, "gain", 3.0)


def nested():
    """`outer.first.second.third` is 2, and no code names the way there."""
    outer, first, second = Settings(), Settings(), Settings()
    vars(outer)["fir" + "st".lower()], vars(first)["sec" + "ond".lower()] = first, second
    second.third = 2.0
    return outer, lambda: setattr(second, "third", 3.0)


@case
def dotted_name(patch):
    (outer, change), name = nested(), "first.second.third"
    return lambda x: x * reduce(getattr, name.split("."), outer), change


@case
def chain_of_built_names(patch):
    (outer, change), name = nested(), "FIRST/SECOND/THIRD"
    return lambda x: x * reduce(getattr, name.lower().split("/"), outer), change


@case
def attribute_getter(patch):
    (outer, change), get = nested(), attrgetter("first.second.third")
    return lambda x: x * get(outer), change


@case
def format_string(patch):
    (outer, change), text = nested(), "{0.first.second.third}"
    return lambda x: x * float(text.format(outer)), change


@case
def method_caller(patch):
    settings = Settings()
    return lambda x: methodcaller("apply", x)(settings), triple_the_global(patch)


@case
def evaluated_text(patch):
    return lambda x: x * eval("SCA" + "le".upper()), triple_the_global(patch)


@case
def copied_object(patch):
    settings = copy.copy(Settings())  # The first copy leaves a note in the class.
    return (
        lambda x: x * copy.copy(settings).inner.scale,
        lambda: setattr(settings.inner, "scale", 3.0),
    )


@case
def object_made_inside(patch):
    return lambda x: x * Settings().scale, lambda: patch.setattr(Settings, "scale", 3.0)


@case
def object_inside_one_made_inside(patch):
    settings = Settings()
    return (
        lambda x: x * SimpleNamespace(held=[settings]).held[0].inner.scale,
        lambda: setattr(settings.inner, "scale", 3.0),
    )


@case
def fallback_for_attributes(patch):
    class Config:
        def __getattr__(self, name):
            return table[name]

    table, config = {"gain": 2.0}, Config()
    return lambda x: x * config.gain, lambda: table.update(gain=3.0)


@case
def operator_of_an_object(patch):
    class Gain:
        def __float__(self):
            return SCALE

    gain = Gain()
    return lambda x: x * float(gain), triple_the_global(patch)


@case
def property_of_a_metaclass(patch):
    config = type("Meta", (type,), {"gain": property(lambda _: SCALE)})("Config", (), {})
    return lambda x: x * config.gain, triple_the_global(patch)


@case
def decorated_method(patch):
    def passing(method):
        return wraps(method)(lambda *args: method(*args) * args[0].scale)

    held = type("Held", (), {"apply": passing(lambda self, x: x)})()
    held.scale = 2.0
    return held.apply, lambda: setattr(held, "scale", 3.0)


@case
def context_manager(patch):
    @contextmanager
    def scale():
        yield SCALE

    def f(x):
        with scale() as factor:
            return x * factor

    return f, triple_the_global(patch)


@case
def default_argument(patch):
    def f(x, scale=2.0):
        return x * scale

    return f, lambda: setattr(f, "__defaults__", (3.0,))


@case
def mutable_default_argument(patch):
    table = [2.0]
    return lambda x, *, of=table: x * of[0], lambda: table.insert(0, 3.0)


@case
def view_of_a_dict(patch):
    values = (table := {0: 2.0}).values()
    return lambda x: x * sum(values), lambda: table.update({1: 1.0})


@case
def bound_method_of_a_dict(patch):
    get = (table := {0: 2.0}).get
    return lambda x: x * get(0), lambda: table.update({0: 3.0})


@case
def factory_of_a_dict(patch):
    table = defaultdict(lambda: 2.0)
    return lambda x: x * table.copy()[0], lambda: setattr(table, "default_factory", lambda: 3.0)


@case
def object_in_a_cache(patch):
    (settings := cache(Settings))()
    return lambda x: x * settings().inner.scale, lambda: setattr(settings().inner, "scale", 3.0)


@case
def object_in_a_bounded_cache(patch):
    (settings := lru_cache(2)(Settings))()
    return lambda x: x * settings().inner.scale, lambda: setattr(settings().inner, "scale", 3.0)


@case
def refilled_cache(patch):
    (scale := lru_cache(2)(lambda: SCALE))()
    return lambda x: x * scale(), lambda: (triple_the_global(patch)(), scale.cache_clear(), scale())


@case
def value_of_an_enum(patch):
    mode = Enum("Mode", {"FAST": {"scale": 2.0}}).FAST
    return lambda x: x * mode.value["scale"], lambda: mode.value.update(scale=3.0)


@case
def environment_by_a_function(patch):
    patch.delenv("GAIN", raising=False)
    return lambda x: x * float(os.getenv("GAIN", "2")), lambda: patch.setenv("GAIN", "3")


@case
def callback_of_native_code(patch):
    return lambda x: sum(map(scaled, [x])), triple_the_global(patch)


@case
def callback_of_numpy(patch):
    return lambda x: x * float(np.vectorize(scaled)(1.0)), triple_the_global(patch)


@case
def attribute_added_to_a_parameter(patch):
    model = nn.Linear(1, 1, bias=False)
    return (
        lambda x: x * sum(getattr(p, "gain", 2) for p in model.parameters()),
        lambda: setattr(model.weight, "gain", 3),
    )


@case
def changed_class(patch):
    model = nn.Sequential(Layer())
    other = type("Other", (Layer,), {"forward": lambda self, x: x * 3})
    return model, lambda: setattr(model[0], "__class__", other)


@case
def context_manager_as_a_decorator(patch):
    factors, setting = [], [2.0]

    @contextmanager
    def scale():
        factors.append(setting[0])
        yield
        factors.pop()

    class Scaled(nn.Module):
        @scale()
        def forward(self, x):
            return x * factors[-1]

    return Scaled(), lambda: setting.insert(0, 3.0)


@case
def attribute_of_a_number(patch):
    (number := type("Number", (float,), {})(1)).scale = 2.0
    return lambda x: x * number.scale, lambda: setattr(number, "scale", 3.0)


@case
def field_of_a_record(patch):
    record = (table := np.array([(2.0,)], [("scale", "f8")]))[0]
    return lambda x: x * float(record["scale"]), lambda: table["scale"].fill(3)


@case
def weak_dictionary(patch):
    table = weakref.WeakValueDictionary(a=(layer := Layer()))
    return lambda x: x * table["a"].scale, lambda: setattr(layer, "scale", 3.0)


def require_noticed(function, change):
    f, x = rl.compile(function), rl.tensor(1.0)
    assert [f(x).item(), f(x).item(), len(f.traces)] == [2, 2, 1], f.traces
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


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x, same, nested: x * nested[0].scale, lambda held: (held, [held])),
        (lambda x, table: x * next(iter(table)).scale, lambda held: ({held: 0},)),
        (lambda x, *rest: x * rest[0].scale, lambda held: (held,)),
        (lambda x, members: x * next(iter(members)).scale, lambda held: (frozenset([held]),)),
    ],
)
def test_an_object_is_guarded_wherever_it_is_among_the_arguments(function, arguments):
    f, x, given = rl.compile(function), rl.tensor(1.0), arguments(held := Settings())
    assert [f(x, *given).item(), f(x, *given).item(), len(f.traces)] == [2, 2, 1]
    held.scale = 3.0
    assert f(x, *given).item() == 3


def test_a_tensor_that_a_cache_takes_in_is_no_constant(device):
    scale = lru_cache(lambda: rl.tensor(2.0))
    f, x = rl.compile(lambda x: x * scale()), rl.tensor(1.0)
    assert [f(x).item(), f(x).item()] == [2, 2]
    scale()[...] = 3.0
    assert f(x).item() == 3 and len(f.traces) == 2


NUMPY, PYTHON, COUNT = np.random.default_rng(0), random.Random(0), count()
KIND, CLOCK, SQUARES = "counter", partial(time.perf_counter), (i * i for i in count())


class Noise:
    def draw(self):
        return NUMPY.normal()


class Noisy(Noise):
    def draw(self):
        return super().draw()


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
        (lambda: np.random.default_rng().normal(), "could not be replayed"),
        (lambda: time.perf_counter() % 1, "calls time.perf_counter"),
        (lambda: datetime.now().microsecond, "calls datetime.datetime.now"),
        (lambda: next(COUNT), "uses COUNT"),
        (in_a_thread, "could not be replayed"),
        (lambda: np.random.RandomState().rand(), "uses np.random.RandomState"),
        (lambda: random.Random().random(), "could not be replayed"),
        (lambda: random.SystemRandom().random(), "could not be replayed"),
        (lambda: uuid.uuid4().int % 2**20, "could not be replayed"),
        (lambda: partial(time.perf_counter)() % 1, "uses time.perf_counter"),
        (lambda: next(iter(time.perf_counter, None)) % 1, "uses time.perf_counter"),
        (lambda clock=time.perf_counter: clock() % 1, "calls time.perf_counter"),
        (lambda: getattr(time, "perf_" + KIND)() % 1, "time.perf_counter"),
        (lambda: CLOCK() % 1, "uses CLOCK"),
        (lambda: next(SQUARES), "uses SQUARES"),
        (lambda: Noisy().draw(), "draws from NUMPY"),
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
            self.title = self.path.name  # A path is parsed at its first use.
            self.rng, self.batches, self.born = np.random.default_rng(), count(), time.time()
            self.dropout = nn.Dropout()

        def forward(self, x):
            print(self.path.name, self.log.name, file=sys.stderr)
            if x.ndim > 5:
                self.path.write_text(str(time.time()))
            y = self.dropout.eval()(x) * np.sqrt(4) * np.pi / np.pi
            self.dropout.train()
            return y

    model = rl.compile(Model())
    assert [model(rl.tensor(1.0)).item() for _ in range(3)] == pytest.approx([2, 2, 2])
    assert model.traces == ["first call"]


def require_right(function, change):
    """As `require_noticed`, where there need be no replay."""
    f, x = rl.compile(function), rl.tensor(1.0)
    assert [f(x).item() for _ in range(3)] == [2, 2, 2]
    change()
    assert f(x).item() == 3
    return f


def test_the_globals_of_an_installed_package_are_guarded(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "gains.py").write_text("GAIN = 2.0\ndef amplify(x): return x * GAIN\n")
    monkeypatch.syspath_prepend(folder)

    def f(x):
        import gains

        return gains.amplify(x)

    try:
        f = require_right(f, lambda: setattr(sys.modules["gains"], "GAIN", 3.0))
    finally:
        del sys.modules["gains"]
    assert len(f.traces) == 3  # The first one imports it.


@pytest.mark.parametrize(
    "read",
    [
        lambda _: globals()["SCALE"],
        lambda _: globals()["sca".upper() + "LE"],
        lambda _: importlib.import_module("settings").SCALE,
        lambda _: __import__("settings").SCALE,
        lambda _: sys.modules["settings"].SCALE,
        lambda _: sys._getframe().f_globals["SCALE"],
        lambda _: scaled.__globals__["SCALE"],
        lambda path: float(path.read_text()),
        lambda path: json.loads(path.read_bytes()),
        lambda path: float(np.loadtxt(path)),
        lambda path: float(np.fromfile(path, sep=" ")[0]),
        lambda path: os.path.getsize(path),
        lambda path: len(np.memmap(str(path), mode="r")),
        lambda path: rl.load(path.with_suffix(".safetensors"))["scale"],
    ],
)
def test_files_and_roundabout_reads_are_not_frozen(read, tmp_path, monkeypatch):
    def write(value):
        monkeypatch.setitem(globals(), "SCALE", float(value))
        settings.SCALE = value
        path.write_text(str(value).ljust(value))
        rl.save({"scale": rl.tensor(float(value))}, path.with_suffix(".safetensors"))

    path = tmp_path / "scale"
    monkeypatch.setitem(sys.modules, "settings", settings := ModuleType("settings"))
    write(2)
    require_right(lambda x: x * read(path), lambda: write(3))


def test_an_open_file_is_read_and_written_at_each_call():
    source, log = StringIO("1\n2\n3\n"), StringIO()
    read = rl.compile(lambda x: x * float(next(source)))
    write = rl.compile(lambda x: (print("step", file=log), x + 1)[1])
    assert [write(read(rl.tensor(1.0))).item() for _ in range(3)] == [2, 3, 4]
    assert log.getvalue() == "step\n" * 3


def test_each_thread_has_its_own_local_state():
    local = threading.local()
    f = rl.compile(lambda x: x * local.scale)

    def call(scale):
        local.scale = scale
        return f(rl.tensor(1.0)).item()

    with ThreadPoolExecutor(1) as pool:
        assert [call(2), pool.submit(call, 3).result(), call(2)] == [2, 3, 2]


@dataclass(frozen=True)
class Config:
    width: int = 4
    gains: tuple = dataclasses.field(default_factory=lambda: (1.0, 2.0))


class Lazy:
    @cached_property
    def gain(self):
        return 2.0


@singledispatch
def gain_of(x):
    return 2.0


CONFIG, LAZY, PAIR, LOG = Config(), Lazy(), namedtuple("Pair", "a b"), logging.getLogger("steps")
LOCK, DOUBLE = threading.Lock(), rl.fused(lambda x: x * 2)


def under_a_lock(x):
    with LOCK, nullcontext(), np.errstate(all="ignore"), rl.no_grad():
        return x * 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * dataclasses.replace(CONFIG, width=2).width,
        lambda x: x * dataclasses.asdict(CONFIG)["gains"][1],
        lambda x: x * copy.deepcopy(CONFIG).gains[1],
        lambda x: x * Config().gains[1] * (Config() == CONFIG),
        lambda x: x * LAZY.gain,
        lambda x: x * gain_of(x),
        lambda x: PAIR(x * 2, x).a,
        lambda x: x * math.sqrt(np.prod([2, 2])) * np.finfo(np.float32).dtype.itemsize / 4,
        lambda x: x * json.loads("[2]")[0],
        lambda x: getattr(rl, "ADD".lower())(x, x),
        lambda x: (LOG.warning("a step"), LOG.debug("its details"), x * 2)[2],
        lambda x: (warnings.warn("a step", stacklevel=1), sys.stdout.write("."), x * 2)[2],
        lambda x: einops.reduce(rl.stack([x, x]), "a ->", "sum"),
        lambda x: DOUBLE(x),
        lambda x: rl.vmap(rl.grad(lambda y: y * y))(x[None])[0],
        under_a_lock,
    ],
)
@pytest.mark.filterwarnings("ignore:a step")
def test_ordinary_python_settles_into_replays(function):
    f, x = rl.compile(function), rl.tensor(1.0)
    assert [f(x).item() for _ in range(5)] == [2] * 5
    assert len(f.traces) <= 2, f.traces  # The first call may fill a cache.


def test_a_logger_does_not_bring_in_the_other_loggers():
    f, x = rl.compile(lambda x: x * getattr(LOG, "LEVEL".lower())), rl.tensor(1.0)
    f(x), logging.getLogger(f"{__name__}.later"), f(x)
    assert f.traces == ["first call"]


def test_the_finalizers_of_other_objects_do_not_stop_replays():
    class Garbage:
        def __del__(self):
            time.time()

    def f(x):
        return x * len([[] for _ in range(10_000)])

    f, x = rl.compile(f), rl.tensor(1.0)
    garbage = Garbage()
    garbage.cycle = garbage
    del garbage
    assert f(x).item() == f(x).item() == 10_000
    assert f.traces == ["first call"] and gc.isenabled()


def test_what_another_thread_runs_meanwhile_is_not_observed():
    asked, answered = threading.Lock(), threading.Lock()

    def other():
        with asked:
            random.random(), time.time()
        answered.release()

    def f(x):
        asked.release(), answered.acquire()
        return scaled(x)

    asked.acquire(), answered.acquire()
    (thread := threading.Thread(target=other)).start()
    f = rl.compile(f)
    assert f(rl.tensor(1.0)).item() == 2
    thread.join()
    assert f(rl.tensor(1.0)).item() == 2 and f.traces == ["first call"]


@pytest.mark.parametrize("tool", ["profile", "trace"])
def test_a_profiler_or_debugger_goes_on_working(tool, monkeypatch):
    seen, before = set(), getattr(sys, f"get{tool}")()

    def hook(frame, event, arg):
        seen.add(frame.f_code.co_name)

    getattr(sys, f"set{tool}")(hook)
    try:
        require_noticed(lambda x: scaled(x), triple_the_global(monkeypatch))
        assert getattr(sys, f"get{tool}")() is hook
    finally:
        getattr(sys, f"set{tool}")(before)
    assert "scaled" in seen


def test_cprofile_goes_on_working(monkeypatch):
    with cProfile.Profile() as profile:
        require_noticed(lambda x: scaled(x), triple_the_global(monkeypatch))
        Settings()
    assert Settings.__init__.__code__ in [entry.code for entry in profile.getstats()]


def test_a_call_from_a_debuggers_prompt_is_not_replayed(monkeypatch):
    f, x, before = rl.compile(lambda x: scaled(x)), rl.tensor(1.0), sys.gettrace()

    def prompt(frame, event, arg):
        f(x)

    sys.settrace(prompt)
    Settings()
    sys.settrace(before)
    triple_the_global(monkeypatch)()
    assert f(x).item() == 3 and "a debugger" in f.traces[-1]


@pytest.mark.parametrize("name", ["adaptive_avg_pool2d", "max_pool2d"])
def test_choosing_one_of_our_functions_by_name_is_replayed(name):
    def pooled(library, x):
        return getattr(library.nn.functional, name)(library.tanh(x), (3, 4))

    compiled, x = rl.compile(rl.checkpoint(lambda x: pooled(rl, x))), rl.ones((1, 1, 4, 6))
    for _ in range(3):
        assert compiled(x).tolist() == pooled(rl, x).tolist()
    assert compiled.traces == ["first call"]
