"""`save`, and loading what it wrote."""

import errno
import json
import os
import resource
import stat
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import rushlight as rl
from rushlight.io import FileFormatError
from rushlight.ir import dtypes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_and_shape_keeps_its_bits(dtype, path, device, rng):
    raw = rng.integers(0, 2 if dtype is rl.bool else 256, 6 * dtype.itemsize, np.uint8)
    array = raw.view(dtype.numpy)
    arrays = [array.reshape(2, 3), array[:1].reshape(()), array[:0].reshape(0, 4)]
    rl.save([rl.asarray(x) for x in arrays], path)
    for found, x in zip(rl.load(path), arrays, strict=True):
        assert (found.dtype, found.shape, found.device) == (dtype, x.shape, device)
        assert found.numpy().tobytes() == x.tobytes()


def test_nesting_types_and_order_survive(path):
    plain = {
        "z": [1, 2.0, True, None, "é\n", (), {}, -(2**70), float("inf"), 1j, b"\0\xff"],
        3: (0.1, [{"dict": 1, "tensor": "x"}]),
        "3": -0.0,
    }
    clashing = {"a.b": rl.tensor(1), "a": {"b": rl.tensor(2)}, "__metadata__": np.array(3)}
    rl.save({"plain": plain, **clashing, "numpy": np.float32(0.5)}, path)
    state = rl.load(path)
    assert repr(state["plain"]) == repr(plain)
    assert [x.item() for x in (state["a.b"], state["a"]["b"], state["__metadata__"])] == [1, 2, 3]
    assert state["numpy"] == 0.5


def test_a_flat_state_is_an_ordinary_safetensors_file(path, rng):
    arrays = {"layer.weight": rng.normal(size=(2, 3)), "bias": np.arange(3, dtype=np.int8)}
    rl.save({name: rl.tensor(array) for name, array in arrays.items()}, path)
    np.testing.assert_equal(load_file(path), arrays)
    save_file(arrays, path)
    np.testing.assert_equal({name: x.numpy() for name, x in rl.load(path).items()}, arrays)


def test_views_and_tied_weights_are_saved_as_their_values(path, device):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    w = rl.tensor(array, requires_grad=True)
    views = {"T": w.T, "wide": rl.broadcast_to(w[0], (4, 3)), "a": w, "b": w, "lazy": w[::-1] * 2}
    expected = [array.T, np.tile(array[0], (4, 1)), array, array, array[::-1] * 2]
    rl.save(views, path)
    stored, loaded = load_file(path), rl.load(path)
    for name, values in zip(views, expected, strict=True):
        assert_array_equal(stored[name], values)
        assert_array_equal(loaded[name].numpy(), values)
        assert not loaded[name].requires_grad


def test_loaded_tensors_outlive_their_file(path, device):
    rl.save({"w": rl.arange(100_000)}, path)
    state = rl.load(path)
    rl.save({"w": state["w"] + 1}, path)
    again = rl.load(path)
    path.write_bytes(b"")
    assert_array_equal(state["w"].numpy(), np.arange(100_000))
    assert_array_equal(again["w"].numpy(), np.arange(100_000) + 1)


def test_a_full_disk_spares_the_old_file(path):
    rl.save({"old": 1}, path)
    big = rl.zeros(100_000).materialize()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name) as caught:
            rl.save({"new": big}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert (rl.load(path), os.listdir(path.parent)) == ({"old": 1}, [path.name])


def test_links_and_permissions_are_kept(path):
    ordinary, link = path.with_name("ordinary"), path.with_name("link")
    ordinary.touch()
    rl.save(1, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    rl.save(2, link)
    assert (link.is_symlink(), rl.load(path), stat.S_IMODE(path.stat().st_mode)) == (True, 2, 0o640)


def test_what_cannot_be_saved_is_named_and_writes_nothing(path):
    loop = []
    loop.append(loop)
    optimizer = rl.optim.SGD([rl.zeros(1)])
    for state, message in [
        ({"a": [0, {1.5}]}, r"state\['a'\]\[1\].*set"),
        ({"a": optimizer}, "state_dict"),
        ({(1, 2): 3}, r"key \(1, 2\)"),
        ({"a": np.array(["text"])}, r"state\['a'\].*dtype <U4"),
        ({"a": np.datetime64(1, "ns")}, "dtype datetime64"),
        ({"a": rl.io.StandIn("a.B")}, "stand-in for a.B"),
        (loop, "contains itself"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            rl.save(state, path)
    with pytest.raises(TypeError, match=r"save\(state, path\)"):
        rl.save(str(path), {})
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        rl.save({}, path / "below")
    assert not os.listdir(path.parent)


def test_only_a_regular_file_is_replaced_or_read(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="not a regular file"):
        rl.save({}, path)
    with pytest.raises(FileFormatError, match="not a regular file"):
        rl.load(path)


def test_a_later_format_is_refused(path):
    rl.save({}, path)
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    assert json.loads(metadata["rushlight.description"])["state"] == {"dict": []}
    save_file({}, path, {**metadata, "rushlight.version": "2"})
    with pytest.raises(FileFormatError, match="version 2"):
        rl.load(path)


@pytest.mark.parametrize("lengths", [[1_000_003], [600_011, 200_003, 200_003]], ids=str)
@pytest.mark.parametrize("write", [save_file, lambda x, path: np.savez_compressed(path, **x)])
def test_loading_takes_the_memory_of_the_weights_once(write, lengths, tmp_path):
    write({str(i): np.zeros(n) for i, n in enumerate(lengths)}, tmp_path / "weights.npz")
    tracemalloc.start()
    try:
        rl.load(tmp_path / "weights.npz")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.35 * 8 * sum(lengths)
