"""Pickles outlast the source's layout."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from tests.package.released.write import objects, step

RELEASED = Path(__file__).parent / "released" / "objects.pickle"


@pytest.mark.parametrize("protocol", ["released", 2, 5])
def test_objects_come_back_whole(protocol):
    expected = objects()
    stored = RELEASED.read_bytes() if protocol == "released" else pickle.dumps(expected, protocol)
    found = pickle.loads(stored)
    assert list(map(repr, found["tensors"])) == list(map(repr, expected["tensors"]))
    for name in ("dtypes", "functions"):
        assert all(x is y for x, y in zip(found[name], expected[name], strict=True))
    assert type(found["error"]) is rl.ShapeError
    assert found["distribution"].log_prob(rl.tensor(1.0)).item() == pytest.approx(-1.612086)
    assert_allclose(rl.dequantize(*found["quantized"]), rl.dequantize(*expected["quantized"]))
    assert found["generator"].normal().item() == expected["generator"].normal().item()
    for run in (found, expected):
        step(run["model"], run["optimizer"])
    for name, x in expected["model"].state_dict().items():
        assert_allclose(found["model"].state_dict()[name].numpy(), x.numpy(), atol=1e-4)


def test_a_process_that_has_imported_nothing_opens_old_and_new_pickles():
    script = "import pickle, sys; pickle.load(sys.stdin.buffer)"
    for stored in (RELEASED.read_bytes(), pickle.dumps(rl.random.Generator(1))):
        subprocess.run([sys.executable, "-c", script], input=stored, check=True)


class Tagged(rl.nn.Parameter):
    pass


def test_a_subclass_keeps_its_attributes():
    x = Tagged(rl.ones(2))
    x.tag = [x]
    twin = pickle.loads(pickle.dumps(x))
    assert type(twin) is Tagged and twin.tag[0] is twin and twin.tolist() == [1, 1]
