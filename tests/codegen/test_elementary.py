import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from tests.codegen.accuracy import FUNCTIONS, errors_in_ulp, worst_error

INFO = np.finfo(np.float32)
EDGES = [0, INFO.smallest_subnormal, INFO.tiny, 1, 4, 87.4, 88.72, 88.73, 103.9, 104.1, 2**20]
EDGES = np.array([*EDGES, INFO.max, np.inf, np.nan, *np.arange(1, 50) * np.pi / 2], np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_ulp_over_the_whole_range(name):
    error, place = worst_error(name, step=8191)
    assert error <= 4, place
    assert errors_in_ulp(name, np.concatenate([EDGES, -EDGES])).max() <= 4


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_scalar_gives_the_bits_of_a_vector(name, rng):
    function, x = FUNCTIONS[name][0], rl.tensor(rng.uniform(0, 5, 20).astype(np.float32))
    assert_array_equal([function(value).item() for value in x], function(x).numpy())


def test_a_power_of_the_base_has_a_whole_logarithm():
    twos, tens = np.arange(-149, 128), np.arange(0, 11)
    assert_array_equal(rl.log2(rl.tensor((2.0**twos).astype(np.float32))).numpy(), twos)
    assert_array_equal(rl.log10(rl.tensor((10.0**tens).astype(np.float32))).numpy(), tens)
