from dataclasses import replace

from rushlight.ir.dtypes import int64
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Max, Sum
from tests.graphs import TARGET, planned


def test_the_vectors_of_a_reduction_follow_memory():
    (rows,), (columns,) = (planned(Max((axis,)), (32, 32)).kernels for axis in (1, 0))
    assert rows.along and not columns.along


def test_rows_much_shorter_than_a_vector_are_reduced_across():
    (kernel,) = planned(Max((1,)), (1024, 2), target=replace(TARGET, lanes=16)).kernels
    assert not kernel.along


def test_gathered_rows_are_reduced_along_memory():
    def products(table, weights):
        rows = Gather(0)(table, cast(weights, int64))
        return Sum((1,))(rows * weights)

    (kernel,) = planned(products, (50, 16), (1000, 1)).kernels
    assert kernel.along


def test_the_channels_of_a_pixel_join_the_next_axis():
    *_, kernel = planned(lambda x, mean: x - mean, (100, 80, 3), (3,)).kernels
    assert kernel.shape == (100, 240)


def test_a_group_of_channels_is_reduced_after_the_pixels():
    first, second = planned(Sum((1, 3)), (2, 1024, 8, 4)).kernels
    assert (first.outer, first.inner, first.along) == ((2, 32), (1024,), False)
    assert second.flops < 100
