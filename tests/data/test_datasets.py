import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight import data


def plain(batch):
    if isinstance(batch, tuple):
        return [plain(field) for field in batch]
    if isinstance(batch, dict):
        return {key: plain(field) for key, field in batch.items()}
    return (batch.dtype, batch.tolist()) if isinstance(batch, rl.Tensor) else batch


def pairs():
    return data.TensorDataset(np.arange(20, dtype=np.float32).reshape(10, 2), rl.arange(10))


DATASETS = {
    "tensors": pairs,
    "subset": lambda: data.Subset(pairs(), [7, -1, 0, 7, 2]),
    "concat": lambda: pairs() + data.Subset(pairs(), []) + pairs(),
    "map": lambda: data.MapDataset(pairs(), lambda item: {"x": item[0] * 2, "name": "a"}),
    "windows": lambda: data.WindowDataset(pairs(), 3, stride=2),
    "series": lambda: data.Subset(pd.Series(np.arange(5) / 3, [4, 2, 0, 1, 3]), range(5)),
    "digits": lambda: data.Digits(
        transform=data.transforms.Normalize(0.5, 0.25), target_transform=lambda label: label / 2
    ),
}


@pytest.mark.parametrize("name", DATASETS)
def test_a_gathered_batch_is_its_items_collated(name, device):
    dataset, indices = DATASETS[name](), [3, 0, -1, 3]
    (batch,) = data.DataLoader(dataset, batch_sampler=[indices])
    assert plain(batch) == plain(data.default_collate([dataset[i] for i in indices]))


@pytest.mark.parametrize("name", DATASETS)
def test_an_index_outside_raises(name):
    dataset = DATASETS[name]()
    for index in (len(dataset), -len(dataset) - 1):
        with pytest.raises(IndexError):
            dataset[index]
        with pytest.raises(IndexError):
            list(data.DataLoader(dataset, batch_sampler=[[0, index]]))


def test_data_in_memory_takes_one_gather_for_each_batch():
    class Counted(np.ndarray):
        reads = 0

        def __getitem__(self, index):
            Counted.reads += 1
            return np.asarray(self)[index]

    dataset = data.TensorDataset(np.zeros((50, 3)))
    dataset.columns = (dataset.columns[0].view(Counted),)
    part, _ = data.random_split(dataset, [40, 10])
    assert len(list(data.DataLoader(part, batch_size=20, shuffle=True))) == Counted.reads == 2


def test_a_subclass_that_changes_items_changes_batches():
    class Negated(data.TensorDataset):
        def __getitem__(self, index):
            return -super().__getitem__(index)[0]

    (batch,) = data.DataLoader(Negated(np.arange(3)), batch_size=3)
    assert batch.tolist() == [0, -1, -2]


def test_no_shortcut_goes_round_a_mixin_or_a_wrapper():
    class Negating:
        def __getitem__(self, index):
            return -super().__getitem__(index)

    class Bulk(list):
        def __getitems__(self, keys):
            return [list.__getitem__(self, key) for key in keys]

    class Wrapper:
        def __getattr__(self, name):
            return getattr(Bulk([1, 2]), name)

        def __getitem__(self, index):
            return -1 - index

        def __len__(self):
            return 2

        def to_numpy(self):
            return np.zeros(2)

    class Fetching(data.Subset):
        def __getitems__(self, keys):
            return [-self[key] for key in keys]

    class Part(Negating, data.Subset): ...

    class Table(Negating, Bulk): ...

    values = np.array([1, 2])
    for dataset in (Part(values, [0, 1]), Table([1, 2]), Wrapper(), Fetching(values, [0, 1])):
        for outer in (dataset, data.Subset(dataset, [0, 1])):
            assert next(iter(data.DataLoader(outer, 2))).tolist() == [-1, -2]


