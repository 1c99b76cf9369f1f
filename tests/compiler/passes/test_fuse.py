from dataclasses import replace

import pytest

from rushlight.compiler.passes.fuse import LoopMap, Refused, _composed, _pair, fuse
from rushlight.ir.ops.composites.normalization import Softmax
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.host.sorting import Sort
from rushlight.ir.ops.movement import reshape, transpose
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.reductions import Max
from tests.graphs import TARGET, lowered


def groups(function, *types, target=TARGET):
    return fuse(lowered(function, *types, target=target)[1], target, set())


def test_the_stages_of_a_softmax_share_their_rows():
    (group,) = groups(Softmax((1,)), (4, 8))
    assert (group.shape, group.inner, len(group.reductions)) == ((4, 8), {1}, 2)


def test_a_pointwise_consumer_is_an_epilogue_where_the_target_has_them():
    def layer(a, b):
        return tanh(matmul(a, b))

    (group,) = groups(layer, (4, 8), (8, 16))
    assert group.contraction and len(group.members) == 2
    assert len(groups(layer, (4, 8), (8, 16), target=replace(TARGET, has_epilogues=False))) == 2


def test_a_wide_product_is_transposed_apart_from_its_epilogue():
    def kernels(columns):
        def function(a, b):
            return transpose(reshape(matmul(a, b), (2, 16, columns)))

        return lowered(function, (32, 8), (8, columns), fresh_outputs=True)[0].kernels

    assert [x.kind for x in kernels(16)] == ["contraction"]
    assert [x.kind for x in kernels(64)] == ["contraction", "map"]


def test_a_reshape_between_two_stages_splits_a_loop():
    (group,) = groups(lambda x: (y := exp(x), Max((1,))(reshape(y, (2, 3)))), (6,))
    assert (group.shape, group.inner) == ((2, 3), {1})
    assert [*group.members.values()] == [
        (LoopMap(0, 3), LoopMap(0, 1)),
        (LoopMap(0, 1), LoopMap(1, 1)),
    ]


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (lambda x: (y := exp(x)) + transpose(y), (8, 8), "in another order"),
        (lambda x: matmul(exp(x), x), (8, 8), "reads its operands many times"),
        (lambda x: Max((1,))(matmul(x, x)), (8, 8), "cannot be an epilogue"),
        (lambda x: Sort(0, False)(exp(x)), (8,), "works on whole arrays"),
        (lambda x: x - Max((0,))(x), (64, 64), "rows are not contiguous"),
    ],
)
def test_a_refusal_gives_its_reason(function, shape, reason):
    assert any(reason in group.reason for group in groups(function, shape))


def test_no_group_both_feeds_another_and_needs_it():
    found = groups(lambda x: (y := exp(x)) * Sort(0, False)(y), (8,))
    assert [len(group.members) for group in found] == [1, 1, 1]
    assert list(found[2].producers) == found[:2]


def test_walks_are_paired_only_if_their_loops_divide_each_other():
    assert _pair((6,), (1,), (2, 3), (3, 1)) == [
        (3, LoopMap(0, 1), LoopMap(1, 1)),
        (2, LoopMap(0, 3), LoopMap(0, 1)),
    ]
    with pytest.raises(Refused, match="another order"):
        _pair((3, 2), (2, 1), (2, 3), (3, 1))
    with pytest.raises(Refused, match="only part"):
        _pair((6,), (1,), (3,), (1,))


def test_composed_maps_multiply_their_scales():
    outer, own = (LoopMap(0, 3), None, LoopMap(1, 2)), (LoopMap(2, 4), None)
    assert _composed(outer, own) == (LoopMap(2, 12), None, None)
