import itertools
import sys
import threading

import numpy as np
import pytest

import rushlight as rl
from rushlight import data


def lists(batches):
    return [batch.tolist() for batch in batches]


class Noisy:
    """Item `i` is `i` plus a random fraction."""

    def __init__(self):
        self.fetched = []

    def __len__(self):
        return 11

    def __getitem__(self, index):
        self.fetched.append(index)
        return index + rl.random.uniform()


class NoisyStream(data.IterableDataset):
    def __iter__(self):
        return (index + rl.random.uniform() for index in range(11))


@pytest.mark.parametrize("source", [range(5), np.arange(5), dict.fromkeys(range(5)).keys()])
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_come_in_order(source, workers):
    for drop_last, expected in ((False, [[0, 1], [2, 3], [4]]), (True, [[0, 1], [2, 3]])):
        loader = data.DataLoader(source, 2, drop_last=drop_last, num_workers=workers)
        assert lists(loader) == lists(loader) == expected
        assert len(loader) == len(expected)


def test_an_empty_data_set_has_no_batches():
    assert list(data.DataLoader([], 4, shuffle=True)) == []


def test_each_pass_is_a_new_permutation_that_the_seed_repeats():
    def passes(seed):
        rl.random.seed(seed)
        loader = data.DataLoader(range(50), 50, shuffle=True)
        return lists(loader) + lists(loader)

    first, second = passes(0)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    assert passes(0) == [first, second] != passes(1)


def test_a_loader_with_a_generator_leaves_the_default_one_alone():
    before = rl.random.default_generator.get_state()
    list(data.DataLoader(Noisy(), 4, shuffle=True, generator=rl.random.Generator(0)))
    assert rl.random.default_generator.get_state() == before


@pytest.mark.parametrize("kind", [Noisy, NoisyStream])
def test_workers_change_no_batch(kind):
    def run(workers):
        rl.random.seed(0)
        loader = data.DataLoader(kind(), 3, shuffle=kind is Noisy, num_workers=workers)
        return [(batch + rl.random.uniform()).tolist() for batch in loader]

    assert run(0) == run(1) == run(3)


LOADERS = {
    "shuffled": lambda g: data.DataLoader(Noisy(), 3, shuffle=True, generator=g, num_workers=2),
    "stream": lambda g: data.DataLoader(NoisyStream(), 3, generator=g),
    "unbatched": lambda g: data.DataLoader(Noisy(), None, True, generator=g, num_workers=2),
    "weighted": lambda g: data.DataLoader(
        Noisy(), 3, sampler=data.WeightedRandomSampler(range(11), 11, generator=g)
    ),
}


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("taken", [0, 2, 4])
def test_a_saved_position_resumes(name, taken, tmp_path):
    loader = LOADERS[name](rl.random.Generator(0))
    batches = iter(loader)
    list(itertools.islice(batches, taken))
    rl.save(loader.state_dict(), tmp_path / "position")
    expected = lists(batches), lists(loader)

    resumed = LOADERS[name](rl.random.Generator(1))
    resumed.load_state_dict(rl.load(tmp_path / "position"))
    assert (lists(resumed), lists(resumed)) == expected


def test_resuming_does_not_load_what_it_skips():
    loader = data.DataLoader(Noisy(), 4)
    loader.load_state_dict({"seed": 0, "batches": 2, "generator": None})
    list(loader)
    assert loader.dataset.fetched == [8, 9, 10]


def test_an_abandoned_pass_starts_again():
    loader = data.DataLoader(range(4), 2)
    assert next(iter(loader)).tolist() == next(iter(loader)).tolist() == [0, 1]


def test_portions_share_out_each_batch():
    loader = data.DataLoader(range(6), 5)
    parts = [
        [(x.batch.tolist(), x.size, x.whole) for x in loader.portions(0, 0, r, 2)] for r in (0, 1)
    ]
    assert parts == [[([0, 1], 2, 5), ([5], 0, 1)], [([2, 3, 4], 3, 5), ([5], 1, 1)]]


def test_portions_come_from_a_subclass_that_changes_the_batches():
    class Negated(data.DataLoader):
        def __iter__(self):
            return (-batch for batch in super().__iter__())

    def part(kind):
        loader = kind(range(12), 4, shuffle=True, generator=rl.random.Generator(0))
        return np.array([x.batch.tolist() for x in loader.portions(7, 1, 1, 2)])

    np.testing.assert_array_equal(part(Negated), -part(data.DataLoader), strict=True)


