"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.ir.errors import DTypeError
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.derivatives import vjp
from rushlight.transforms.trees import flatten, unflatten

__all__ = ["gradcheck"]

Arrays = list[NDArray[Any]]
Flat = Callable[..., list[Tensor]]


def gradcheck(
    function: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    order: int = 1,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
) -> bool:
    """`True`, or an `AssertionError` unless derivatives up to `order` match central differences.

    It checks the inputs that require gradients, which must be float64 or complex128. Each element
    is moved in turn, and the outputs are summed with fixed random weights.

    >>> x = rl.tensor([0.5, 2.0], dtype=rl.float64, requires_grad=True)
    >>> rl.testing.gradcheck(lambda x: rl.sin(x) * x.sum(), [x], order=2)
    True
    """
    leaves, structure = flatten((inputs,) if isinstance(inputs, Tensor) else tuple(inputs))
    places = [i for i, x in enumerate(leaves) if isinstance(x, Tensor) and x.requires_grad]
    if not places:
        raise ValueError("gradcheck needs at least one input that requires gradients")
    if order < 1:
        raise ValueError(f"gradcheck needs an order of at least 1, not {order}")
    for place in places:
        if leaves[place].dtype not in (rl.float64, rl.complex128):
            raise DTypeError(
                f"gradcheck needs 64-bit floats, but input {place} is {leaves[place].dtype}",
                hint="Finite differences are too coarse in fewer bits.",
            )

    def flat(*chosen: Tensor) -> list[Tensor]:
        replaced = dict(zip(places, chosen, strict=True))
        args = unflatten(structure, [replaced.get(i, x) for i, x in enumerate(leaves)])
        outputs = flatten(function(*args))[0]
        return [y for y in outputs if isinstance(y, Tensor) and y.dtype.is_inexact]

    rng, checked = np.random.default_rng(0), flat
    point = [leaves[place].detach() for place in places]
    if not (outputs := flat(*point)):
        raise ValueError("gradcheck needs a function that returns at least one float tensor")
    for level in range(1, order + 1):
        weights = [_random_like(y, rng) for y in outputs]
        gradient = _weighted_gradient(checked, weights)
        outputs = gradient(*point)
        for position, (place, found) in enumerate(zip(places, outputs, strict=True)):
            computed = found.numpy()
            expected = _differences(checked, point, position, weights, eps)
            if not (close := np.isclose(computed, expected, rtol, atol)).all():
                index = tuple(map(int, np.argwhere(~close)[0]))
                raise AssertionError(
                    f"the derivative of order {level} for input {place} is wrong at index {index}: "
                    f"computed {computed[index]}, but finite differences give {expected[index]}"
                )
        checked = gradient
    return True


def _random_like(y: Tensor, rng: np.random.Generator) -> NDArray[Any]:
    real, imaginary = rng.standard_normal((2, *y.shape))
    return np.asarray(real + 1j * imaginary if y.dtype.is_complex else real)


def _weighted_gradient(function: Flat, weights: Arrays) -> Flat:
    return lambda *point: list(vjp(function, *point)[1](weights))


def _differences(
    function: Flat, point: list[Tensor], position: int, weights: Arrays, eps: float
) -> NDArray[Any]:
    """The gradient of the weighted sum of the outputs for `point[position]`, numerically."""
    x = point[position]

    def moved(index: tuple[int, ...], step: complex) -> float:
        values = np.array(x.numpy())
        values[index] += step
        outputs = function(
            *point[:position], rl.asarray(values, device=x.device), *point[position + 1 :]
        )
        return float(sum(np.vdot(w, y.numpy()).real for w, y in zip(weights, outputs, strict=True)))

    found = np.zeros(x.shape, x.dtype.numpy)
    for index in np.ndindex(x.shape):
        for unit in (1, 1j) if x.dtype.is_complex else (1,):
            found[index] += (
                unit * (moved(index, unit * eps) - moved(index, -unit * eps)) / (2 * eps)
            )
    return found
