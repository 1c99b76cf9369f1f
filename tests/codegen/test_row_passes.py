from rushlight.codegen.body import needed
from rushlight.codegen.row_passes import kept_values, ready_steps, row_passes
from rushlight.compiler.ir.kernels import Instruction
from rushlight.ir.dtypes import float32


def step(op, *args, detail=0, per_row=False):
    return Instruction(op, float32, args, detail, per_row=per_row)


SOFTMAX = (
    step("load"),
    step("reduce", 0, detail="maximum", per_row=True),
    step("subtract", 0, 1),
    step("exp", 2),
    step("reduce", 3, detail="add", per_row=True),
    step("divide", 3, 4),
    step("store", 5, detail=1),
    step("log", 4, per_row=True),
    step("store", 7, detail=2, per_row=True),
)


def test_what_follows_a_reduction_takes_another_pass():
    assert row_passes(SOFTMAX) == [[1], [4], [6]]


def test_a_scan_is_written_in_its_own_pass():
    body = step("load"), step("scan", 0, detail="add"), step("store", 1, detail=1)
    assert row_passes(body) == [[1, 2]]


def test_an_exponential_is_kept_and_a_load_is_repeated():
    assert kept_values(SOFTMAX) == {3: 1}


def test_steps_of_the_whole_row_wait_for_their_reductions():
    assert ready_steps(SOFTMAX, [1]) == []
    assert ready_steps(SOFTMAX, [1, 4]) == [7, 8]


def test_known_steps_are_not_needed_again():
    assert needed(SOFTMAX, [6], known={3, 4}) == [5, 6]


def test_every_load_comes_before_the_first_write():
    body = step("load"), step("store", 0, detail=1), step("load", detail=1), step("store", 2)
    assert needed(body, [1, 3]) == [0, 2, 1, 3]
