from rushlight.compiler.ir.printing import Printer
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.movement import flip, narrow, transpose
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.reductions import Max
from tests.graphs import lowered


def printer(function, *types, **options):
    return Printer(*lowered(function, *types, **options))


def test_stages_and_kernels():
    printed = printer(lambda x: x - Max((1,))(x), (4, 8))
    assert printed.stages().splitlines() == [
        "stages(arg0: float32[32]) {",
        "  for (i0<4) t0[i0] = reduce<maximum>(i1<8) arg0[8*i0 + i1]",
        "  for (i0<4, i1<8) out0[8*i0 + i1] = subtract(arg0[8*i0 + i1], t0[i0])",
        "  return out0",
        "}",
    ]
    assert printed.kernels().splitlines() == [
        "plan(arg0: float32[32]) {",
        "  out0: float32[32] returned",
        "  kernel 0: row",
        "    for (i0<4) along (i1<8)",
        "      %0 = arg0[8*i0 + i1] : float32",
        "      %1 = reduce<maximum>(%0) : float32, per row",
        "      %2 = subtract(%0, %1) : float32",
        "      out0[8*i0 + i1] = %2",
        "  return out0",
        "}",
    ]


def test_offsets_and_negative_strides():
    assert "arg0[-i0 + 4]" in printer(lambda x: exp(flip(narrow(x, 0, 2, 3), (0,))), (8,)).stages()


def test_a_block_has_one_name_at_both_levels():
    printed = printer(lambda x: matmul(tanh(matmul(x, x)), x), (8, 8))
    assert "t0[" in printed.stages() and "t0" not in printed.kernels().replace("out0", "")
    assert "t1[" in printed.stages() and "t1: float32[64] at arena" in printed.kernels()


def test_homes_and_prepacked_copies():
    assert "out0: float32[8] over arg0" in printer(exp, (8,), donated={0}).kernels()
    text = printer(lambda x, w: matmul(x, transpose(w)), (4, 8), (40, 8), constant={1}).kernels()
    assert "arg2: float32[384] = prepacked(arg1, panel=16)" in text
    assert "arg2[16*k0 + 128*(i2/16) + i2%16]" in text
