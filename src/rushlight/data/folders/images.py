"""Image files, through Pillow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.data.collate import as_tensors, stack_items
from rushlight.data.datasets import Dataset, Indices, positive
from rushlight.data.files import DataError, Location
from rushlight.data.folders.listing import ClassFolders, files_of_kind
from rushlight.data.formats.pixels import Mode, decode
from rushlight.data.transforms import Images, batch_form, moves_pixels
from rushlight.extras import require
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.tensors.tensor import Tensor

# Pillow reads the last three only with a plugin. They are refused without one, not passed over.
EXTENSIONS = frozenset(
    ".apng .avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .mpo .pbm .pgm .png .pnm .ppm .tga .tif "  # noqa: SIM905
    ".tiff .webp .heic .heif .jxl".split()
)


def read_image(path: Location, mode: Mode = "RGB") -> Tensor:
    """An image file as float32 from 0 to 1: `(3, height, width)`, or `(1, ...)` for mode "L".

    It is turned upright as its EXIF data says, and what is transparent is laid over white.
    """
    return rl.asarray(decode(Path(path), _checked(mode)))


def _checked(mode: Mode) -> Mode:
    if mode not in ("RGB", "L"):
        raise ValueError(f'mode must be "RGB" or "L"; got {mode!r}')
    return mode


def image_files(folder: Path, role: str = "class folder") -> list[Path]:
    images = files_of_kind(folder, role, "images", EXTENSIONS)
    readable = require("PIL.Image", "images").registered_extensions()
    for path in images:
        if path.suffix.lower() not in readable:
            raise DataError(
                f"cannot read the image {path}: Pillow has no reader for {path.suffix}",
                hint="Convert it, or register a plugin for Pillow such as pillow-heif.",
            )
    return images


class ImageFolder(ClassFolders):
    """Items `(image, label)` from `root/<class>/**/<image file>`, read as by `read_image`.

    Classes are numbered in the order of their names, or of `classes`, such as those of another
    split. A class may have an empty folder, or none. Hidden files and folders are passed over.
    """

    def __init__(
        self,
        root: Location,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        mode: Mode = "RGB",
        classes: Iterable[str] | None = None,
    ) -> None:
        self.mode = _checked(mode)
        super().__init__(root, transform, target_transform, classes, image_files)

    def _decode(self, path: Path) -> Images:
        return decode(path, self.mode)

    def gather(self, indices: Indices) -> Any:
        transform = batch_form(self.transform)
        if transform is None:
            return super().gather(indices)
        items = map(self._read, indices)
        return stack_items([(transform(image[None])[0], label) for image, label in items])


class AnnotatedImages(Dataset):
    """The base of data sets whose targets say where things are in their images."""

    def __init__(
        self,
        transform: Callable[[Any], Any] | None,
        target_transform: Callable[[Any], Any] | None,
        transforms: Callable[[Any, Any], Any] | None,
        mode: Mode,
    ) -> None:
        if target_transform is None and moves_pixels(transform):
            raise ValueError(
                "transform would move the image away from its target. Pass it as transforms=, "
                "which moves both."
            )
        self.transform, self.target_transform = transform, target_transform
        self.transforms, self.mode = transforms, _checked(mode)

    def _item(self, path: Path, size: tuple[int, ...] | None, source: str, target: Any) -> Any:
        """`size` is that of the image that `target` was drawn on, as `source` gives it."""
        pixels = decode(path, self.mode, size)
        if size is not None and pixels.shape[1:] != size:
            raise DataError(
                f"the image {path} has a height and width of {pixels.shape[1:]}, "
                f"but {source} has {size}"
            )
        image, target = as_tensors((pixels, target))
        if self.transforms is not None:
            image, target = self.transforms(image, target)
        return (
            image if self.transform is None else self.transform(image),
            target if self.target_transform is None else self.target_transform(target),
        )


def make_grid(
    images: Any, nrow: int = 8, padding: int = 2, normalize: bool = False, pad_value: float = 0.0
) -> Tensor:
    """`(count, channels, height, width)` as one image, with `nrow` images in each row.

    `normalize` stretches the values to the range from 0 to 1.

    >>> rl.data.make_grid(rl.ones((5, 3, 8, 8)), nrow=3, padding=1).shape
    (3, 19, 28)
    """
    if isinstance(images, list | tuple):
        images = rl.stack([rl.asarray(image) for image in images])
    given = rl.asarray(images).detach()
    if not rl.isdtype(given.dtype, ("real floating", "bool")):
        raise DTypeError(
            "images must be floats from 0 to 1", got={"dtype": given.dtype}, hint="Divide by 255."
        )
    tiles = given.numpy().astype(np.float32)
    tiles = tiles.reshape((1,) * (4 - tiles.ndim) + tiles.shape)
    if given.ndim not in (2, 3, 4) or tiles.shape[1] not in (1, 3, 4) or not tiles.size:
        raise ShapeError(
            "images need the shape (count, channels, height, width), with 1, 3 or 4 channels",
            got={"shape": given.shape},
        )
    if normalize:
        tiles = (tiles - tiles.min()) / (np.ptp(tiles) or 1)
    count, channels, height, width = tiles.shape
    across, padding = min(positive("nrow", nrow), count), padding and positive("padding", padding)
    size = (
        -(-count // across) * (height + padding) + padding,
        across * (width + padding) + padding,
    )
    grid = np.full((channels, *size), pad_value, np.float32)
    for number, tile in enumerate(tiles):
        top = number // across * (height + padding) + padding
        left = number % across * (width + padding) + padding
        grid[:, top : top + height, left : left + width] = tile
    return rl.asarray(grid)


def save_image(images: Any, path: Location, **layout: Any) -> None:
    """Write an image, or a batch as `make_grid(images, **layout)`. Values are clipped to 0..1."""
    if not isinstance(images, list | tuple) and len(images.shape) < 4:
        layout = {"padding": 0, **layout}
    grid = np.nan_to_num(make_grid(images, **layout).numpy())
    pixels = np.rint(grid.clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0)
    pillow = require("PIL.Image", "images")
    pillow.fromarray(pixels[..., 0] if len(grid) == 1 else pixels).save(path)
