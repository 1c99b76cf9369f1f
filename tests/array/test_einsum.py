import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight.ir.node import ancestors, is_pending

EXPRESSIONS = [
    ("", [()]),
    ("ba", [(2, 3)]),
    ("iii->i", [(3, 3, 3)]),
    ("ijij->ji", [(2, 3, 2, 3)]),
    ("i...i", [(3, 2, 3)]),
    ("aB, Bc", [(2, 3), (3, 4)]),
    ("Ba,c", [(2, 3), (4,)]),
    (",i->i", [(), (3,)]),
    ("ij,ij->i", [(2, 1), (2, 3)]),
    ("ij,jk->k", [(2, 3), (3, 4)]),
    ("ij,jk", [(2, 0), (0, 4)]),
    ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
    ("i...,i...->...", [(2, 3, 1), (2, 4)]),
    ("bi,oij,bj->bo", [(2, 3), (4, 3, 5), (2, 5)]),
    ("ab,cd,bc,da", [(2, 3), (4, 5), (3, 4), (5, 2)]),
]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("subscripts", "shapes"), EXPRESSIONS)
def test_matches_numpy(subscripts, shapes, optimize, device, rng):
    arrays = [rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes]
    result = rl.einsum(subscripts, *map(rl.tensor, arrays), optimize=optimize)
    assert_array_equal(result.numpy(), np.einsum(subscripts, *arrays), strict=True)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.complex64])
def test_keeps_the_dtype(dtype, device):
    ones = np.ones((2, 256), dtype)
    result = rl.einsum("ij,kj", rl.tensor(ones), rl.tensor(ones))
    assert_array_equal(result.numpy(), np.einsum("ij,kj", ones, ones), strict=True)


def test_a_chain_is_contracted_from_its_narrow_end():
    tall, wide, vector = rl.ones((500, 2)), rl.ones((2, 500)), rl.ones(500)

    def largest(optimize):
        result = rl.einsum("ij,jk,k->i", tall, wide, vector, optimize=optimize)
        return max(node.size for node in ancestors([result._node], is_pending))

    assert (largest(True), largest(False)) == (1000, 250_000)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "one term for each operand"),
        ("i", [(2, 3)], "one label for each axis"),
        ("ijk...", [(2, 3)], "one label for each axis"),
        ("ij,jk", [(2, 3), (4, 5)], "one length for 'j'"),
        ("ii", [(1, 3)], "one length for 'i'"),
        ("...,...", [(2,), (3,)], "one length for '...'"),
        ("i1", [(2, 3)], "letters"),
        ("i->i->i", [(2,)], "letters"),
        ("ij->ii", [(2, 2)], "distinct"),
        ("ij->k", [(2, 2)], "occur in the inputs"),
        ("...i->i", [(2, 2)], "'...' for the rest"),
    ],
)
def test_bad_subscripts_are_explained(subscripts, shapes, message):
    with pytest.raises(rl.ShapeError, match=message):
        rl.einsum(subscripts, *map(rl.ones, shapes))
