"""From a WAV file to samples from -1 to 1. Python's `wave` refuses floats, and much else."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from math import gcd
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.data.files import DataError, MissingDataError, reading

Waveform = NDArray[np.float32]

_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
_PCM, _FLOAT, _A_LAW, _MU_LAW, _EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
# A writer that cannot go back, as to a pipe, gives the samples a size of 0 or of at least this.
_UNKNOWN_SIZE = 0x7FFF0000
# A Fourier transform joins a signal's ends. So much silence between them lets the ringing fade.
_GUARD_SAMPLES = 2048
_CONVERT = "Convert it, as with: ffmpeg -i input output.wav"


def read_wav(path: Path) -> tuple[Waveform, int]:
    """The samples as `(channels, frames)`, and the frames in a second."""
    if not path.is_file():
        raise MissingDataError(f"there is no sound file {path}")
    with reading(path):
        content = memoryview(path.read_bytes())
    order = _BYTE_ORDERS.get(bytes(content[:4]))
    if order is None or bytes(content[8:12]) != b"WAVE":
        raise DataError(f"{path} is no WAV file: it begins {bytes(content[:12])!r}", hint=_CONVERT)
    chunks = dict(_chunks(content, order, path))
    if b"data" not in chunks or len(form := chunks.get(b"fmt ", b"")) < 16:
        raise DataError(f"the WAV file {path} is damaged: it lacks its format or its samples")
    code, channels, rate, _, frame_bytes, _ = struct.unpack_from(f"{order}HHIIHH", form)
    if code == _EXTENSIBLE and len(form) >= 28:
        (code,) = struct.unpack_from(f"{order}I", form, 24)
    if not (channels and rate and frame_bytes):
        raise DataError(f"the WAV file {path} is damaged: it has {channels} channels at {rate} Hz")
    data = chunks[b"data"]
    raw = np.frombuffer(data, np.uint8, len(data) // frame_bytes * frame_bytes)
    samples = _decoded(raw, code, frame_bytes // channels, order)
    if samples is None or frame_bytes % channels:
        raise DataError(
            f"the WAV file {path} is compressed, or has an unknown encoding ({code:#x})",
            hint=_CONVERT,
        )
    return np.ascontiguousarray(samples.reshape(-1, channels).T, np.float32), rate


def _chunks(content: memoryview, order: str, path: Path) -> Iterator[tuple[bytes, memoryview]]:
    """Those up to the samples. What follows them is tags, in any state."""
    at, long_size = 12, None
    while at + 8 <= len(content):
        name, size = struct.unpack_from(f"{order}4sI", content, at)
        at += 8
        if name == b"ds64":  # RF64 keeps sizes of 64 bits here.
            long_size = int.from_bytes(content[at + 8 : at + 16], "little")
        if name == b"data":
            size, rest = long_size or size, len(content) - at
            is_open = struct.unpack_from(f"{order}I", content, 4)[0] + 8 != len(content)
            if (size == 0 and is_open) or (size >= _UNKNOWN_SIZE and not long_size):
                size = rest
            if size > rest:
                raise DataError(
                    f"the WAV file {path} is cut short: {rest} of {size} bytes of sound"
                )
            yield name, content[at : at + size]
            return
        yield name, content[at : at + size]
        at += size
        # An odd size should be followed by a zero, which some writers leave out.
        at += size % 2 and bytes(content[at : at + 1]) == b"\0"


def _decoded(raw: NDArray[np.uint8], code: int, width: int, order: str) -> Any:
    """The samples as floats, or `None` for an encoding that is not known."""
    if code == _FLOAT and width in (4, 8):
        return raw.view(f"{order}f{width}")
    if code == _PCM and width == 1:
        return (raw - np.float32(128)) / 128
    if code == _PCM and width in (2, 3, 4, 8):
        if width == 3:  # As the high bytes of four.
            raw, width = np.pad(raw.reshape(-1, 3), ((0, 0), (1, 0) if order == "<" else (0, 1))), 4
        return raw.view(f"{order}i{width}").astype(np.float32) / np.float32(2 ** (8 * width - 1))
    if code in (_A_LAW, _MU_LAW) and width == 1:
        # G.711: a sign, three bits of exponent and four of fraction, with some bits inverted.
        bits = raw.astype(np.int32) ^ (0xD5 if code == _A_LAW else 0xFF)
        exponent, fraction = bits >> 4 & 7, bits & 15
        if code == _MU_LAW:
            size = ((8 * fraction + 132) << exponent) - 132
        else:
            size = (16 * fraction + 8 + 256 * (exponent > 0)) << np.maximum(exponent - 1, 0)
        return np.where(bits & 128, -size, size) / np.float32(2**15)
    return None


def resampled(samples: Waveform, rate: int, new_rate: int) -> Waveform:
    """`samples` at another rate, without the frequencies that it cannot hold."""
    if rate == new_rate:
        return samples
    frames, unit = samples.shape[1], gcd(rate, new_rate)
    old, new = rate // unit, new_rate // unit
    # Both lengths must be whole, and a power of two of such blocks keeps the transforms quick.
    blocks = 1 << ((frames + _GUARD_SAMPLES) // old).bit_length()
    spectrum = np.fft.rfft(samples, blocks * old, norm="forward")
    result = np.fft.irfft(spectrum, blocks * new, norm="forward")
    return np.ascontiguousarray(result[:, : -(-frames * new // old)], np.float32)