WRAPPERS = {
    "loader": lambda x, _: x,
    "subset": lambda x, _: data.Subset(x, [0, 1, 2]),
    "map": lambda x, _: data.MapDataset(x, lambda item: item),
    "concat": lambda x, _: data.ConcatDataset([x[:1], x[1:]]),
    "disk": lambda x, folder: data.save_dataset(x, folder / "rows.db"),
}


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("labels", [[2, 0, 1], [0, 0, 7], ["columns", "name", "x"]])
def test_every_wrapper_reads_pandas_by_position(name, labels, tmp_path):
    rows = [[1.5, 2, 3], [4.5, 5, 6], [7.5, 8, 9]]
    for table, expected in (
        (pd.DataFrame(rows, labels, columns=[1, 0, 1]), (rl.float32, rows)),
        (pd.Series([0.5, 1.5, 2.5], labels), (rl.float32, [0.5, 1.5, 2.5])),
        (pd.Series([5, 6, 7], labels, np.int8), (rl.int8, [5, 6, 7])),
        (pd.Series(["a", "b", "c"], labels), ["a", "b", "c"]),
    ):
        (batch,) = data.DataLoader(WRAPPERS[name](table, tmp_path), 3)
        assert plain(batch) == expected


def test_a_function_gets_the_exact_floats_of_a_series():
    seconds = data.Subset(pd.Series([1.7e9 + 1, 1.7e9 + 2], [1, 0]), [0, 1])
    assert list(data.MapDataset(seconds, lambda x: x - 1.7e9)) == [1, 2]


def test_frames_go_by_position_and_become_float32():
    frame = pd.DataFrame(
        {"a": [1, 2, 3], "b": [0.5, 1.5, 2.5], "c": [True, False, True]}, [9, 4, 0]
    )
    x, y = data.TensorDataset(frame, frame["a"])[0]
    assert plain((x, y)) == [(rl.float32, [1, 0.5, 1]), (rl.int64, 1)]
    assert next(iter(data.DataLoader(frame, batch_size=2))).tolist() == [[1, 0.5, 1], [2, 1.5, 0]]
    assert data.WindowDataset(frame["b"], 2)[1].tolist() == [1.5, 2.5]


@pytest.mark.parametrize("values", [["x", "y"], pd.to_datetime(["2020-01-01", "2020-01-02"])])
def test_a_column_that_is_not_numbers_is_named(values):
    with pytest.raises(TypeError, match="column 'when'"):
        data.TensorDataset(pd.DataFrame({"a": [1, 2], "when": values}))


@pytest.mark.parametrize("columns", [(), (np.zeros(3), np.zeros(4)), (np.zeros(()),)])
def test_columns_must_have_the_same_rows(columns):
    with pytest.raises(ValueError, match="same number of rows"):
        data.TensorDataset(*columns)


@pytest.mark.parametrize("indices", [[3], [-4], [0.5], [True, False, True]])
def test_a_subset_checks_its_indices_at_once(indices):
    with pytest.raises(IndexError):
        data.Subset(range(3), indices)


def test_windows_match_numpy():
    series = np.arange(22).reshape(11, 2)
    expected = np.lib.stride_tricks.sliding_window_view(series, 4, axis=0)[::3].transpose(0, 2, 1)
    (batch,) = data.DataLoader(data.WindowDataset(series, 4, stride=3), batch_size=9)
    assert_array_equal(batch.numpy(), expected)
    assert len(data.WindowDataset(series, 12)) == 0
    assert list(data.DataLoader(data.WindowDataset("abc", 2), 2)) == [[["a", "b"], ["b", "c"]]]


def test_a_random_split_is_a_seeded_partition():
    def split(seed):
        parts = data.random_split(range(103), [0.5, 0.3, 0.2], rl.random.Generator(seed))
        return [list(part) for part in parts]

    assert list(map(len, split(0))) == [52, 31, 20]
    assert sorted(x for part in split(0) for x in part) == list(range(103))
    assert split(0) == split(0) != split(1)
    for lengths in ([50, 50], [0.5, 0.4], [104, -1], [1.5, -0.5]):
        with pytest.raises(ValueError, match="add up to 103"):
            data.random_split(range(103), lengths)


def test_collate_keeps_the_structure_and_picks_dtypes(device):
    pair = namedtuple("Pair", "left right")
    item = {
        "n": 1,
        "f": 0.5,
        "b": True,
        "ids": [1, 2],
        "p": pair(np.float64(1), "s"),
        "l": [np.ones(1, np.uint8), 2],
    }
    batch = data.default_collate([item, item])
    assert isinstance(batch["p"], pair)
    assert plain(batch) == {
        "n": (rl.int64, [1, 1]),
        "f": (rl.float32, [0.5, 0.5]),
        "b": (rl.bool, [True, True]),
        "ids": (rl.int64, [[1, 2], [1, 2]]),
        "p": [(rl.float64, [1, 1]), ["s", "s"]],
        "l": [(rl.uint8, [[1], [1]]), (rl.int64, [2, 2])],
    }


