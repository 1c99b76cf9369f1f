"""The ends of a convolution."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "taps",
    [[np.inf, 1, 2, 3], [1, 2, -np.inf], [1, np.nan], [np.inf], [np.inf, np.inf, 2, -np.inf, 1]],
)
@pytest.mark.parametrize("signal", [[1.0, 2, 3, 4, 5, 6], [0.0, -1, 2, np.inf, -2, -3]])
def test_a_tap_that_is_not_finite_spoils_only_the_results_that_it_is_in(signal, taps, mode):
    signal = np.array(signal)
    assert_array_equal(rl.convolve(signal, np.array(taps), mode), np.convolve(signal, taps, mode))


def test_an_infinite_complex_tap_spares_the_results_before_it():
    assert rl.convolve(rl.tensor([1j, 2, 3]), [2, np.inf])[0].item() == 2j
