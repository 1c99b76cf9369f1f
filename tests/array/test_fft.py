import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl


def test_a_filter_is_learned_through_its_spectrum(device, rng):
    signal, wanted = rng.normal(size=(8, 9)), rng.normal(size=9)
    target = rl.tensor(np.fft.irfft(np.fft.rfft(signal) * np.fft.rfft(wanted), 9))
    taps = rl.zeros(9, dtype=rl.float64).requires_grad_()
    for _ in range(60):
        filtered = rl.fft.irfft(rl.fft.rfft(rl.tensor(signal)) * rl.fft.rfft(taps), n=9)
        (slope,) = rl.autograd.grad(((filtered - target) ** 2).mean(), [taps])
        taps = (taps - 0.3 * slope).detach().requires_grad_()
    assert_allclose(taps.numpy(), wanted, atol=1e-3)


def test_integers_are_transformed_in_single_precision():
    assert rl.fft.fft(rl.arange(4)).dtype is rl.complex64


def test_lengths_without_axes_apply_to_the_last_ones():
    assert rl.fft.fftn(rl.ones((2, 3, 4)), s=(5, -1)).shape == (2, 5, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: rl.fft.fft(x, n=0), ValueError, "at least one point"),
        (lambda x: rl.fft.irfft(x[:, :1]), ValueError, "at least one point"),
        (lambda x: rl.fft.fft(x, axis=2), IndexError, "axis 2"),
        (lambda x: rl.fft.hfft(x, norm="none"), ValueError, "'none'"),
        (lambda x: rl.fft.fftn(x, s=(2,), axes=(0, 1)), ValueError, "a length for each axis"),
        (lambda x: rl.fft.rfft(x * 1j), TypeError, "real signal"),
        (lambda x: rl.fft.fftfreq(0), ValueError, "positive n"),
        (lambda x: rl.fft.rfftfreq(4, dtype=rl.int32), TypeError, "int32"),
    ],
)
def test_bad_arguments_raise_at_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call(rl.ones((2, 3)))
