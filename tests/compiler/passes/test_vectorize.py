from dataclasses import replace

import numpy as np

from rushlight.compiler.passes.vectorize import in_squares
from rushlight.ir.ops.movement import transpose
from rushlight.ir.ops.reductions import Max
from tests.graphs import TARGET, planned


def plus_transposed(x, y):
    return x + transpose(y)


def offsets(shape, access):
    return np.tensordot(access.strides, np.indices(shape), 1).ravel()


def test_the_vectors_of_a_reduction_follow_memory():
    (rows,), (columns,) = (planned(Max((axis,)), (32, 32)).kernels for axis in (1, 0))
    assert rows.along and not columns.along


def test_rows_much_shorter_than_a_vector_are_reduced_across():
    (kernel,) = planned(Max((1,)), (1024, 2), target=replace(TARGET, lanes=16)).kernels
    assert not kernel.along


def test_a_transposed_operand_is_walked_in_squares_that_cover_it():
    (kernel,) = planned(plus_transposed, (64, 128), (128, 64)).kernels
    shape, reads = in_squares(kernel.shape, kernel.reads)
    assert shape == (2, 4, 32, 32)
    straight, transposed = (offsets(shape, access) for access in reads)
    assert sorted(straight) == list(range(64 * 128))
    np.testing.assert_array_equal(transposed, straight % 128 * 64 + straight // 128)
