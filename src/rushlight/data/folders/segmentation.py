"""Images with a class for each pixel."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.data.datasets import position
from rushlight.data.files import AmbiguousDataError, Location, MissingDataError
from rushlight.data.folders.images import AnnotatedImages, image_files
from rushlight.data.folders.listing import existing_folder, portable
from rushlight.data.formats.pixels import Mask, Mode, decode_mask

_WHITE = 255
# So many masks of only black and white, with no other, are taken to mean two classes.
_MASKS_PROBED = 16
_LABELS_HINT = "Say what each means, as in labels={0: 0, 255: 1} or labels={(128, 0, 0): 1, ...}."


class SegmentationFolder(AnnotatedImages):
    """Items `(image, mask)` from two folders whose files have the same names, but for `suffixes`.

    A mask is int64 `(height, width)`. Its labels are the file's grey levels or palette indices, or
    0 and 1 if the masks are black and white. `labels` maps numbers or colours to labels instead.
    `names` chooses and orders the items. `transforms` takes and gives the pair, and the other two
    take one part each.
    """

    def __init__(
        self,
        images: Location,
        masks: Location,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        *,
        mode: Mode = "RGB",
        labels: Mapping[Any, int] | None = None,
        suffixes: tuple[str, str] = ("", ""),
        names: Iterable[str] | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms, mode)
        if isinstance(suffixes, str) or isinstance(names, str | Path):
            raise TypeError("suffixes must be a pair, for images and for masks, and names a list")
        if labels is not None and not (isinstance(labels, Mapping) and labels):
            raise TypeError(f"labels must be a dict that is not empty. {_LABELS_HINT}")
        folders = existing_folder(images), existing_folder(masks)
        self.images, self.masks = _pairs(folders, suffixes, names)
        self._colours: dict[int, list[int]] = {}
        self.labels = None if labels is None else dict(labels)
        if labels is None and self._are_black_and_white():
            self.labels = {0: 0, _WHITE: 1}

    def _are_black_and_white(self) -> bool:
        """255 is the second of two classes, or beside others a label to ignore. Many masks tell."""
        with_white = 0
        for path in self.masks:
            levels = self._mask(path)
            if ((levels != 0) & (levels != _WHITE)).any():
                return False
            with_white += bool(levels.any())
            if with_white == _MASKS_PROBED:
                break
        return with_white > 0

    def _mask(self, path: Path) -> NDArray[np.int64]:
        mask = decode_mask(path)
        if self.labels is not None:
            return _mapped(mask, self.labels, path)
        # An optimiser gives each file a palette of its own, whose indices are no labels.
        if mask.palette is not None:
            for index in np.flatnonzero(np.bincount(mask.values.ravel())).tolist():
                colour = mask.palette[index].tolist()
                if self._colours.setdefault(index, colour) != colour:
                    raise AmbiguousDataError(
                        f"the mask {path} numbers its colours unlike the others", hint=_LABELS_HINT
                    )
        return _as_stored(mask, path)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Any:
        index = position(index, len(self))
        mask = self._mask(path := self.masks[index])
        return self._item(self.images[index], mask.shape, f"its mask {path}", mask)


def _as_stored(mask: Mask, path: Path) -> NDArray[np.int64]:
    if mask.is_lossy or mask.values.ndim == 3:
        fault = "is a JPEG, which blurs its labels" if mask.is_lossy else "has colours, not labels"
        raise AmbiguousDataError(f"the mask {path} {fault}", hint=_LABELS_HINT)
    return mask.values


def _mapped(mask: Mask, labels: Mapping[Any, int], path: Path) -> NDArray[np.int64]:
    """Each pixel's label. In a JPEG, that of the nearest shade."""
    values, by_colour = mask.values, any(np.ndim(shade) for shade in labels)
    if by_colour and mask.palette is not None:
        values = mask.palette[values]
    # A number counts as a grey, and only the distinct shades are looked up.
    is_colour, places = values.ndim == 3, np.array([1 << 16, 1 << 8, 1])
    codes, where = np.unique(values @ places if is_colour else values, return_inverse=True)
    found = codes[:, None] // places % 256 if is_colour else codes[:, None].repeat(3, axis=1)
    listed = np.array([np.broadcast_to(shade, 3) for shade in labels])
    distances = abs(found[:, None] - listed).sum(axis=2)
    if not mask.is_lossy and len(strays := found[distances.min(axis=1) > 0]):
        stray = tuple(strays[0].tolist()) if is_colour or by_colour else strays[0, 0]
        raise AmbiguousDataError(
            f"the mask {path} holds {stray}, which is not among the labels {list(labels)}",
            hint=_LABELS_HINT,
        )
    numbers = np.array(list(labels.values()), np.int64)
    return np.asarray(numbers[distances.argmin(axis=1)][where]).reshape(values.shape[:2])


def _named_files(folder: Path, suffix: str, other: Path, other_suffix: str) -> dict[str, Path]:
    """By path within `folder`, less extension and `suffix`. The other kind may lie among them."""
    found: dict[str, Path] = {}
    for path in image_files(folder, "folder"):
        name = path.relative_to(folder).with_suffix("").as_posix()
        if other == folder:
            is_other = name.endswith(other_suffix) and len(other_suffix) > len(suffix)
        else:
            is_other = other.is_relative_to(folder) and path.is_relative_to(other)
        if name.endswith(suffix) and not is_other:
            twin = found.setdefault(portable(name.removesuffix(suffix)), path)
            if twin != path:
                raise AmbiguousDataError(
                    f"{twin} and {path} have one name, so only one can be paired"
                )
    return found


def _pairs(
    folders: tuple[Path, Path], suffixes: tuple[str, str], names: Iterable[str] | None
) -> tuple[list[Path], list[Path]]:
    sides = list(zip(folders, suffixes, strict=True))
    if sides[0] == sides[1]:
        raise ValueError('images and masks in one folder need suffixes, such as ("", "_mask")')
    images, masks = _named_files(*sides[0], *sides[1]), _named_files(*sides[1], *sides[0])
    wanted = sorted(images | masks) if names is None else [portable(name) for name in names]
    if not wanted:
        raise MissingDataError(f"there are no images in {folders[0]} with masks in {folders[1]}")
    for kind, files, folder in (("mask", masks, folders[1]), ("image", images, folders[0])):
        if lacking := [name for name in wanted if name not in files]:
            example = next((f" It has names such as {path.name}." for path in files.values()), "")
            raise MissingDataError(
                f"{folder} has no {kind} for {len(lacking)} of {len(wanted)} names, "
                f"such as {lacking[0]!r}.{example}",
                hint='Pass suffixes, such as ("", "_mask"), or the names to use.',
            )
    return [images[name] for name in wanted], [masks[name] for name in wanted]
