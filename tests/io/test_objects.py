"""Python's and NumPy's objects in a file, and stand-ins for the others."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import os
import pathlib
import pickle
import types
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight.io import FileFormatError, StandIn
from tests.io.samples import ARRAYS, call, damaged, literal, torch_tensor, write_torch

NOON = datetime.datetime(2020, 1, 2, 12, tzinfo=datetime.timezone(datetime.timedelta(hours=1)))
SAME = [
    *(frozenset({1, (2, 3)}), {((1, 2), 3): {4}}, bytearray(b"\xff"), bytearray(), range(1, 9, 2)),
    *(slice(None, 3), NOON, NOON.date(), NOON.time(), decimal.Decimal("0.1"), np.dtype("f4")),
    *(np.datetime64(5, "ns"), np.timedelta64(3, "2h")),
]
CONVERTED = [
    (collections.defaultdict(list, a=[1]), {"a": [1]}),
    (collections.deque([1, 2], maxlen=3), [1, 2]),
    (collections.Counter("aab"), {"a": 2, "b": 1}),
    (types.SimpleNamespace(a=argparse.Namespace(b=1)), {"a": {"b": 1}}),
    (pathlib.PurePosixPath("/a/b"), pathlib.PurePosixPath("/a/b")),
    (pathlib.PureWindowsPath("c:/a"), pathlib.PureWindowsPath("c:/a")),
    *((x, x.item()) for x in (np.float16(0.5), np.True_, np.uint64(2**63), np.complex64(1j))),
    *((np.str_(text), text) for text in ("é", "")),
]
GRID = np.arange(24).reshape(2, 3, 4)
TABLE = np.array([(1, (2, 3), "é")], [("名", ">i2"), ("b", "f8", (2,)), ("c", "U2")])
NUMPY = [
    *(GRID, GRID.T, GRID.transpose(1, 2, 0), GRID[:, ::2], GRID[:0], GRID > 3, np.array(1.5)),
    *(np.array(["a", "bé"]), np.array([b"a"]), GRID.astype("M8[D]"), TABLE),
    np.asfortranarray(np.array([[1, "a"], [None, 2.5]], object)),
]


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Config:
    name: str
    weights: object


class Attributes(dict):
    pass


class Tagged(np.ndarray):
    def __reduce__(self):
        function, args, state = super().__reduce__()
        return function, args, (state, "tag")


class Maker:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.npz"


@pytest.fixture(params=[2, 3, 4, 5])
def reloaded(request, path):
    def reload(value):
        path.write_bytes(pickle.dumps(value, request.param))
        return rl.load(path)

    return reload


def test_plain_values(reloaded):
    assert repr(reloaded(SAME)) == repr(SAME)
    saved, expected = zip(*CONVERTED, strict=True)
    assert repr(reloaded(saved)) == repr(expected)


def test_numpy_arrays(reloaded):
    for found, array in zip(reloaded(NUMPY), NUMPY, strict=True):
        assert_array_equal(found, array, strict=True)
    assert reloaded(GRID.astype(">f4")).tolist() == GRID.tolist()


def test_a_generator_resumes_from_its_state(reloaded):
    first, second = np.random.RandomState(1), np.random.RandomState(2)
    second.set_state(reloaded(first.get_state()))
    assert first.rand() == second.rand()


def test_unknown_objects_keep_their_data(reloaded):
    plain, noted = Attributes(a=1), Attributes(a=1)
    noted.extra = 2
    others = [np.random.default_rng(0), np.ma.array([1]), np.zeros(1).view(Tagged), Config, len]
    config, colours, plain, noted, others = reloaded(
        [Config("run", GRID), {Colour.RED: 1}, plain, noted, others]
    )
    assert (config.name, config["name"]) == (f"{__name__}.Config", "run")
    assert_array_equal(config["weights"], GRID)
    assert [key.name for key in colours] in ([f"{__name__}.Colour"], ["builtins.getattr"])
    assert (plain, dict(noted)) == ({"a": 1}, {"extra": 2, "a": 1})
    assert all(isinstance(other, StandIn) for other in others)
    with pytest.raises(KeyError, match="no 'rate'"):
        config["rate"]
    with pytest.raises(TypeError, match="not a PyTorch module"):
        config.state_dict()
    with pytest.raises(TypeError, match="cannot iterate"):
        list(config)


def test_sharing_and_cycles_are_kept(reloaded):
    loop = []
    config = Config("run", (loop,))
    loop += [config, config.weights]
    found, again = reloaded([config.weights, loop])
    assert found[0] is again and again[0]["weights"][0] is again


def test_objects_may_nest_deeper_than_calls(path):
    write_torch(path, b"]" * 5001 + b"a" * 5000)
    inner, depth = rl.load(path), 0
    while inner:
        (inner,), depth = inner, depth + 1
    assert depth == 5000


def test_no_code_is_run(path):
    marker = path.with_name("marker")
    weights = literal("w") + torch_tensor(0, (2,), (1,))
    write_torch(path, b"}(" + literal("x") + literal(Maker(str(marker))) + weights + b"u")
    state = rl.load(path)
    assert (state["x"].args, state["w"].tolist()) == ((str(marker),), [0, 1])
    np.savez(path, x=np.array([Maker(str(marker))]))
    assert rl.load(path)["x"][0].name.endswith(".mkdir")
    assert not marker.exists()


def test_a_size_as_an_argument_allocates_nothing(path):
    write_torch(path, call("builtins bytearray", literal(2**40)))
    assert rl.load(path).args == (2**40,)


@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_odd_arrays_do_not_hide_the_others(path):
    kept = {"days": GRID.astype("M8[D]"), "table": TABLE, "long": np.ones(2, np.longdouble)}
    ragged = np.array([[1], [2, 3]], object)
    np.savez(path, config={"rate": np.float32(0.5)}, ragged=ragged, none=None, **kept, **ARRAYS)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "hello")
    state = rl.load(path)
    assert_array_equal(state["weight"].numpy(), ARRAYS["weight"])
    plain = [state[name] for name in ("config", "ragged", "none", "notes.txt")]
    assert plain == [{"rate": 0.5}, [[1], [2, 3]], None, b"hello"]
    for name, array in kept.items():
        assert_array_equal(np.asarray(state[name]), array, strict=True)


def test_a_dict_saved_as_one_array(path):
    np.save(path.with_suffix(".npy"), ARRAYS)
    np.testing.assert_equal(rl.load(path.with_suffix(".npy")), ARRAYS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_damaged_objects_raise_only_the_one_error(path, rng):
    refusals = 0
    for contents in damaged(pickle.dumps([SAME, NUMPY], 4), rng, 300):
        path.write_bytes(contents)
        try:
            rl.load(path)
        except FileFormatError:
            refusals += 1
    assert refusals > 100


def test_a_checkpoint_from_python_2_and_numpy_1():
    state = rl.load(pathlib.Path(__file__).with_name("python2") / "state.pth")
    weights = [(name, x.tolist()) for name, x in state["model"].items()]
    assert weights == [("w", [[0, 1, 2], [3, 4, 5]]), ("b", [4, 5])]
    assert state["plain"] == ["café", "café", b"\xff", {1}, datetime.date(2017, 3, 1)]
    best, *arrays = state["numpy"]
    assert (best, [x.tolist() for x in arrays]) == (0.75, [[1.5, -2], [0, 1], [195, 169]])
    assert (state["args"], state["options"]["depth"]) == ({"lr": 0.1}, 50)
