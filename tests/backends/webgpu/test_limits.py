"""Work that meets the adapter's limits, and the errors when it cannot be done."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight.backends.gpu.templates import maps, scatter
from rushlight.backends.webgpu import adapter
from rushlight.ir.errors import DeviceError
from tests.backends.agreement import assert_agrees


def test_more_blocks_than_one_axis_takes(core, monkeypatch):
    monkeypatch.setattr(maps, "USUAL_BLOCK", 1)
    x = np.arange(70_001, dtype=np.int32)
    assert_array_equal((rl.tensor(x) * 3).numpy(), x * 3)


def test_more_operands_than_bindings(core, rng):
    def function(*arrays):
        total = sum(arrays[1:], arrays[0])
        return total, *(x * total for x in arrays[:10]), total > 0

    arrays = [rng.integers(-9, 9, 37).astype(dtype) for dtype in ["f4", "i1", "f2"] * 6]
    assert_agrees(rl.get_default_device(), function, *arrays)


def test_one_tensor_may_be_several_operands(core):
    @rl.compile
    def step(a, b):
        a += b * a
        return a.sum()

    x = rl.tensor([1.0, 2.0, 3.0])
    assert [step(x, x).item() for _ in range(2)] == [20, 204]


def test_temporaries_may_together_exceed_the_largest_buffer(core, monkeypatch):
    def function(x):
        a, b, c = (rl.cumulative_sum(x * n, axis=1) for n in (1, 2, 3))
        return (a + b.T + c[::-1]).sum()

    monkeypatch.setattr(core, "capacity", 64 * 64 * 4)
    assert_agrees(rl.get_default_device(), function, np.ones((64, 64), np.float32))


def test_an_array_beyond_the_largest_buffer_leaves_tensors_usable(core):
    x, side = rl.tensor([1.0, 2.0]), rl.ones(1 << 13).materialize()
    with pytest.raises(MemoryError, match="256.0 MiB on webgpu.* at most 128.0 MiB"):
        (side[:, None] + side + x[0]).materialize()
    assert (x * 2).tolist() == [2, 4]


def test_full_memory_leaves_tensors_usable(own, monkeypatch):
    def refuse(**_):
        raise sys.modules["wgpu"].GPUOutOfMemoryError("Not enough memory left")

    x = rl.tensor(np.arange(5000.0))
    with monkeypatch.context() as patch:
        patch.setattr(own._device, "create_buffer", refuse)
        with pytest.raises(MemoryError, match="on webgpu.* is full"):
            (y := x * 2).materialize()
    assert y[-1].item() == 9998


def test_a_lost_device_is_an_error_that_spares_other_devices(own):
    x, kept = rl.tensor([1.0, 2.0]), rl.tensor([3.0], device="cpu")
    (x + 1).tolist()
    own._device.destroy()
    for action in (x.tolist, lambda: (x + 1).tolist(), lambda: rl.tensor([1.0])):
        with pytest.raises(DeviceError, match="was lost"):
            action()
    assert (kept * 2).tolist() == [6]


def test_long_scatters_are_whole_or_an_error(own, monkeypatch):
    def total(count):
        places, ones = rl.tensor(np.zeros(count, np.int64)), rl.tensor(np.ones(count))
        return rl.index_add(rl.zeros(1, dtype=rl.float64), 0, places, ones).item()

    assert total(600_000) == 600_000
    if own.features.cuts_loops:
        monkeypatch.setattr(scatter, "_LONGEST_ROW", 1 << 30)
        with pytest.raises(DeviceError, match="cut short"):
            total(600_001)


def test_indices_are_checked(gpu):
    x = rl.arange(5.0)
    for at in (rl.tensor([5]), rl.tensor([3]) * 2):
        with pytest.raises(IndexError):
            x[at].tolist()


def test_without_wgpu_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "wgpu", None)
    monkeypatch.setattr(adapter, "_found", adapter._found.__wrapped__)
    assert "webgpu" not in rl.devices()
    with pytest.raises(DeviceError, match="needs wgpu. Run: pip install"):
        adapter.find()


def test_a_missing_adapter_is_named(install):
    command = [sys.executable, "-m", "rushlight", "demo", "--device", "webgpu"]
    settings = {**os.environ, "WGPUPY_WGPU_ADAPTER_NAME": "no such adapter"}
    run = subprocess.run(command, env=settings, capture_output=True, text=True)
    assert run.returncode == 1 and 'rushlight: the device "webgpu" found no adapter' in run.stderr


def test_a_forked_process_gets_an_error(gpu, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(DeviceError, match="forked"):
        rl.tensor([1.0])
