"""Image files, through Pillow."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rushlight.array import api as rl
from rushlight.array.tensor import Tensor
from rushlight.data.collate import stack_items
from rushlight.data.datasets import Dataset, Indices, position, positive
from rushlight.data.files import DataError, Location, MissingDataError
from rushlight.data.transforms import Images, batch_form
from rushlight.extras import require
from rushlight.graph.errors import DTypeError, ShapeError

Mode = Literal["RGB", "L"]

EXTENSIONS = frozenset(
    ".avif .bmp .gif .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)


def read_image(path: Location, mode: Mode = "RGB") -> Tensor:
    """An image file as float32 from 0 to 1: `(3, height, width)`, or `(1, ...)` for mode "L".

    It is turned upright as its EXIF data says, and what is transparent is laid over white.
    """
    return rl.asarray(_decode(Path(path), _checked(mode)))


def _checked(mode: Mode) -> Mode:
    if mode not in ("RGB", "L"):
        raise ValueError(f'mode must be "RGB" or "L"; got {mode!r}')
    return mode


def _decode(path: Path, mode: Mode) -> Images:
    pillow, operations = require("PIL.Image", "images"), require("PIL.ImageOps", "images")
    try:
        with pillow.open(path) as opened:
            image = operations.exif_transpose(opened)
            if image.mode[0] in "IF":
                # Pillow's own conversion would clip deep grey at 255.
                grey = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
                return np.repeat(grey[None], len(mode), axis=0)
            if image.has_transparency_data:
                white = pillow.new("RGBA", image.size, "white")
                image = pillow.alpha_composite(white, image.convert("RGBA"))
            pixels = np.atleast_3d(image.convert(mode))
    except FileNotFoundError:
        raise MissingDataError(f"there is no image {path}") from None
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        raise DataError(f"cannot read the image {path}: {error}") from error
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32) / np.float32(255)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _image_files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        for name in sorted(names):
            if not _is_hidden(name) and Path(name).suffix.lower() in EXTENSIONS:
                yield Path(parent, name)


class ImageFolder(Dataset):
    """Items `(image, label)` from `root/<class>/**/<image file>`, read as by `read_image`.

    Classes are numbered in the order of their names. Hidden files and folders are passed over.
    """

    def __init__(
        self,
        root: Location,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        *,
        mode: Mode = "RGB",
    ) -> None:
        self.root, self.mode = Path(root).expanduser(), _checked(mode)
        self.transform, self.target_transform = transform, target_transform
        if not self.root.is_dir():
            raise MissingDataError(f"there is no folder {self.root}")
        self.classes = sorted(
            path.name for path in self.root.iterdir() if path.is_dir() and not _is_hidden(path.name)
        )
        if not self.classes:
            raise MissingDataError(
                f"{self.root} has no class folders", hint="Put each image in <root>/<class>/."
            )
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.samples: list[tuple[Path, int]] = []
        for name, label in self.class_to_idx.items():
            paths = list(_image_files(self.root / name))
            if not paths:
                raise MissingDataError(
                    f"the class folder {self.root / name} has no images",
                    hint=f"Their names end in {', '.join(sorted(EXTENSIONS))}.",
                )
            self.samples += [(path, label) for path in paths]
        self.targets = [label for _, label in self.samples]

    def __len__(self) -> int:
        return len(self.samples)

    def _read(self, index: int) -> tuple[Images, Any]:
        path, label = self.samples[position(index, len(self))]
        target = label if self.target_transform is None else self.target_transform(label)
        return _decode(Path(path), self.mode), target

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        pixels, label = self._read(index)
        image = rl.asarray(pixels)
        return image if self.transform is None else self.transform(image), label

    def gather(self, indices: Indices) -> Any:
        transform = batch_form(self.transform)
        if transform is None:
            return super().gather(indices)
        items = map(self._read, indices)
        return stack_items([(transform(image[None])[0], label) for image, label in items])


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
