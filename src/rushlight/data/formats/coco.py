"""From a file of COCO annotations to each image's boxes."""

from __future__ import annotations

import json
from collections import defaultdict
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.data.files import AmbiguousDataError, DataError, MissingDataError, reading

Id = int | str

# Rounding takes a few boxes a little past their image. This share of them, by a pixel, it does not.
_MOST_OUTSIDE = 0.25


class Annotated(NamedTuple):
    """An image and its objects."""

    id: Id
    file_name: str
    size: tuple[int, int] | None  # `(height, width)`, if the file gives them.
    boxes: NDArray[np.float32]  # `(objects, 4)`: left, top, right and bottom.
    categories: NDArray[np.int64]  # Positions among the categories, in the order of their ids.
    is_crowd: NDArray[np.bool_]


def read_coco(path: Path) -> tuple[list[Annotated], dict[Id, str]]:
    """The images in the order of their ids, and the name of each category by its id."""
    if not path.is_file():
        raise MissingDataError(f"there is no file of annotations {path}")
    with reading(path):
        try:
            content = json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise DataError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        raise DataError(f'{path} is not in COCO\'s format, which has a list of "images"')
    entry: Any = None
    names: dict[Id, str] = {}
    images: dict[Id, Any] = {}
    objects = defaultdict(list)
    try:
        for entry in content.get("categories") or ():
            _add(names, entry["id"], str(entry["name"]))
        for entry in content["images"]:
            size = int(float(entry.get("height") or 0)), int(float(entry.get("width") or 0))
            name = entry.get("file_name") or entry.get("coco_url") or entry["file_name"]
            _add(images, entry["id"], (name.replace("\\", "/"), size if min(size) > 0 else None))
        names = _sorted(names)
        positions = {key: position for position, key in enumerate(names)}
        for entry in content.get("annotations") or ():
            image, category = _known(entry, "image_id", images), _known(entry, "category_id", names)
            objects[image].append(
                (*_box(entry), positions[category], int(entry.get("iscrowd") or 0))
            )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DataError(f"cannot read the entry {entry!s:.200} of {path}: {cause}") from None
    tables = {key: np.array(objects[key]).reshape(-1, 6) for key in images}
    _require_pixels_and_sizes(path, [(tables[key], size) for key, (_, size) in images.items()])
    return [
        _annotated(key, name, size, tables[key]) for key, (name, size) in _sorted(images).items()
    ], names


def _key(given: Any) -> Id:
    """Tools write one id as 7, 7.0 or "7", even within a file."""
    whole = str(given).removesuffix(".0")
    return int(whole) if whole.removeprefix("-").isdecimal() else str(given)


def _add(table: dict[Id, Any], key: Any, value: Any) -> None:
    if table.setdefault(_key(key), value) != value:
        raise ValueError("another has the same id")


def _known(entry: Any, field: str, table: dict[Id, Any]) -> Id:
    if (key := _key(entry[field])) not in table:
        raise ValueError(f"its {field} is not listed in the file")
    return key


def _sorted(table: dict[Id, Any]) -> dict[Id, Any]:
    return {key: table[key] for key in sorted(table, key=lambda key: (isinstance(key, str), key))}


def _box(entry: Any) -> list[float]:
    """Left, top, width and height. An object that has only outlines gets their bounds."""
    if (
        not entry.get("bbox")
        and isinstance(outlines := entry.get("segmentation"), list)
        and outlines
    ):
        points = np.hstack(outlines).astype(float).reshape(-1, 2)
        return [*points.min(axis=0), *np.ptp(points, axis=0)]
    box = [float(number) for number in entry["bbox"]]
    if len(box) != 4 or not isfinite(sum(box)):
        raise ValueError("its bbox is not four numbers")
    return box


def _require_pixels_and_sizes(path: Path, images: list[tuple[NDArray[Any], Any]]) -> None:
    """Refuse the two other conventions that converters leave in such files."""
    rows = [(table[:, :4], size or (np.inf, np.inf)) for table, size in images if len(table)]
    if not rows:
        return
    boxes = np.concatenate([table for table, _ in rows])
    limits = np.repeat([size[::-1] for _, size in rows], [len(table) for table, _ in rows], axis=0)
    first, second = boxes[:, :2], boxes[:, 2:]
    outside = (first + second > limits + 1).any(axis=1).mean()
    if boxes.max() <= 1 and (boxes % 1).any():
        seeming = "fractions of the image"
    elif outside > _MOST_OUTSIDE and ((first < second) & (second <= limits + 1)).all():
        seeming = "two corners"
    else:
        return
    raise AmbiguousDataError(
        f"the boxes of {path}, such as {boxes[0].tolist()}, seem to be {seeming}",
        hint="COCO's are [left, top, width, height] in pixels.",
    )


def _annotated(key: Id, name: str, size: tuple[int, int] | None, table: Any) -> Annotated:
    # A box that was drawn from its far corner has a negative width.
    corners = np.sort(np.stack([table[:, :2], table[:, :2] + table[:, 2:4]], axis=1), axis=1)
    boxes = corners.reshape(-1, 4).astype(np.float32)
    return Annotated(key, name, size, boxes, table[:, 4].astype(np.int64), table[:, 5] != 0)
