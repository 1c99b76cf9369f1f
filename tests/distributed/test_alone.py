"""What needs no MPI. The tests with several ranks are among the parity tests."""

import pytest

import rushlight as rl
from rushlight import distributed


def test_a_lone_process_is_a_world_of_one():
    assert (distributed.rank(), distributed.world_size()) == (0, 1)
    assert distributed.all_gather("a") == [distributed.broadcast("a")] == ["a"]
    model = distributed.DataParallel(rl.nn.Linear(2, 1))
    model(rl.ones((3, 2))).sum().backward()
    assert model.module.weight.grad.tolist() == [[3, 3]]


@pytest.mark.parametrize(("drop_last", "each", "distinct"), [(False, 4, 10), (True, 3, 9)])
def test_the_ranks_samplers_share_out_each_epoch(drop_last, each, distinct):
    samplers = [
        distributed.DistributedSampler(range(10), 3, r, drop_last=drop_last) for r in range(3)
    ]
    first, second = ([list(sampler) for sampler in samplers] for _ in range(2))
    for shares in (first, second):
        assert [len(share) for share in shares] == [len(samplers[0])] * 3 == [each] * 3
        assert len({index for share in shares for index in share}) == distinct
    samplers[1].set_epoch(0)
    assert list(samplers[1]) == first[1] != second[1]


@pytest.mark.parametrize(
    ("x", "op", "error"),
    [
        (1.0, "sum", TypeError),
        (rl.arange(2), "mean", TypeError),
        (rl.ones(2), "median", ValueError),
    ],
)
def test_all_reduce_refuses_alone_what_it_would_in_company(x, op, error):
    with pytest.raises(error):
        distributed.all_reduce(x, op)
