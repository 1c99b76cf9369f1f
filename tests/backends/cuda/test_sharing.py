"""DLPack on the GPU. These run with `--device cuda`, whether that is real or simulated."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight.runtime.devices import backend


class Foreign:
    """An array of another library on the GPU."""

    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__

    def __dlpack_device__(self):
        return backend("cuda").gpu.dlpack_device


@pytest.fixture
def xp(compiled):
    if compiled != "cuda":
        pytest.skip("needs --device cuda")
    with backend("cuda").gpu.array_library() as xp:
        yield xp


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16, rl.bool, rl.complex64], ids=str)
def test_a_round_trip_stays_on_the_gpu(xp, dtype):
    x = rl.tensor(np.arange(6).reshape(2, 3).astype(dtype.numpy), device="cuda").T
    back = rl.from_dlpack(Foreign(x))
    assert (back.device, x.__dlpack_device__()[0]) == ("cuda", 2)
    assert_array_equal(back.numpy(), x.numpy(), strict=True)


def test_memory_is_copied_unless_it_is_asked_for(xp):
    theirs = xp.arange(4)
    copied, shared = rl.from_dlpack(Foreign(theirs)), rl.from_dlpack(Foreign(theirs), copy=False)
    assert shared.tolist() == [0, 1, 2, 3]
    theirs[0] = 9
    xp.from_dlpack(copied)[1] = 9
    assert (copied.tolist(), shared.tolist()) == ([0, 1, 2, 3], [9, 1, 2, 3])

    lent = xp.from_dlpack(copied, copy=False)
    for ours in (copied, shared):
        ours += 1
        ours.materialize()
    assert (lent.tolist(), theirs.tolist()) == ([0, 1, 2, 3], [9, 1, 2, 3])
    with pytest.raises(BufferError, match="C order"):
        rl.from_dlpack(Foreign(theirs[::2]), copy=False)


def test_main_memory_gets_a_copy(xp):
    x = rl.arange(3, device="cuda")
    assert np.from_dlpack(x, device="cpu").tolist() == [0, 1, 2]
    assert rl.from_dlpack(Foreign(x), device="cpu").device == "cpu"
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(x, device="cpu", copy=False)
