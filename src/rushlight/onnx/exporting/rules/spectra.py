"""Complex numbers, which ONNX has only as pairs of real ones, and Fourier transforms."""

from __future__ import annotations

from typing import Any

from rushlight.compiler.passes.complex_parts import PARTS, Parts, has_formula, in_parts, only_moves
from rushlight.ir.dtypes import int64, real_of
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.fourier import Fourier, InverseRealFourier, Norm, RealFourier
from rushlight.ir.ops.identities import Identity
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import View, broadcast, positions
from rushlight.ir.ops.sources import argument, constant
from rushlight.ir.shapes import Shape
from rushlight.onnx.exporting.writer import COMPLEX, Writer, rule

# The power of the length that a forward transform is divided by. ONNX's norm is "backward".
_POWERS: dict[Norm, float] = {"backward": 0, "ortho": 0.5, "forward": 1}


@rule(COMPLEX)
def _complex(w: Writer, y: Any, *inputs: Node) -> Parts | Node | None:
    """A primitive that takes or gives complex numbers."""
    op = y.op
    given: list[Any] = [w.values[x] if x.dtype.is_complex else x for x in inputs]
    if op is pw.make_complex:
        return Parts(*[broadcast(x, y.shape) for x in inputs])
    if op in PARTS:
        return given[0][PARTS.index(op)]  # type: ignore[no-any-return]
    if isinstance(op, View | Identity) or only_moves(op):
        return Parts(*[op(*[x[part] if type(x) is Parts else x for x in given]) for part in (0, 1)])
    if isinstance(op, Fourier | RealFourier | InverseRealFourier):
        return _fourier(w, y, given[0] if type(given[0]) is Parts else (given[0],))
    return in_parts(op, *inputs)[0] if has_formula(op, inputs) else None


def _fourier(w: Writer, y: Any, parts: Any) -> Parts | Node:
    op = y.op
    if isinstance(op, RealFourier):
        return _transformed(w, parts, op.axis, y.shape, op.norm, onesided=1)
    if isinstance(op, Fourier):
        for axis in op.axes:
            parts = _transformed(w, parts, axis, y.shape, op.norm, inverse=int(op.inverse))
        return Parts(*parts)
    # The negative frequencies are the conjugates of the others.
    axis = y.ndim + op.axis
    frequencies = positions(y.shape, axis, y.device)
    mirrored = constant(op.length, int64, y.device) - frequencies
    real, imag = (Gather(axis)(x, pw.minimum(frequencies, mirrored)) for x in parts)
    whole = real, pw.where(pw.less(mirrored, frequencies), -imag, imag)
    return _transformed(w, whole, op.axis, y.shape, op.norm, inverse=1).real


def _transformed(
    w: Writer, parts: Any, axis: int, shape: Shape, norm: Norm, **options: int
) -> Parts:
    """Along an `axis` that counts from the end. ONNX wants a batch in front of it."""
    dtype, device, length = real_of(parts[0].dtype), parts[0].device, parts[0].shape[axis]
    pieces = [w.add("Unsqueeze", x, w.vector([0, -1])) for x in parts]
    signal = w.add("Concat", *pieces, axis=-1)
    spectrum = w.add("DFT", signal, None, w.constant(axis - 1, int64), **options)
    spectrum = w.add("Squeeze", spectrum, w.vector([0]))
    results = [argument(shape, dtype, device) for _ in PARTS]
    for part, x in enumerate(results):
        w.values[x] = w.add("Gather", spectrum, w.constant(part, int64), axis=-1)
    if power := _POWERS[norm] * (1 if options.get("inverse") else -1):
        results = [x * constant(length**power, dtype, device) for x in results]
    return Parts(*results)
