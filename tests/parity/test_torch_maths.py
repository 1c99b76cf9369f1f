"""Gradients that rest on a convention agree with PyTorch's."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight as rl

FUNCTIONS = {
    "cholesky": lambda xp, x: xp.linalg.cholesky(x),
    "eigh": lambda xp, x: xp.abs(xp.linalg.eigh(x)[1]),
    "eigvalsh": lambda xp, x: xp.linalg.eigvalsh(x),
    "slogdet": lambda xp, x: xp.linalg.slogdet(x)[0] * xp.linalg.slogdet(x)[1],
    "inv": lambda xp, x: xp.linalg.inv(x),
    "irfft": lambda xp, x: xp.fft.irfft(x, n=5),
}


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_at_a_hermitian_leaf(name, is_complex, device, rng):
    root = rng.normal(size=(4, 4)) + (1j * rng.normal(size=(4, 4)) if is_complex else 0)
    matrix, weights = root @ root.conj().T + np.eye(4), rng.normal(size=(4, 1))
    gradients = []
    for xp in (rl, torch):
        x = xp.tensor(matrix, requires_grad=True)
        (xp.abs(FUNCTIONS[name](xp, x) * xp.tensor(weights) + 1) ** 2).sum().backward()
        gradients.append(np.array(x.grad.tolist()))
    if name == "cholesky":  # PyTorch adds a skew part, along which a Hermitian matrix cannot move.
        gradients[1] = (gradients[1] + gradients[1].conj().T) / 2
    assert_allclose(*gradients, atol=1e-9)
