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


@pytest.mark.parametrize("taps", [[3.0, 1, 2], [np.inf, 1, 2]])
def test_gradients_reach_both_operands_from_the_ends_too(taps):
    signal, seed = np.arange(1.0, 6), np.arange(1.0, 8)
    _, pullback = rl.vjp(rl.convolve, rl.tensor(signal), rl.tensor(np.array(taps)))
    for found, other in zip(pullback(rl.tensor(seed)), (taps, signal), strict=True):
        assert_array_equal(found, np.correlate(seed, other))


def test_mapped_and_compiled_convolutions_have_the_same_values_and_gradients():
    signals, taps = np.arange(1.0, 11).reshape(2, 5), np.array([[np.inf, 1, 2], [1, 2, 3]])
    both = rl.value_and_grad(lambda x, w: rl.convolve(x, w)[-3:].sum(), 1)
    values, slopes = rl.compile(rl.vmap(both))(rl.tensor(signals), rl.tensor(taps))
    assert_array_equal(values, [y[-3:].sum() for y in map(np.convolve, signals, taps)])
    assert_array_equal(slopes, signals[:, :-4:-1].cumsum(1))
