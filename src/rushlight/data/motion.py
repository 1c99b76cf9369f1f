"""Moving masks and boxes as their image has moved."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rushlight.array import api as rl
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.tensors.tensor import Tensor


class Motion(NamedTuple):
    """A point `(y, x)`, measured from the image's corner, goes to `scale * point + shift`."""

    scale: ArrayLike = (1, 1)
    shift: ArrayLike = (0, 0)


def moved(target: Any, motion: Motion, old: Shape, new: Shape) -> Any:
    """A mask, or a dict with "boxes" and perhaps "masks", for an image that was of size `old`."""
    if not isinstance(target, Mapping):
        return _moved_mask(target, motion, old, new)
    scale, shift = (np.asarray(pair)[::-1] for pair in motion)
    corners = np.sort(np.asarray(target["boxes"]).reshape(-1, 2, 2) * scale + shift, axis=1)
    corners = corners.clip(0, new[::-1])
    # An object that has left the image is dropped from every field that has a row for each.
    kept = (corners[:, 0] < corners[:, 1]).all(axis=1)
    fields = {**target, "boxes": corners.reshape(-1, 4).astype(np.float32)}
    if "masks" in fields:
        fields["masks"] = _moved_mask(fields["masks"], motion, old, new)
    for name, x in fields.items():
        is_rows = isinstance(x, Tensor | np.ndarray) and x.shape[:1] == kept.shape
        if is_rows and name != "image_id":
            fields[name] = rl.asarray(np.asarray(x)[kept])
    return fields


def _moved_mask(mask: Any, motion: Motion, old: Shape, new: Shape) -> Tensor:
    """Each pixel takes the label that was under its centre, or 0 if that is padding."""
    labels = np.asarray(mask)
    if labels.shape[-2:] != old:
        raise ShapeError(
            'a target must be a mask of its image\'s size, or a dict with "boxes"',
            got={"image": old, "target": labels.shape},
        )
    for axis, scale, shift in zip((-2, -1), *np.asarray(motion), strict=True):
        sources = np.floor((np.arange(new[axis]) + 0.5 - shift) / scale).astype(int)
        inside = (sources >= 0) & (sources < old[axis])
        labels = labels.take(sources, axis, mode="clip") * inside.reshape(-1, *(1,) * (-1 - axis))
    return rl.asarray(labels)
