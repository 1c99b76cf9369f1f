"""Finding the files of a data set, and its classes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar
from unicodedata import normalize

from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.data.datasets import Dataset, position
from rushlight.data.files import Location, MissingDataError

# What file managers and unpackers leave behind, apart from names that start with a dot.
_LITTER = frozenset({"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"})


def existing_folder(location: Location) -> Path:
    if not (folder := Path(location).expanduser()).is_dir():
        raise MissingDataError(f"there is no folder {folder}")
    return folder


def portable(name: str) -> str:
    """A relative path as any system would list it. macOS writes the accents of a name apart."""
    text = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return normalize("NFC", text.replace("\\", "/")).removeprefix("./")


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


def files_of_kind(folder: Path, role: str, kind: str, extensions: frozenset[str]) -> list[Path]:
    """The files beneath `folder` with those endings. It may be empty, but not hold only others."""
    files = list(_visible_files(folder, (folder.absolute().parent.resolve(),)))
    found = [path for path in files if path.suffix.lower() in extensions]
    if files and not found:
        raise MissingDataError(
            f"the {role} {folder} has no {kind}, only files such as {files[0].name}",
            hint=f"Their names end in {', '.join(sorted(extensions))}.",
        )
    return found


def class_list(classes: Iterable[str], found: list[str], what: str) -> list[str]:
    names = list(classes)
    if (
        isinstance(classes, str | set | frozenset)
        or not all(isinstance(name, str) for name in names)
        or len(set(names)) < len(names)
    ):
        raise ValueError(f"classes must be a list of different names; got {classes!r}")
    if unknown := sorted(set(found) - set(names)):
        raise ValueError(
            f"classes must name every {what}, but lacks {unknown}. "
            "Add them to the list for every split."
        )
    return names


class ClassFolders(Dataset):
    """The base of data sets with a folder for each class. Define `_decode`."""

    _skipped: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        root: Location,
        transform: Callable[[Any], Any] | None,
        target_transform: Callable[[Any], Any] | None,
        classes: Iterable[str] | None,
        files_in: Callable[[Path], list[Path]],
    ) -> None:
        self.root = existing_folder(root)
        self.transform, self.target_transform = transform, target_transform
        names = sorted(path.name for path in self.root.iterdir() if path.is_dir())
        folders = [name for name in names if not _is_hidden(name) and name not in self._skipped]
        if not folders:
            raise MissingDataError(
                f"{self.root} has no class folders", hint="Put each file in <root>/<class>/."
            )
        what = f"class folder of {self.root}"
        self.classes = folders if classes is None else class_list(classes, folders, what)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}
        self.samples = [
            (path, self.class_to_idx[name])
            for name in sorted(folders, key=self.class_to_idx.__getitem__)
            for path in files_in(self.root / name)
        ]
        if not self.samples:
            raise MissingDataError(f"the class folders of {self.root} are all empty")
        self.targets = [label for _, label in self.samples]

    def __len__(self) -> int:
        return len(self.samples)

    def _decode(self, path: Path) -> NDArray[Any]:
        raise NotImplementedError

    def _read(self, index: int) -> tuple[NDArray[Any], Any]:
        path, label = self.samples[position(index, len(self))]
        target = label if self.target_transform is None else self.target_transform(label)
        return self._decode(Path(path)), target

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        array, label = self._read(index)
        x = rl.asarray(array)
        return x if self.transform is None else self.transform(x), label