def test_collate_passes_gradients_on():
    x = rl.ones(2, requires_grad=True)
    data.default_collate([x, x * 3]).sum().backward()
    assert x.grad.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("items", "error", "message"),
    [
        ([{"ids": [1]}, {"ids": [1, 2]}], ValueError, r"item\['ids'\] needs the same shape"),
        ([(1, 2), (1,)], ValueError, "same length"),
        ([{"a": 1}, {"b": 1}], ValueError, "same keys"),
        ([(1, None)], TypeError, r"item\[1\]; got type NoneType"),
    ],
)
def test_collate_names_the_field_at_fault(items, error, message):
    with pytest.raises(error, match=message):
        data.default_collate(items)


def test_items_come_back_from_disk(tmp_path):
    items = [
        {
            "x": rl.arange(n).astype(rl.bfloat16),
            1: (np.ones((2, n), np.uint8).T, "é", None, [n, 0.5]),
        }
        for n in range(4)
    ]
    data.save_dataset(iter(items), tmp_path / "a b?.db")
    dataset = data.DiskDataset(tmp_path / "a b?.db")
    assert len(dataset) == 4
    for n in (0, 3):
        expected = [(rl.uint8, [[1, 1]] * n), "é", None, [n, 0.5]]
        assert plain(dataset[n]) == {"x": (rl.bfloat16, list(range(n))), 1: expected}


def test_a_data_set_that_the_first_release_saved_opens_whole():
    dataset = data.DiskDataset(Path(__file__).with_name("released") / "items.db")
    assert [plain(item) for item in dataset] == [
        {
            "image": (rl.float32, (np.arange(6 * n).reshape(2, n, 3) / 4).tolist()),
            "half": (rl.bfloat16, list(range(n))),
            "label": (rl.int8, -n),
            "mask": (rl.bool, [True, False][:n]),
            "text": "é" * n,
            "more": [None, [n, 0.5], True],
            "counts": {n: 1, (n, "a"): 2},  # The first key was a NumPy integer.
        }
        for n in range(3)
    ]


def test_a_named_tuple_keeps_its_names(tmp_path):
    pair = namedtuple("Pair", "left right")
    kept = data.save_dataset(
        [pair(1, pair(np.ones(2), "a")), pair(2, pair(np.zeros(2), "b"))], tmp_path / "a.db"
    )
    item = pickle.loads(pickle.dumps(kept[1]))
    assert (type(item).__name__, item.left, item.right.right) == ("Pair", 2, "b")
    batch = next(iter(data.DataLoader(kept, batch_size=2)))
    assert batch.left.tolist() == [1, 2] and batch.right.left.tolist() == [[1, 1], [0, 0]]


def test_saving_takes_the_items_that_indexing_gives(tmp_path):
    class Doubled(list):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    for dataset in (Doubled([1, 2]), {1: 4, 0: 2}):
        assert list(data.save_dataset(dataset, tmp_path / "set.db")) == [2, 4]


def test_a_file_that_has_shrunk_since_it_was_opened_says_so(tmp_path):
    dataset = data.save_dataset([1, 2], tmp_path / "set.db")
    data.save_dataset([1], tmp_path / "set.db")
    with pytest.raises(data.DataError, match="no longer has the 2 items"):
        dataset[1]


def test_a_failed_save_spares_the_earlier_file(tmp_path):
    dataset = data.save_dataset(pairs(), tmp_path / "set.db")
    with pytest.raises(TypeError, match="cannot store"):
        data.save_dataset([1, object()], tmp_path / "set.db")
    assert [path.name for path in tmp_path.iterdir()] == ["set.db"]
    batches = [plain(next(iter(data.DataLoader(x, 10, num_workers=1)))) for x in (dataset, pairs())]
    assert batches[0] == batches[1]


def test_another_kind_of_file_is_no_data_set(tmp_path):
    (tmp_path / "notes").write_text("words " * 100)
    with pytest.raises(data.DataError, match="notes"):
        data.DiskDataset(tmp_path / "notes")
