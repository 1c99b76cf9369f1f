"""Checking that a label means the same class in every data set of a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rushlight.train.batches import parts_of


def classes_of(data: Any) -> list[Any]:
    """The names of the classes of `data` by label, as far as its data sets give them."""
    classes = max(_lists(data), key=len, default=[])
    require_classes(classes, data)
    return classes


def require_classes(classes: list[Any], data: Any) -> None:
    """Raise if a data set in `data` numbers its classes otherwise than `classes` does."""
    for own in _lists(data):
        # As many classes with no name in common may be the same ones, named in another way.
        if len(own) == len(classes) and set(own).isdisjoint(classes):
            continue
        for label, (expected, found) in enumerate(zip(classes, own, strict=False)):
            if expected != found:
                raise ValueError(
                    f"the data sets number their classes differently: label {label} is "
                    f"{expected!r} in the training data, but {found!r} in another data set. "
                    "Give them one list, as in ImageFolder(path, classes=train.classes)."
                )


def _lists(data: Any) -> Iterator[list[Any]]:
    """The outermost `classes` on each way down, since a wrapper with its own has renumbered."""
    classes = getattr(data, "classes", None)
    if isinstance(classes, Sequence | np.ndarray) and all(isinstance(x, str) for x in classes):
        yield list(map(str, classes))
    else:
        for part in parts_of(data):
            yield from _lists(part)
