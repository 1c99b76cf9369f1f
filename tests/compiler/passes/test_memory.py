from itertools import combinations

from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.host.sorting import Sort
from rushlight.ir.ops.movement import transpose
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.reductions import Max
from tests.graphs import planned


def homes(plan):
    """For each result, the argument that it takes over, or `None`."""
    found = [plan.memory.home(result.block) for result in plan.results]
    return [home.index if home.kind == "argument" else None for home in found]


def powers(count):
    def function(x):
        y = x
        for _ in range(count):
            y = matmul(y, x)
        return y

    return function


def test_a_result_takes_over_only_a_donated_argument():
    assert homes(planned(lambda x, y: x + y, (8,), (8,))) == [None]
    plan = planned(lambda x, y: x + y, (8,), (8,), donated={1})
    assert homes(plan) == [1] and plan.peak_bytes == 0


def test_an_argument_that_is_read_in_another_order_is_not_overwritten():
    assert homes(planned(lambda x: x + transpose(x), (8, 8), donated={0})) == [None]
    assert homes(planned(lambda x: matmul(x, x), (8, 8), donated={0})) == [None]


def test_only_the_last_reader_overwrites():
    assert homes(planned(lambda x: (exp(x), tanh(x)), (8,), donated={0})) == [None, 0]


def test_an_argument_that_is_also_a_result_is_kept():
    assert homes(planned(lambda x: (exp(x), x), (8,), donated={0})) == [None, 0]


def test_nothing_is_overwritten_before_a_call_that_may_raise():
    plan = planned(lambda x: (y := exp(x), Sort(0, False)(y)), (8,), donated={0})
    assert homes(plan) == [None, None] and plan.memory.reversible == len(plan.kernels)


def test_a_run_is_reversible_up_to_its_first_write_in_place():
    plan = planned(lambda x: (exp(x), Max((0,))(x)), (8,), donated={0})
    assert (len(plan.kernels), plan.memory.reversible) == (2, 1)


def test_the_arena_does_not_grow_with_the_length_of_a_chain():
    short, long = (planned(powers(count), (16, 16)) for count in (4, 12))
    assert 0 < short.arena_bytes == long.arena_bytes


def test_the_temporaries_of_one_kernel_do_not_overlap():
    plan = planned(powers(6), (16, 16))
    starts = plan.memory.arena_offsets
    pairs = [
        (starts[a], a.nbytes, starts[b], b.nbytes)
        for kernel in plan.kernels
        for a, b in combinations({x.block for x in kernel.reads + kernel.writes} & {*starts}, 2)
    ]
    assert pairs and all(a + m <= b or b + n <= a for a, m, b, n in pairs)
