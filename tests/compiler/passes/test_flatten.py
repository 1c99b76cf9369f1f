from math import prod

from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.movement import permute
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.reductions import Max
from tests.graphs import planned


def only_kernel(function, *types):
    (kernel,) = planned(function, *types).kernels
    return kernel


def steps(kernel):
    return [step.op for step in kernel.body]


def test_equal_steps_appear_once():
    assert steps(only_kernel(lambda x: x * x + x, (8,))) == ["load", "multiply", "add", "store"]


def test_a_value_inside_a_group_is_stored_only_for_readers_outside_it():
    def function(x):
        return (y := exp(x)) - Max((1,))(y), y

    inside, outside = only_kernel(lambda x: function(x)[0], (4, 8)), only_kernel(function, (4, 8))
    assert (len(inside.reads), len(inside.writes)) == (1, 1)
    assert (len(outside.reads), len(outside.writes)) == (1, 2)


def test_loops_merge_where_every_operand_allows_it():
    assert only_kernel(lambda x: exp(permute(x, (2, 0, 1))), (2, 3, 16)).shape == (96,)
    assert only_kernel(lambda x, y: x + y, (2, 3, 16), (16,)).shape == (6, 16)


def test_work_on_a_reduced_value_is_done_once_for_each_row():
    kernel = only_kernel(lambda x: x - tanh(Max((1,))(x)), (4, 8))
    assert (kernel.kind, kernel.outer, kernel.inner) == ("row", (4,), (8,))
    assert [step.op for step in kernel.body if step.per_row] == ["reduce", "tanh"]


def test_a_contraction_has_a_batch_only_where_its_right_operand_moves():
    shared = only_kernel(lambda a, b: tanh(matmul(a, b)), (3, 4, 8), (1, 8, 16))
    assert (prod(shared.batch), shared.rows, shared.columns) == (1, (12,), 16)
    assert steps(shared) == ["product", "tanh", "store"]
    own = only_kernel(matmul, (3, 4, 8), (3, 8, 16))
    assert (own.batch, own.rows, own.columns) == ((3,), (4,), 16)
