"""Tensors as numbers, arrays, capsules, pickles and text."""

import copy
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight.ir.dtypes import ALL
from rushlight.tensors import printing

pytestmark = pytest.mark.usefixtures("device")


class Foreign:
    """Another library's array, which offers DLPack and nothing else."""

    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


def test_one_element_converts_to_a_python_number():
    assert [type(rl.tensor([v]).item()) for v in (True, 1, 1.0, 1j)] == [bool, int, float, complex]
    x = rl.tensor(2.5, dtype=rl.bfloat16)
    assert (bool(x), int(x), float(x), complex(x), x.tolist()) == (True, 2, 2.5, 2.5, 2.5)
    assert (round(x), round(rl.tensor(1.26), 1)) == (2, 1.3)
    assert "abc"[rl.tensor(1)] == "b"
    with pytest.raises(TypeError, match="integer tensor"):
        operator.index(x)
    with pytest.raises(ValueError, match=r"any\(\) or all\(\)"):
        bool(rl.ones(2))


def test_tensors_are_sequences_that_hash_by_identity():
    x = rl.tensor([[1, 2], [3, 4]])
    assert (len(x), [row.tolist() for row in reversed(x)]) == (2, [[3, 4], [1, 2]])
    assert 3 in x and 5 not in x
    assert len({x, x, x.copy()}) == 2
    assert (x == None) is False  # noqa: E711
    with pytest.raises(TypeError, match="no axes"):
        iter(rl.tensor(1))
    with pytest.raises(TypeError, match="rl.asarray"):
        operator.eq(x, [1, 2])


def test_numpy_gives_a_read_only_snapshot():
    x = rl.tensor([1.0, 2.0])
    snapshot, own = np.asarray(x), np.array(x)
    x += 1
    own[0] = 7
    assert (x.tolist(), snapshot.tolist(), snapshot.flags.writeable) == ([2, 3], [1, 2], False)


def test_numpy_never_drops_a_gradient_unseen():
    x = rl.ones(2, requires_grad=True)
    for convert in (np.asarray, np.exp, np.sum, np.from_dlpack):
        with pytest.raises(RuntimeError, match="detach"):
            convert(x)
    assert (np.shape(x), np.sum(x.detach()), x.numpy().tolist()) == ((2,), 2, [1, 1])


def test_numpy_functions_take_tensors_and_its_operators_give_them():
    x = rl.tensor([[1.0, 5.0]])
    assert np.mean(x, axis=1).tolist() == [3] and np.stack(x.topk(1)).shape == (2, 1, 1)
    for result in (np.ones(2, np.float32) + x, np.float64(2) * x, np.ones((1, 1), np.int8) @ x):
        assert isinstance(result, rl.Tensor) and result.dtype is rl.float32


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_dtype_survives_a_round_trip(dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype.numpy)
    x = rl.tensor(values).T[::-1]
    for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), rl.from_dlpack(Foreign(x))):
        assert_array_equal(twin.numpy(), values.T[::-1], strict=True)
        assert twin.device == x.device


def test_copies_are_leaves_of_the_same_class_that_share_no_writes():
    weight = rl.nn.Parameter(rl.tensor(1.0))
    (weight * 3).backward()
    twins = [copy.copy(weight), copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))]
    with rl.no_grad():
        weight += 1
    for twin in twins:
        assert type(twin) is type(weight) and twin.is_leaf and twin.requires_grad
        assert (twin.shape, twin.item()) == ((), 1)
    assert twins[1].grad.item() == 3
    first, second = copy.deepcopy([weight, weight])
    assert first is second


def test_dlpack_copies_unless_told_not_to(device):
    if device in ("cuda", "webgpu"):
        pytest.skip("NumPy cannot share a GPU's memory; see tests/backends/cuda/test_sharing.py")
    values = np.arange(4.0)
    x = rl.from_dlpack(values)
    exported = np.from_dlpack(x)
    exported[0] = values[1] = 9
    assert x.tolist() == [0, 1, 2, 3]
    assert np.shares_memory(np.from_dlpack(x, copy=False), x.numpy())
    shared = rl.from_dlpack(values, copy=False)
    assert np.shares_memory(shared.numpy(), values)
    shared[2] = -1
    assert (shared.tolist(), values.tolist()) == ([0, 9, -1, 3], [0, 9, 2, 3])


def test_moving_between_devices_keeps_the_gradient(device):
    other = "cpu" if device == "reference" else "reference"
    x = rl.tensor([1.0, 2.0], requires_grad=True)
    moved = x.to(other, rl.float64)
    (moved * moved).backward()
    assert (moved.device, moved.dtype, x.to(device) is x) == (other, rl.float64, True)
    assert (x.grad.device, x.grad.tolist()) == (device, [2, 4])
    indices = rl.tensor([0], device=other)
    for mix in (lambda: x + moved, lambda: x[indices], lambda: rl.where(moved > 0, x, 0)):
        with pytest.raises(rl.DeviceError, match=r"\.to\("):
            mix()


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: rl.tensor([[1.5, 2], [3, 4]]), "tensor([[1.5, 2. ],\n        [3. , 4. ]])"),
        (lambda: rl.tensor(1 / 3, requires_grad=True), "tensor(0.3333, requires_grad=True)"),
        (lambda: rl.tensor([0.5], dtype=rl.bfloat16), "tensor([0.5], dtype=bfloat16)"),
        (lambda: rl.tensor(np.zeros((0, 2), int)), "tensor([], shape=(0, 2), dtype=int64)"),
        (
            lambda: rl.tensor(np.arange(2000)),
            "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,))",
        ),
    ],
)
def test_repr_shows_what_the_values_do_not(make, text):
    assert repr(make()) == text


def test_format_and_print_options(monkeypatch):
    monkeypatch.setattr(printing, "_options", dict(printing._options))
    assert f"{rl.tensor(0.5):.2f} {rl.tensor(3)} {rl.tensor([3])}" == "0.50 3 tensor([3])"
    with pytest.raises(TypeError, match="no axes"):
        format(rl.ones(2), ".2f")
    before = np.get_printoptions()
    rl.set_printoptions(precision=1, threshold=2, edgeitems=1)
    assert repr(rl.tensor([0.26, 1, 2])) == "tensor([0.3, ..., 2. ], shape=(3,))"
    assert np.get_printoptions() == before


def test_repr_inside_a_trace_reads_nothing():
    seen = []
    rl.vmap(lambda x: seen.append(repr(x)) or x)(rl.ones((2, 3)))
    assert seen == ["tensor(<traced>, shape=(3,), dtype=float32)"]