def test_prefetching_runs_ahead_by_a_bounded_amount_and_ends():
    fetched, third = [], threading.Event()

    def note(index):
        fetched.append(index)
        if index == 2:
            third.set()
        return index

    batches = iter(data.DataLoader(data.MapDataset(range(1000), note), num_workers=1))
    next(batches)
    assert third.wait(timeout=60)
    del batches
    for thread in threading.enumerate():
        if thread.name.startswith("rushlight-loader"):
            thread.join(timeout=60)
            assert not thread.is_alive()
    assert fetched == [0, 1, 2]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_comes_after_the_good_batches(workers):
    dataset = data.MapDataset([1, 1, 0, 1], lambda x: 1 // x)
    batches = iter(data.DataLoader(dataset, num_workers=workers))
    assert lists(itertools.islice(batches, 2)) == [[1], [1]]
    with pytest.raises(ZeroDivisionError):
        next(batches)


def test_collate_fn_gets_the_items_and_has_the_last_word():
    assert list(data.DataLoader(["a", "bc", "d"], 2, collate_fn="".join)) == ["abc", "d"]


def test_a_sampler_may_be_endless_or_give_keys():
    endless = data.DataLoader(range(3), 2, sampler=itertools.cycle([2, 0, 1]), num_workers=1)
    assert lists(itertools.islice(endless, 3)) == [[2, 0], [1, 2], [0, 1]]
    assert lists(data.DataLoader({"a": 1, "b": 2}, 2, sampler=["b", "a"])) == [[2, 1]]


def test_keys_that_are_tuples_reach_the_data_set_whole():
    table = np.arange(6).reshape(2, 3)
    assert lists(data.DataLoader(table, 2, sampler=[(0, 1), (1, 2)])) == [[1, 5]]


def test_ready_made_batches_keep_their_form_and_are_shared_out_by_rows():
    item = {"x": [np.arange(3), np.ones(3)], "names": np.array(["a", "b", "c"]), "step": 4}
    (batch,) = data.DataLoader([item], batch_size=None)
    assert [type(x) for x in batch["x"]] == [rl.Tensor] * 2
    assert (batch["names"].tolist(), batch["step"]) == (["a", "b", "c"], 4)
    loader = data.DataLoader([[np.arange(3), np.arange(3, 6)]], batch_size=None)
    ((mine, size, whole),) = loader.portions(0, 0, 1, 2)
    assert (lists(mine), size, whole) == ([[1, 2], [4, 5]], 2, 3)


def test_a_stuck_worker_times_out():
    release = threading.Event()
    dataset = data.MapDataset([60], release.wait)
    try:
        with pytest.raises(TimeoutError, match="0.01 seconds"):
            list(data.DataLoader(dataset, num_workers=1, timeout=0.01))
    finally:
        release.set()


def test_a_data_set_with_getitems_is_asked_once_for_each_batch():
    class Table(list):
        def __getitems__(self, keys):
            return [{"label": key, "batch": len(keys)} for key in keys]

    (batch,) = data.DataLoader(Table(range(3)), 3)
    assert (batch["label"].tolist(), batch["batch"].tolist()) == ([0, 1, 2], [3, 3, 3])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"num_workers": -1},
        {"batch_size": None, "drop_last": True},
        {"timeout": 1},
        {"num_workers": 1, "worker_init_fn": print},
        {"shuffle": True, "sampler": [0]},
        {"batch_size": 2, "batch_sampler": [[0]]},
        {"dataset": iter([1]), "shuffle": True},
    ],
)
def test_senseless_options_raise(options):
    with pytest.raises(ValueError):
        data.DataLoader(**{"dataset": range(3), **options})


def test_weighted_draws_follow_the_weights():
    generator = rl.random.Generator(0)
    draws = list(data.WeightedRandomSampler(rl.tensor([1.0, 0, 3]), 4000, generator=generator))
    np.testing.assert_allclose(np.bincount(draws) / 4000, [0.25, 0, 0.75], atol=0.03)
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]
    for weights in ([1, -1], [0, 0], [1, np.nan], [[1, 1]], [1, 0]):
        with pytest.raises(ValueError, match="weights"):
            data.WeightedRandomSampler(weights, 2, replacement=False)


def test_random_samplers_cover_what_they_should():
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert sorted(data.SubsetRandomSampler([5, 9, 7])) == [5, 7, 9]
    drawn = list(data.RandomSampler(range(99), True, generator=rl.random.Generator(0)))
    assert len(set(drawn)) < len(drawn) == 99


def test_a_thread_may_record_work_at_any_moment_of_anothers_plan():
    """As a prefetch thread does. Here it comes in after each call that stores a result."""
    total, count = rl.zeros(2).materialize(), 0

    def cut_in(frame, event, _):
        nonlocal total, count
        if event in ("return", "c_return") and frame.f_code.co_name in ("store", "commit"):
            total, count = total + 1 + 1, count + 2

    sys.setprofile(cut_in)
    try:
        (rl.ones(2) * 2).materialize()
    finally:
        sys.setprofile(None)
    assert count and (total + 1).tolist() == [count + 1] * 2
