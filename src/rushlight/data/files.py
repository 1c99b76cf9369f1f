"""Finding, downloading and opening the files of a data set."""

from __future__ import annotations

import os
import sqlite3
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rushlight.extras import require
from rushlight.io.atomic import replacing
from rushlight.ir.errors import RushlightError

Location = str | os.PathLike[str]

# Pooch waits a second longer before each, so these outlast an outage of ten seconds.
DOWNLOAD_RETRIES = 4


class DataError(RushlightError, OSError):
    """A data file that is damaged or cannot be fetched."""


class MissingDataError(DataError, FileNotFoundError):
    """A data file that is not there."""


class AmbiguousDataError(DataError, ValueError):
    """A data file that is whole, but could mean several things."""


def data_root(root: Location | None) -> Path:
    """`root`, or by default a folder among the user's application data."""
    if root is not None:
        return Path(root).expanduser()
    from platformdirs import user_data_path

    return user_data_path("rushlight") / "datasets"


def download(url: str, md5: str, folder: Path) -> Path:
    """Fetch `url` into `folder`, unless it is there. A wrong checksum leaves no file behind."""
    pooch = require("pooch", "datasets")
    path = folder / url.rpartition("/")[2]
    try:
        if not path.is_file() or pooch.file_hash(path, "md5") != md5:
            folder.mkdir(parents=True, exist_ok=True)
            # Pooch's files are for their owner alone, and this gives the usual permissions.
            with replacing(path) as draft:
                source = pooch.create(
                    draft.parent,
                    url.removesuffix(path.name),
                    registry={path.name: f"md5:{md5}"},
                    retry_if_failed=DOWNLOAD_RETRIES,
                )
                os.replace(source.fetch(path.name), draft)
    except (OSError, ValueError) as error:
        raise DataError(
            f"cannot download {url} ({error})", hint=f"A copy from elsewhere can go in {folder}."
        ) from error
    return path


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` in the errors that come of damage to it."""
    try:
        yield
    except DataError:
        raise
    except (
        OSError,
        EOFError,
        UnicodeError,
        zlib.error,
        tarfile.TarError,
        sqlite3.DatabaseError,
    ) as error:
        raise DataError(f"cannot read {path}: {error}") from error


def archive_files(
    root: Path, url: str, md5: str, top: str, wanted: Callable[[str], bool], fetch: bool
) -> dict[str, bytes]:
    """The `wanted` files of a tar archive, by their paths beneath its folder `top`.

    `root` holds the archive or the unpacked `top`, or is `top`. Nothing is unpacked to disk.
    """
    for folder in (root / top, root):
        if folder.name == top and folder.is_dir():
            names = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
            with reading(folder):
                return {name: path.read_bytes() for name, path in names.items() if wanted(name)}
    archive = download(url, md5, root) if fetch else root / url.rpartition("/")[2]
    if not archive.is_file():
        raise MissingDataError(
            f"{root} holds neither {archive.name} nor {top}/",
            hint="Pass download=True to fetch it.",
        )
    found = {}
    with reading(archive), tarfile.open(archive) as tar:
        for member in tar:
            name = member.name.removeprefix("./").removeprefix(f"{top}/")
            if member.isfile() and wanted(name) and (content := tar.extractfile(member)):
                found[name] = content.read()
    return found
