"""From an image file to upright pixels, through Pillow."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.data.files import AmbiguousDataError, DataError, MissingDataError
from rushlight.data.transforms import Images
from rushlight.extras import require

Mode = Literal["RGB", "L"]

# Tags of TIFF and EXIF, and the values of them that matter here.
_BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION, _SAMPLE_FORMAT = 258, 262, 274, 339
_WHITE_IS_ZERO, _SIGNED = 0, 2

# For each EXIF orientation: whether to swap rows with columns, and which axes to reverse then.
_TURNS: dict[int, tuple[bool, tuple[int, ...]]] = {
    2: (False, (2,)),
    3: (False, (1, 2)),
    4: (False, (1,)),
    5: (True, ()),
    6: (True, (2,)),
    7: (True, (1, 2)),
    8: (True, (1,)),
}

# Rounding may leave a float image just outside 0..1. One level of eight bits cannot be seen.
_FLOAT_SLACK = 1 / 255

# The PNG layouts whose pixels Pillow brings to eight bits, but not their transparent colour.
_PNG_BITS = {"L;2": 2, "L;4": 4, "RGB;16B": 16}

_SCALE_HINT = "Save it with unsigned samples, or read it with Pillow and scale it yourself."


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    pillow = require("PIL.Image", "images")
    try:
        with path.open("rb") as file, pillow.open(file) as image:
            yield image
    except (DataError, MemoryError):
        raise
    except FileNotFoundError:
        raise MissingDataError(f"there is no image {path}") from None
    except pillow.UnidentifiedImageError:
        raise DataError(f"cannot read the image {path}: Pillow does not know its format") from None
    except Exception as error:  # A damaged file makes Pillow raise errors of any class.
        raise DataError(f"cannot read the image {path}: {error}") from error


def _upright(pixels: NDArray[Any], image: Any, size: tuple[int, ...] | None = None) -> NDArray[Any]:
    swapped, reversed_axes = _TURNS.get(_orientation(image), (False, ()))
    if swapped and size == pixels.shape[1:] != pixels.shape[:0:-1]:
        return pixels
    return np.flip(pixels.swapaxes(1, 2) if swapped else pixels, reversed_axes).copy()


def decode(path: Path, mode: Mode, size: tuple[int, ...] | None = None) -> Images:
    """The image in `path`, as opaque `(channels, height, width)` from 0 to 1.

    It is not turned if it has `size` only as it is stored: then that is how it was annotated.
    """
    with _opened(path) as image:
        tags = image.tag_v2 if image.format == "TIFF" else {}
        if _SIGNED in tags.get(_SAMPLE_FORMAT, ()):
            raise AmbiguousDataError(
                f"the image {path} has signed samples, so which is black and which white is "
                "not settled",
                hint=_SCALE_HINT,
            )
        if image.mode[0] in "IF":  # Pillow's own conversion would clip these at 255.
            pixels = np.repeat(_deep_grey(image, tags, path)[None], len(mode), axis=0)
        else:
            pixels = _eight_bits(image, mode, require("PIL.Image", "images"))
        return _upright(pixels, image, size)


class Mask(NamedTuple):
    """What an image file holds for each pixel, unscaled."""

    values: NDArray[np.int64]  # `(height, width)`, or colours `(height, width, 3)`.
    palette: NDArray[np.int64] | None  # The colours, if the values are indices of some.
    is_lossy: bool


def decode_mask(path: Path) -> Mask:
    """The mask in `path`. Colours that are all grey become levels, and transparent ones 0."""
    with _opened(path) as image:
        palette = None
        if image.mode == "P":
            palette = np.array(image.getpalette(), np.int64).reshape(-1, 3)
            palette = np.pad(palette, ((0, 256 - len(palette)), (0, 0)))
            planes = np.asarray(image)[None]
        elif image.mode[0] in "IF":
            planes = np.asarray(image)[None]
            if (planes % 1).any():
                raise AmbiguousDataError(f"the mask {path} holds fractions, not labels")
        elif image.mode in ("1", "L"):
            planes = np.asarray(image.convert("L"))[None]
        else:
            *colours, alpha = np.asarray(image.convert("RGBA")).transpose(2, 0, 1)
            planes = np.where(alpha == 0, 0, colours)
            if not planes.any() and not alpha.all():  # It was drawn in black on nothing.
                planes = alpha[None]
            planes = planes[:1] if (planes == planes[0]).all() else planes
        planes = _upright(planes, image).astype(np.int64)
        values = planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)
        return Mask(values, palette, image.format in ("JPEG", "MPO"))


def _deep_grey(image: Any, tags: Any, path: Path) -> Images:
    samples = np.asarray(image)
    if image.mode == "F":
        low, high = samples.min(), samples.max()
        if not -_FLOAT_SLACK <= low <= high <= 1 + _FLOAT_SLACK:
            raise AmbiguousDataError(
                f"a float image must run from 0 to 1, but {path} runs from {low} to {high}",
                hint=_SCALE_HINT,
            )
        grey = samples.clip(0, 1)
    else:
        # Pillow stretches other formats to 16 bits, and holds unsigned 32 bits as signed.
        bits = tags.get(_BITS_PER_SAMPLE, (16,))[0]
        grey = samples.astype(np.uint32).astype(np.float32) / np.float32(2**bits - 1)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = 1 - grey
    if "transparency" in image.info:
        grey[samples == image.info["transparency"]] = 1
    return grey


def _eight_bits(image: Any, mode: Mode, pillow: Any) -> Images:
    if image.format == "PNG" and "transparency" in image.info:
        key, bits = image.info["transparency"], _PNG_BITS.get(image.tile[0][3])
        if bits == 16:
            image.info["transparency"] = tuple(sample >> 8 for sample in key)
        elif bits:
            image.info["transparency"] = key * 255 // (2**bits - 1)
    # These two modes convert to no other.
    if image.mode in ("La", "LAB"):
        image = image.convert("LA" if image.mode == "La" else "RGB")
    if image.has_transparency_data:
        white = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(white, image.convert("RGBA"))
    pixels = np.atleast_3d(image.convert(mode)).transpose(2, 0, 1)
    return np.ascontiguousarray(pixels, np.float32) / np.float32(255)


def _orientation(image: Any) -> int:
    """The turn that a loaded image still needs. Unreadable EXIF data asks for none, as in viewers.

    Pillow's `exif_transpose` writes all tags out again, which fails if any has an odd type.
    """
    try:
        value = image.getexif().get(_ORIENTATION, 1)
        return int(value[0] if isinstance(value, bytes | tuple) else value)
    except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError, struct.error):
        return 1
