import pytest

from rushlight.compiler.ir.stages import Contraction, Map, Ready, Reduce
from rushlight.compiler.passes.lower.lowering import MAX_TERMS
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.host.sorting import Sort
from rushlight.ir.ops.movement import Concat, narrow, pad, reshape, transpose
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.reductions import Max
from tests.graphs import lowered, names, planned


def stages(function, *types):
    return lowered(function, *types)[1]


def kinds(function, *types):
    return [type(stage) for stage in stages(function, *types)]


def test_a_chain_of_pointwise_operations_is_one_stage():
    (stage,) = stages(lambda x, y: tanh(exp(x) * y), (4, 8), (8,))
    assert names(stage.nodes) == ["exp", "multiply", "tanh"]
    assert [access.strides for access in stage.reads] == [(8, 1), (0, 1)]


def test_views_only_change_strides_and_offsets():
    (stage,) = stages(lambda x: exp(transpose(narrow(x, 0, 1, 2))), (4, 8))
    (read,) = stage.reads
    assert (stage.shape, read.strides, read.offset) == ((8, 2), (1, 8), 8)
    assert stage.target.strides == (1, 8)  # The result is laid out as its operand is.


def test_a_reshape_that_strides_cannot_show_costs_a_stage():
    assert kinds(lambda x: exp(reshape(x, (32,))), (4, 8)) == [Map]
    assert kinds(lambda x: exp(reshape(transpose(x), (32,))), (4, 8)) == [Map, Map]


def test_a_shared_value_is_stored_only_if_it_is_costly():
    def shared(op):
        return lambda x: (Max((0,))(y := op(x)), Max((1,))(y))

    assert kinds(shared(lambda x: -x), (32, 32)) == [Reduce, Reduce]
    stored, *readers = stages(shared(exp), (32, 32))
    assert type(stored) is Map and [[*stage.needs] for stage in readers] == [[stored], [stored]]


def test_a_long_recipe_is_cut():
    def chain(x):
        for _ in range(3 * MAX_TERMS):
            x = tanh(x)
        return x

    sizes = [stage.value.size for stage in stages(chain, (8,))]
    assert len(sizes) > 1 and max(sizes) <= MAX_TERMS + 1


def test_a_product_reads_its_operands_from_memory():
    operand, product = stages(lambda a, b: matmul(exp(a), b), (4, 8), (8, 16))
    assert type(product) is Contraction and product.product.left.block is operand.target.block


def test_a_product_with_one_row_is_a_reduction():
    found = kinds(matmul, (1, 64), (64, 16))
    assert Reduce in found and Contraction not in found


def test_each_piece_of_a_concatenation_is_written_in_its_place():
    first, second = stages(lambda x, y: Concat(0)(exp(x), tanh(y)), (2, 8), (3, 8))
    assert first.target.block is second.target.block
    assert (first.target.offset, second.target.offset) == (0, 16)


def test_a_host_call_is_a_stage_of_its_own():
    assert kinds(lambda x: exp(Sort(0, False)(exp(x))), (8,)) == [Map, Ready, Map]


def test_an_empty_result_needs_no_stage():
    assert stages(exp, (0, 8)) == []


def test_a_stencil_of_a_stencil_is_one_stage():
    def smooth(x):
        return narrow(x, 0, 0, x.shape[0] - 1) + narrow(x, 0, 1, x.shape[0] - 1)

    assert len(planned(lambda x: smooth(smooth(x)), (100,)).kernels) == 1


@pytest.mark.parametrize(("side", "strides"), [(3, (1, 160, 40)), (30, (961, 31, 1))])
def test_short_padded_axes_go_outermost(side, strides):
    plan = planned(lambda x: pad(x, [(0, 1), (0, 1)]), (40, side, side))
    assert plan.results[0].layout.strides == strides
