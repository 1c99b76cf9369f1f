"""Image files, through Pillow."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.data.collate import stack_items
from rushlight.data.datasets import Dataset, Indices, position, positive
from rushlight.data.decoding import Mode, decode
from rushlight.data.files import DataError, Location, MissingDataError
from rushlight.data.transforms import Images, batch_form
from rushlight.extras import require
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.tensors.tensor import Tensor

# Pillow reads the last three only with a plugin. They are refused without one, not passed over.
EXTENSIONS = frozenset(
    ".apng .avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .mpo .pbm .pgm .png .pnm .ppm .tga .tif "  # noqa: SIM905
    ".tiff .webp .heic .heif .jxl".split()
)

# What file managers and unpackers leave behind, apart from names that start with a dot.
_LITTER = frozenset({"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"})


def read_image(path: Location, mode: Mode = "RGB") -> Tensor:
    """An image file as float32 from 0 to 1: `(3, height, width)`, or `(1, ...)` for mode "L".

    It is turned upright as its EXIF data says, and what is transparent is laid over white.
    """
    return rl.asarray(decode(Path(path), _checked(mode)))


def _checked(mode: Mode) -> Mode:
    if mode not in ("RGB", "L"):
        raise ValueError(f'mode must be "RGB" or "L"; got {mode!r}')
    return mode


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def _visible_files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """The files of `folder`, then those of its folders. A link to one `above` it is skipped."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as listing:
        entries = sorted((x.is_dir(), x.name) for x in listing if not _is_hidden(x.name))
    for is_folder, name in entries:
        yield from _visible_files(folder / name, (*above, real)) if is_folder else [folder / name]


def _image_files(folder: Path) -> list[Path]:
    """The images of a class. It may have none, but not only files of other kinds."""
    files = list(_visible_files(folder, (folder.parent.resolve(),)))
    images = [path for path in files if path.suffix.lower() in EXTENSIONS]
    if files and not images:
        raise MissingDataError(
            f"the class folder {folder} has no images, only files such as {files[0].name}",
            hint=f"Their names end in {', '.join(sorted(EXTENSIONS))}.",
        )
    readable = require("PIL.Image", "images").registered_extensions()
    for path in images:
        if path.suffix.lower() not in readable:
            raise DataError(
                f"cannot read the image {path}: Pillow has no reader for {path.suffix}",
                hint="Convert it, or register a plugin for Pillow such as pillow-heif.",
            )
    return images


def _class_list(classes: Iterable[str], folders: list[str], root: Path) -> list[str]:
    names = list(classes)
    if (
        isinstance(classes, str | set | frozenset)
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise ValueError(f"classes must be a list of different folder names; got {classes!r}")
    if unknown := sorted(set(folders) - set(names)):
        raise ValueError(
            f"classes must name every class folder of {root}, but lacks {unknown}. "
            "Add them to the list for every split, or move them away."
        )
    return names


class ImageFolder(Dataset):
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
        self.root, self.mode = Path(root).expanduser(), _checked(mode)
        self.transform, self.target_transform = transform, target_transform
        if not self.root.is_dir():
            raise MissingDataError(f"there is no folder {self.root}")
        folders = sorted(
            path.name for path in self.root.iterdir() if path.is_dir() and not _is_hidden(path.name)
        )
        if not folders:
            raise MissingDataError(
                f"{self.root} has no class folders", hint="Put each image in <root>/<class>/."
            )
        self.classes = folders if classes is None else _class_list(classes, folders, self.root)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.samples = [
            (path, self.class_to_idx[name])
            for name in sorted(folders, key=self.class_to_idx.__getitem__)
            for path in _image_files(self.root / name)
        ]
        if not self.samples:
            raise MissingDataError(f"the class folders of {self.root} are all empty")
        self.targets = [label for _, label in self.samples]

    def __len__(self) -> int:
        return len(self.samples)

    def _read(self, index: int) -> tuple[Images, Any]:
        path, label = self.samples[position(index, len(self))]
        target = label if self.target_transform is None else self.target_transform(label)
        return decode(Path(path), self.mode), target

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
