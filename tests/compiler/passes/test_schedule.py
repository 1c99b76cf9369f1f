from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.host.sorting import Sort
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.reductions import Max
from tests.graphs import operations, planned


def test_independent_groups_keep_the_order_of_the_program():
    plan = planned(lambda x: (tanh(x), Max((0,))(x), exp(x)), (8,))
    assert operations(plan) == [("tanh",), ("max",), ("exp",)]


def test_a_write_in_place_waits_for_the_other_readers():
    plan = planned(lambda x: (tanh(x), Max((0,))(x)), (8,), donated={0})
    assert operations(plan) == [("max",), ("tanh",)]


def test_what_only_prepares_an_operand_runs_right_before_its_reader():
    def function(x):
        operand = exp(x)
        return matmul(operand, Sort(0, False)(x))

    assert operations(planned(function, (8, 8))) == [("sort",), ("exp",), ("contract",)]


def test_an_operand_of_two_groups_is_prepared_once_before_both():
    plan = planned(lambda x: (matmul(y := exp(x), x), matmul(x, y)), (8, 8))
    assert operations(plan) == [("exp",), ("contract",), ("contract",)]
