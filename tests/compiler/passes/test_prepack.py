from dataclasses import replace

import numpy as np

from rushlight.compiler.passes.prepack import Packing
from rushlight.ir.dtypes import float32
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.movement import transpose
from tests.graphs import TARGET, computed, planned

SHAPES = (4, 8), (40, 8)


def linear(x, weight):
    return matmul(x, transpose(weight))


def test_a_weight_that_each_run_rearranges_is_packable():
    plan = planned(linear, *SHAPES)
    assert (plan.packable, plan.packings) == ((1,), ())
    assert planned(linear, *SHAPES, donated={1}).packable == ()
    assert planned(matmul, (4, 8), (8, 40)).packable == ()


def test_a_constant_weight_is_read_from_one_more_argument():
    plan = planned(linear, *SHAPES, constant={1})
    (packing,), (kernel,) = plan.packings, plan.kernels
    assert (packing.argument, packing.panel) == (1, 16)
    assert kernel.product.is_in_panels and kernel.product.right.block is plan.arguments[2]


def test_two_products_share_a_copy():
    plan = planned(lambda x, w: (linear(x, w), linear(-x, w)), *SHAPES, constant={1})
    assert len(plan.packings) == 1


def test_a_target_without_panels_packs_nothing():
    plan = planned(linear, *SHAPES, constant={1}, target=replace(TARGET, panel_vectors=()))
    assert (plan.packable, plan.packings) == ((), ())


def test_the_copy_has_its_panels_outermost_and_zeros_in_the_last():
    matrix = np.arange(1, 11, dtype=np.float32).reshape(2, 5)
    packing = Packing(0, (2, 5), (5, 1), 0, panel=4, dtypes=(float32,))
    (copy,) = computed(packing.graph("reference").freeze(), matrix)
    assert copy.shape == packing.packed_shape
    assert copy[..., 0].tolist() == [[[1, 2, 3, 4], [6, 7, 8, 9]], [[5, 0, 0, 0], [10, 0, 0, 0]]]
