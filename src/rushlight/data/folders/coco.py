"""Images with the boxes of their objects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from rushlight.data.datasets import position
from rushlight.data.files import Location, MissingDataError
from rushlight.data.folders.images import AnnotatedImages
from rushlight.data.folders.listing import class_list, existing_folder
from rushlight.data.formats.coco import read_coco
from rushlight.data.formats.pixels import Mode


class CocoDetection(AnnotatedImages):
    """Items `(image, target)` from the images in `root` and a JSON file in COCO's format.

    A target has `boxes`, as `(left, top, right, bottom)` in pixels, their `labels`, `iscrowd`, and
    the `image_id`. Labels count from 0 in the order of `classes`, whose ids in the file are
    `category_ids`. `transforms` takes and gives the pair, and the other two take one part each.
    """

    def __init__(
        self,
        root: Location,
        annFile: Location,  # noqa: N803  # As in torchvision.
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        transforms: Callable[[Any, Any], Any] | None = None,
        *,
        mode: Mode = "RGB",
        classes: Iterable[str] | None = None,
    ) -> None:
        super().__init__(transform, target_transform, transforms, mode)
        self.root, source = existing_folder(root), Path(annFile).expanduser()
        self._images, categories = read_coco(source)
        names = list(categories.values())
        if classes is None:
            self.classes, self._labels = names, np.arange(len(names))
        else:
            self.classes = class_list(classes, names, f"category of {source}")
            self._labels = np.array([self.classes.index(name) for name in names], np.int64)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        ids = dict(zip(self._labels.tolist(), categories, strict=True))
        self.category_ids = [ids.get(label) for label in range(len(self.classes))]
        self.ids = [image.id for image in self._images]
        self.images = self._located([image.file_name for image in self._images], source)

    def _located(self, names: list[str], source: Path) -> list[Path]:
        """Tools write paths of the machine that they ran on, so leading folders may be left out."""
        paths = []
        for name in names:
            parts = PurePosixPath(name).parts
            endings = (self.root.joinpath(*parts[start:]) for start in range(len(parts)))
            if (path := next(filter(Path.is_file, endings), None)) is None:
                raise MissingDataError(
                    f"{source} lists the image {name}, which is not in {self.root}"
                )
            paths.append(path)
        uses = Counter(path for path, _ in set(zip(paths, names, strict=True)))
        if shared := [name for name, path in zip(names, paths, strict=True) if uses[path] > 1]:
            raise MissingDataError(
                f"{source} lists images in folders that {self.root} lacks, such as {shared[0]}, "
                "and their names alone do not tell them apart"
            )
        return paths

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> Any:
        index = position(index, len(self))
        image = self._images[index]
        target = {
            "boxes": image.boxes.copy(),
            "labels": self._labels[image.categories],
            "iscrowd": image.is_crowd.copy(),
            "image_id": image.id,
        }
        return self._item(self.images[index], image.size, "its entry in the annotations", target)
