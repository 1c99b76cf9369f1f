"""Which float64 stays when the target has no instructions for it."""

import pytest

from rushlight.compiler.ir.kernels import FOR_TOTAL, Instruction
from rushlight.compiler.passes.legalize import legalized
from rushlight.compiler.target import Target
from rushlight.ir.dtypes import float32, float64

NARROW = Target("narrow", lanes=1, has_float64=False)


def total(wide=float64, detail=FOR_TOTAL, op="reduce", combine="add"):
    return (
        Instruction("load", float32, (), 0),
        Instruction("cast", wide, (0,), detail),
        Instruction(op, wide, (1,), combine, True),
        Instruction("cast", float32, (2,), per_row=True),
        Instruction("store", float32, (3,), 1, True),
    )


def test_the_total_of_a_float32_sum_is_narrowed_only_if_need_be():
    assert legalized(total(), NARROW) == total(float32)
    assert legalized(total(), Target("wide", lanes=1)) == total()


@pytest.mark.parametrize(
    "body",
    [
        total(detail=0),
        total(op="scan"),
        total(combine="multiply"),
        (*total()[:3], Instruction("store", float64, (2,), 1, True)),
    ],
    ids=["asked for", "scan", "product", "stored wide"],
)
def test_other_float64_stays(body):
    assert legalized(body, NARROW) == body
