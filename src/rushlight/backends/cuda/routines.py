"""The host calls that CuPy does on the GPU: sorts, Fourier transforms and decompositions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from rushlight.backends.cuda.device import Gpu
from rushlight.backends.gpu.places import Array
from rushlight.ir.ops.host import decompositions, fourier, solvers
from rushlight.ir.ops.host import sorting as ordering
from rushlight.ir.primitive import Primitive

# Fewer elements than this go to NumPy, which spares starting a library and compiling its helpers.
SMALLEST = 1 << 14

# `(xp, op, *arrays)`, where `xp` is the GPU's array library.
Routine = Callable[..., Any]


def _integer_keys(xp: Any, x: Any) -> Any:
    """Integers in the order of the floats `x`, with the two zeros alike and every NaN last.

    CuPy's own arithmetic and comparisons would take float32 subnormals for zero.
    """
    integer = np.dtype(f"i{x.dtype.itemsize}")
    bits, infinity = x.view(integer), int(np.array(np.inf, x.dtype).view(integer))
    size = bits & np.iinfo(integer).max
    return xp.where(size > infinity, infinity + 1, xp.where(bits < 0, -size, size))


def _order(xp: Any, op: ordering.Sort | ordering.Argsort, x: Any) -> Any:
    """Stable, with NaN last."""
    keys = _integer_keys(xp, x) if x.dtype.kind == "f" else x
    if not op.descending:
        return xp.argsort(keys, op.axis, kind="stable")
    backwards = xp.argsort(xp.flip(keys, op.axis), op.axis, kind="stable")
    return x.shape[op.axis] - 1 - xp.flip(backwards, op.axis)


def _real(xp: Any, op: fourier.RealFourier, x: Any) -> Any:
    # cuFFT needs real input aligned as complex numbers are. A slice may not be, but a copy is.
    x = xp.moveaxis(x, op.axis, -1).copy()
    return xp.moveaxis(xp.fft.rfft(x, norm=op.norm), -1, op.axis)


def _inverse_real(xp: Any, op: fourier.InverseRealFourier, x: Any) -> Any:
    # cuFFT's result is undefined unless the frequencies that are their own mirror image are real.
    x = xp.moveaxis(x, op.axis, -1).copy()
    for frequency in (0,) if op.length % 2 else (0, -1):
        x.imag[..., frequency] = 0
    return xp.moveaxis(xp.fft.irfft(x, op.length, norm=op.norm), -1, op.axis)


def _solve(xp: Any, op: solvers.Solve, a: Any, b: Any) -> Any:
    lead = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return xp.linalg.solve(*(xp.broadcast_to(x, lead + x.shape[-2:]) for x in (a, b)))


def _hermitian(xp: Any, a: Any) -> Any:
    return xp.tril(a) + xp.tril(a, -1).conj().swapaxes(-1, -2)


_ROUTINES: dict[type[Primitive], Routine] = {
    ordering.Sort: lambda xp, op, x: xp.take_along_axis(x, _order(xp, op, x), op.axis),
    ordering.Argsort: lambda xp, op, x: xp.take(_order(xp, op, x), xp.arange(op.count), op.axis),
    fourier.Fourier: lambda xp, op, x: (xp.fft.ifftn if op.inverse else xp.fft.fftn)(
        x, axes=op.axes, norm=op.norm
    ),
    fourier.RealFourier: _real,
    fourier.InverseRealFourier: _inverse_real,
    solvers.Solve: _solve,
    solvers.Inverse: lambda xp, op, a: xp.linalg.inv(a),
    decompositions.Cholesky: lambda xp, op, a: xp.linalg.cholesky(_hermitian(xp, a)),
    decompositions.Qr: lambda xp, op, a: xp.linalg.qr(a, "complete" if op.complete else "reduced"),
    decompositions.Eigh: lambda xp, op, a: xp.linalg.eigh(_hermitian(xp, a)),
    decompositions.Eigvalsh: lambda xp, op, a: xp.linalg.eigvalsh(_hermitian(xp, a)),
    decompositions.Svd: lambda xp, op, a: xp.linalg.svd(a, full_matrices=op.full),
    decompositions.Svdvals: lambda xp, op, a: xp.linalg.svd(a, compute_uv=False),
}


def compute(gpu: Gpu, op: Primitive, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    """Queue a host call if the GPU has a routine that suits it, and say whether it has."""
    routine = _ROUTINES.get(type(op))
    if routine is None or prod(inputs[0].shape) < SMALLEST or inputs[0].dtype.is_half:
        return False
    if any(0 in x.shape for x in outputs):
        return False
    with gpu.array_library() as xp:
        arrays = [gpu.shown(x) for x in inputs]
        if isinstance(op, solvers.Stacked):
            results = _if_regular(xp, lambda *wide: routine(xp, op, *wide), arrays)
        else:
            results = [routine(xp, op, *arrays)]
        for output, result in zip(outputs, results, strict=False):
            gpu.shown(output)[...] = result
    return bool(results)


def _if_regular(xp: Any, routine: Routine, arrays: Sequence[Any]) -> Sequence[Any]:
    """The results, computed in double precision as NumPy's are.

    There are none for singular, indefinite or infinite matrices. NumPy then words the error.
    """

    def are_finite(arrays: Sequence[Any]) -> bool:
        return all(xp.isfinite(x).all() for x in arrays)

    if not are_finite(arrays):
        return ()
    try:
        found = routine(*(x.astype(np.promote_types(x.dtype, np.float64)) for x in arrays))
    except np.linalg.LinAlgError:
        return ()
    results = found if isinstance(found, tuple) else (found,)
    return results if are_finite(results) else ()
