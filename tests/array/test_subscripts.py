"""Indexing reads, writes and shares memory as NumPy's does."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.runtime.execution import counters

pytestmark = pytest.mark.usefixtures("device")

KEYS_PER_DEVICE = {"reference": 1500}
# Each key compiles a kernel or two.
KEYS_WHEN_COMPILED = 60


def random_key(rng, shape):
    """Usually a valid key, with any mixture of parts."""
    key, axis, common = [], 0, tuple(rng.integers(1, 4, rng.integers(1, 3)))
    while axis < len(shape) and rng.random() < 0.9:
        length, kind = shape[axis], rng.integers(9)
        if kind < 2:
            ends = [None if rng.random() < 0.4 else int(rng.integers(-5, 6)) for _ in range(2)]
            key.append(slice(*ends, rng.choice([None, 1, 2, -1, -2])))
        elif kind == 2:
            key.append(int(rng.integers(-length, length + 1)))
        elif kind < 5:
            lengths = [n if rng.random() < 0.7 else 1 for n in common[rng.integers(3) :]]
            key.append(np.asarray(rng.integers(-length, max(length, 1), lengths)))
        elif kind == 5:
            key.append(rng.random(shape[axis : axis + rng.integers(1, 3)]) < 0.6)
            axis += key[-1].ndim - 1
        elif kind == 6 and not any(part is ... for part in key):
            key.append(...)
            axis += rng.integers(len(shape) - axis + 1) - 1
        else:
            key.append([None, None, True, False][rng.integers(4)])
            continue
        axis += 1
    return tuple(key)


def random_keys(rng, device):
    """Values, a key for NumPy and the same key with some of its arrays as tensors or lists."""
    forms = [np.asarray, rl.tensor, rl.tensor, lambda x: x.tolist() if x.ndim and x.size else x]
    for _ in range(KEYS_PER_DEVICE.get(device, KEYS_WHEN_COMPILED)):
        shape = tuple(rng.choice(5, rng.integers(5), p=[0.03, 0.17, 0.2, 0.3, 0.3]))
        key = random_key(rng, shape)
        ours = tuple(forms[rng.integers(4)](x) if isinstance(x, np.ndarray) else x for x in key)
        if 0 not in shape or not any(isinstance(part, np.ndarray) for part in key):
            yield rng.normal(size=shape), key, ours


def test_reads_match_numpy_and_are_views_where_its_are(device, rng):
    for values, key, ours in random_keys(rng, device):
        x = rl.tensor(values)
        try:
            wanted = values[key]
        except IndexError:
            with pytest.raises(IndexError):
                x[ours]
            continue
        found = x[ours]
        values[...] += 1
        x[...] += 1
        assert_array_equal(found.numpy(), wanted, strict=True, err_msg=f"{values.shape} {key}")


def test_writes_match_numpy(device, rng):
    for values, key, ours in random_keys(rng, device):
        x = rl.tensor(values)
        try:
            selection = values[key].shape
        except IndexError:
            continue
        lengths = [n if rng.random() < 0.8 else 1 for n in selection[rng.integers(3) :]]
        value = rng.normal(size=lengths)
        # Through flat places, so that the last of repeated indices is certainly the one that stays.
        places = np.arange(values.size).reshape(values.shape)[key]
        wanted = values.copy()
        if rng.random() < 0.5:
            wanted.reshape(-1)[places.ravel()] = np.broadcast_to(value, selection).ravel()
            x[ours] = rl.tensor(value)
        else:
            wanted.reshape(-1)[places.ravel()] = (values[key] + value).ravel()
            x[ours] += rl.tensor(value)
        assert_array_equal(x.numpy(), wanted, strict=True, err_msg=f"{values.shape} {key}")


def test_writes_go_through_chains_of_views():
    x = rl.zeros((2, 3), dtype=rl.int64)
    x[0][1] = 5
    x.T[::-1][0] = rl.tensor([7, 8])
    rl.flip(x.reshape(6))[[2]] = 1
    rl.split(x, 3, axis=1)[0][0] -= 2
    assert x.tolist() == [[-2, 5, 7], [1, 0, 8]]


def test_broadcasts_and_complex_parts_refuse_writes():
    z = rl.tensor([1 + 2j])
    for view in (rl.broadcast_to(rl.ones(1), (3,)), z.real, z.imag):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 0


@pytest.mark.parametrize("tracked", [False, True])
def test_an_update_through_an_index_writes_once(tracked, monkeypatch):
    x, writes = rl.zeros((3, 2), requires_grad=tracked), []
    write = rl.Tensor._write
    monkeypatch.setattr(rl.Tensor, "_write", lambda *args: writes.append(write(*args)))
    with rl.no_grad():
        x[1] += 2
    assert (len(writes), x.tolist()) == (1, [[0, 0], [2, 2], [0, 0]])


def test_writing_a_detached_part_back_cuts_its_gradient():
    x = rl.ones((2, 2), requires_grad=True)
    y = x * 3
    y[0] = y[0].detach()
    y.backward()
    assert x.grad.tolist() == [[0, 0], [3, 3]]


def test_an_element_keeps_no_stored_base_alive():
    x = rl.tensor(np.arange(1000.0))
    base, element = weakref.ref(x._node), x[7]
    del x
    assert base() is None and element.item() == 7


def test_assignment_converts_to_the_dtype():
    x = rl.zeros(4, dtype=rl.int8)
    x[0], x[1], x[2:] = -2.9, True, [1e9, np.nan]
    assert x.tolist() == [-2, 1, 127, 0]
    with pytest.raises(OverflowError, match="300 does not fit in int8"):
        x[0] = 300
    with pytest.raises(TypeError, match="imaginary"):
        x[0] = 1j


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (np.s_[0, 0, 0], r"too many indices for shape \(2, 3\)"),
        (np.s_[..., 0, ...], "only one ellipsis"),
        (np.s_[:, 3], "index 3 is out of range for axis 1 of length 3"),
        (1.0, "integer or boolean"),
        ("a", "integer or boolean"),
        ([True], r"index \(1,\), axes \(2,\)"),
        (np.s_[[0, 1], [0, 1, 2]], "broadcast together"),
        (np.array([2**64 - 1], np.uint64), "out of range"),
    ],
)
def test_a_malformed_key_is_explained(key, message):
    with pytest.raises(IndexError, match=message):
        rl.zeros((2, 3))[key]


def test_a_value_of_the_wrong_shape_writes_nothing():
    x = rl.zeros((2, 3))
    for key in (0, [0], x > -1):
        with pytest.raises(ValueError, match="broadcasts to the selection"):
            x[key] = rl.ones(2)
    assert not x.any()


def test_indices_of_known_range_are_not_evaluated():
    table, scores = rl.ones((256, 2)), rl.ones((5, 4)) * 2
    known = [
        rl.arange(6).reshape(2, 3).T.astype(rl.int32),
        scores.argmax(1)[1:],
        rl.argsort(scores),
        scores.astype(rl.uint8),
    ]
    before = counters.plans_run
    for indices in known:
        table[indices]
    assert counters.plans_run == before


def test_a_cast_that_wraps_around_is_checked():
    with pytest.raises(IndexError, match="out of range"):
        rl.ones(200)[rl.arange(200).astype(rl.int8).astype(rl.uint16)]


def test_checked_indices_are_int64_and_carry_their_range():
    labels = check_indices(rl.tensor([2, 0], dtype=rl.int16) + 0, 0, 3, (3, "classes"))
    before = counters.plans_run
    picked = rl.arange(3)[labels]
    assert counters.plans_run == before
    assert (labels.dtype, picked.tolist()) == (rl.int64, [2, 0])
    with pytest.raises(IndexError, match="index -1 is out of range for 3 classes"):
        check_indices(rl.tensor([-1]), 0, 3, (3, "classes"))


def test_a_trace_checks_indices_when_it_runs():
    pick = rl.vmap(lambda row, i: row[i])
    assert pick(rl.eye(2), rl.tensor([0, -2])).tolist() == [1, 0]
    with pytest.raises(IndexError, match="index 2 is out of range"):
        pick(rl.eye(2), rl.tensor([0, 2])).numpy()


def test_a_masked_fill_needs_no_values():
    def floor(x):
        x = x.copy()
        x[x < 0] = 0
        return x

    assert rl.vmap(floor)(rl.tensor([[-1, 2], [3, -4]])).tolist() == [[0, 2], [3, 0]]


def test_a_dynamic_slice_is_a_view_at_the_position_of_its_making():
    cache, position = rl.zeros((2, 5), dtype=rl.int64), rl.tensor(1)
    window = rl.dynamic_slice(cache, position, 2, axis=1)
    position += 2
    window[1, ::-1] = rl.tensor([7, 8])
    assert cache.tolist() == [[0] * 5, [0, 8, 7, 0, 0]]
    for start in (4, -1, position + 1):
        with pytest.raises(IndexError, match="a slice of length 2 in axis 1 of length 5"):
            rl.dynamic_slice(cache, start, 2, axis=1)


STARTS = {
    "cast": lambda: rl.tensor(2, dtype=rl.int32),
    "known to be in range": lambda: rl.tensor([0.0, 1.0, 5.0]).argmax(),
}


@pytest.mark.parametrize("start", STARTS)
def test_a_dynamic_slice_outlives_a_write_in_place_to_its_start(start):
    x, position = rl.arange(8), STARTS[start]()
    window = rl.dynamic_slice(x, position, 2)
    position.materialize()
    position += 3
    rl.materialize(position, window * 2)
    assert window.tolist() == [2, 3]


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("writes", [False, True], ids=["read", "written"])
def test_a_dynamic_slice_sends_gradients_to_where_its_start_was(start, writes):
    x, position = rl.zeros(6).requires_grad_(True), STARTS[start]()
    y = x + 1
    if writes:
        rl.dynamic_slice(y, position, 2)[...] = 0
    y = (y if writes else rl.dynamic_slice(y, position, 2)).sum()
    position.materialize()
    position += 3
    rl.materialize(position, y)
    y.backward()
    assert x.grad.tolist() == ([1, 1, 0, 0, 1, 1] if writes else [0, 0, 1, 1, 0, 0])


def test_a_tensor_bound_in_a_trace_points_to_dynamic_slice():
    with pytest.raises(RuntimeError, match="dynamic_slice"):
        rl.vmap(lambda row, i: row[i : i + 1])(rl.eye(2), rl.arange(2))
