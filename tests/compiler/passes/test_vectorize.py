from dataclasses import replace

import numpy as np

from rushlight.ir.ops.movement import transpose
from rushlight.ir.ops.reductions import Max
from tests.graphs import TARGET, operations, planned


def plus_transposed(x, y):
    return x + transpose(y)


def offsets(kernel, access):
    return np.tensordot(access.strides, np.indices(kernel.shape), 1).ravel()


def test_the_vectors_of_a_reduction_follow_memory():
    (rows,), (columns,) = (planned(Max((axis,)), (32, 32)).kernels for axis in (1, 0))
    assert rows.along and not columns.along


def test_rows_much_shorter_than_a_vector_are_reduced_across():
    (kernel,) = planned(Max((1,)), (1024, 2), target=replace(TARGET, lanes=16)).kernels
    assert not kernel.along


def test_a_transposed_operand_is_walked_in_squares_that_cover_it():
    (kernel,) = planned(plus_transposed, (64, 128), (128, 64)).kernels
    assert kernel.shape == (2, 4, 32, 32)
    straight, transposed = (offsets(kernel, access) for access in kernel.reads)
    assert sorted(straight) == list(range(64 * 128))
    np.testing.assert_array_equal(transposed, straight % 128 * 64 + straight // 128)


def test_a_target_without_vectors_gets_no_squares():
    plan = planned(plus_transposed, (64, 128), (128, 64), target=replace(TARGET, lanes=1))
    assert plan.kernels[0].shape == (64, 128)


def test_a_small_strided_operand_is_copied_only_if_it_is_read_many_times():
    assert len(operations(planned(plus_transposed, (2, 16, 16), (16, 16)))) == 1
    copy, reader = planned(plus_transposed, (256, 16, 16), (16, 16)).kernels
    assert copy.writes[0].block.size == 256
    assert all(access.strides[-1] == 1 for access in reader.reads)
