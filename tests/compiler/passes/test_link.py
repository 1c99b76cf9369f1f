import struct

from rushlight.compiler import Signature, plan
from rushlight.compiler.passes.link import ARENA, FIRST_GIVEN, Linker, Place, bases_format
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.control.recurrence import Recurrence
from rushlight.ir.ops.movement import narrow
from rushlight.ir.ops.pointwise import exp
from tests.graphs import TARGET, frozen, planned, signature


def test_arguments_come_first_then_new_results_and_temporaries_are_in_the_arena():
    linked = planned(lambda x, y: matmul(exp(x), y), (8, 8), (8, 8))
    linker, product = Linker.of(linked), linked.kernels[-1]
    slots = [linker.place_of(x).slot for x in (*product.reads, *product.writes)]
    assert slots == [ARENA, FIRST_GIVEN + 1, FIRST_GIVEN + 2]


def test_an_offset_is_in_bytes():
    linked = planned(lambda x: exp(narrow(x, 0, 3, 2)), (8, 8))
    assert Linker.of(linked).place_of(linked.kernels[0].reads[0]) == Place(FIRST_GIVEN, 3 * 8 * 4)


def test_a_result_in_place_has_the_base_of_its_argument():
    linked = planned(exp, (8,), donated={0})
    assert Linker.of(linked).locate(linked.results[0].block) == Place(FIRST_GIVEN)


def test_a_number_is_its_own_base():
    graph = frozen(lambda x, scale: x * scale, (8,), ())
    linked = plan(graph, Signature((signature(graph).layouts[0], None)), TARGET)
    assert Linker.of(linked).locate(linked.arguments[1]).is_number
    bases = bases_format(linked).pack(0, 1, 2, 0.5, 3)
    assert bases == struct.pack("QQQdQ", 0, 1, 2, 0.5, 3)


def test_a_slice_in_a_recurrence_moves_with_the_turn():
    step = frozen(lambda state, x: state + x, (8,), (8,))
    linked = planned(Recurrence(step, 1, 1, False).results, (8,), (5, 8))
    linker, loop = Linker.of(linked), linked.kernels[-1]
    sequence, counter = loop.body.arguments[1], Place(9, is_number=True)
    assert linker.inside(loop, 3).locate(sequence) == Place(FIRST_GIVEN + 1, 3 * 32)
    counted = linker.inside(loop, counter).locate(sequence)
    assert counted == Place(FIRST_GIVEN + 1, shifts=((counter, 32),))
