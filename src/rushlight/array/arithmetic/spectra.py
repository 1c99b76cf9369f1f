"""The short-time Fourier transform and its inverse, with PyTorch's arguments."""

from __future__ import annotations

from rushlight.array.arguments import as_integer, as_tensor, require_choice, required
from rushlight.array.arithmetic import fft
from rushlight.array.arrangement.manipulation import stack, windows_along
from rushlight.array.arrangement.repetition import pad
from rushlight.array.creation import ones
from rushlight.compat.options import checked
from rushlight.ir.dtypes import real_of, widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.ops import movement
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.windows import Fold, Windows
from rushlight.tensors.operands import Operand, promoted, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["istft", "stft"]

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
# Where the overlapping windows' squares add up to less, the signal cannot be recovered.
_LEAST_OVERLAP = 1e-11


def _framing(
    operation: str,
    x: Tensor,
    n_fft: int,
    hop: int | None,
    width: int | None,
    window: Operand | None,
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of `n_fft` zeros."""
    n_fft = as_integer(operation, "n_fft", n_fft)
    hop = n_fft // 4 if hop is None else as_integer(operation, "hop_length", hop)
    width = n_fft if width is None else as_integer(operation, "win_length", width)
    if hop < 1 or not 0 < width <= n_fft:
        raise ShapeError(
            f"{operation} needs a positive hop_length, and a win_length from 1 to n_fft",
            got={"n_fft": n_fft, "hop_length": hop, "win_length": width},
        )
    if window is None:
        window = ones(width, real_of(x.dtype), device=x.device)
    window = as_tensor(operation, window)
    if window.shape != (width,):
        raise ShapeError(
            f"{operation} needs a window of win_length",
            got={"window": window.shape, "win_length": width},
        )
    before = (n_fft - width) // 2
    return hop, pad(window, (before, n_fft - width - before))


@checked
def stft(
    x: Operand,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = True,
) -> Tensor:
    """`(..., samples) -> (..., frequencies, frames)`: the spectrum of each windowed frame.

    Frames are `hop_length` apart, by default `n_fft // 4`. With `center`, the signal is padded so
    that frame `t` has its middle at sample `t * hop_length`. A real signal gives only the
    non-negative frequencies, unless `onesided` is false.

    >>> rl.stft(rl.ones(400), 64).shape
    (33, 26)
    """
    require_choice("stft", "pad_mode", pad_mode, tuple(_PAD_MODES))
    signal = wrap(promoted("stft", x, inexact=True)[0])
    hop, window = _framing("stft", signal, n_fft, hop_length, win_length, window)
    margin = n_fft // 2 if center else 0
    if not signal.ndim or signal.shape[-1] + 2 * margin < n_fft:
        raise ShapeError(
            "stft needs a signal of at least n_fft samples, with its padding",
            got={"shape": signal.shape, "n_fft": n_fft},
        )
    if center:
        widths = [(0, 0)] * (signal.ndim - 1) + [(margin, margin)]
        signal = pad(signal, widths, _PAD_MODES[pad_mode])
    frames = windows_along(signal, signal.ndim - 1, n_fft, hop) * window
    if onesided and frames.dtype.is_complex:
        raise DTypeError("stft cannot be onesided for a complex signal or window")
    is_halved = not frames.dtype.is_complex if onesided is None else onesided
    spectra = (fft.rfft if is_halved else fft.fft)(
        frames, norm="ortho" if normalized else "backward"
    )
    spectra = spectra.mT
    return stack([spectra.real, spectra.imag], -1) if return_complex is False else spectra


@checked
def istft(
    x: Operand,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """`(..., frequencies, frames) -> (..., samples)`: the signal whose `stft` is nearest to `x`.

    It is cut, or padded with zeros, to `length`. The windows must leave no sample uncovered.
    """
    spectra = as_tensor("istft", x)
    if not spectra.dtype.is_complex:
        raise DTypeError(f"istft needs a complex spectrum, as stft gives, not {spectra.dtype}")
    hop, window = _framing("istft", spectra, n_fft, hop_length, win_length, window)
    is_halved = spectra.shape[-2:-1] != (n_fft,) if onesided is None else onesided
    bins = n_fft // 2 + 1 if is_halved else n_fft
    if spectra.shape[-2:-1] != (bins,) or not spectra.shape[-1]:
        raise ShapeError(
            f"istft needs {bins} frequencies and at least one frame", got={"shape": spectra.shape}
        )
    if (is_halved and return_complex) or (window.dtype.is_complex and not return_complex):
        raise DTypeError("istft gives a complex signal only with return_complex, and not onesided")
    if length is not None and length < 1:
        raise ShapeError("istft needs a positive length", got={"length": length})
    inverse = fft.ifft if return_complex else fft.irfft
    frames = inverse(spectra.mT, n_fft, norm="ortho" if normalized else "backward") * window

    count = frames.shape[-2]
    whole, margin = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    wanted = whole - 2 * margin if length is None else length
    known = min(wanted, whole - margin)
    overlap_add = Fold(Windows((n_fft,), (hop,), (1,)), (whole,))
    taper = pw.cast(window._node, widened(window.dtype))
    squares = movement.broadcast(pw.cast(taper * taper, frames.dtype), (count, n_fft))
    signal, envelope = (
        movement.pad(overlap_add(part), [(-margin, known + margin - whole)])
        for part in (frames._node, squares)
    )
    rule = "istft needs windows that cover every sample. Use a shorter hop_length, or center=True"
    envelope = required(pw.less(_LEAST_OVERLAP, pw.absolute(envelope)), rule, envelope)
    return wrap(movement.pad(signal / envelope, [(0, wanted - known)]))
