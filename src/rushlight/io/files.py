"""`save` and `load`. A file is known by its contents, whatever its name."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from rushlight.compat.spellings import spelled
from rushlight.io import npy, safetensors, shards
from rushlight.io.archive import check_directory
from rushlight.io.pytorch import containers
from rushlight.io.reading import FileFormatError, blaming, first_bytes
from rushlight.ir.errors import DTypeError
from rushlight.runtime import devices

# A safetensors file begins with the length of its header, which is a JSON object.
_LENGTH_BYTES = 8
# A tar archive has this mark at this place in its first header.
_TAR_MARK, _TAR_MARK_AT = b"ustar", 257


def save(state: Any, path: str | os.PathLike[str]) -> None:
    """Write `state` as a safetensors file. If that fails, an earlier file at `path` is spared.

    `state` may nest dicts, lists, tuples, numbers, strings and `None` around its tensors.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save({"epoch": 3, "weights": [rl.ones(2)]}, f"{folder}/run.safetensors")
    ...     state = load(f"{folder}/run.safetensors")
    >>> state["epoch"], state["weights"][0].tolist()
    (3, [1.0, 1.0])
    """
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(
            f"save needs a path, not {type(path).__name__}", hint="Call it as save(state, path)."
        )
    safetensors.write(state, Path(path))


@spelled
def load(path: str | os.PathLike[str], *, device: str | None = None) -> Any:
    """The state in a safetensors, `.npz`, `.npy` or PyTorch file, with tensors on `device`.

    `path` may also be the JSON index of a sharded model, or a model's folder. No code is ever run
    from a file: an object that would need some becomes a `StandIn`. A file that is damaged or of
    another kind raises `FileFormatError`.
    """
    file, device = Path(path), devices.resolve(device)
    read = partial(_read_one, device=device)
    if file.is_dir():
        file, *others = shards.model_files(file)
        if others:
            return shards.merged([file, *others], read)
    start = first_bytes(file, _LENGTH_BYTES)
    # The length of a safetensors header has zero bytes, and text has none.
    if b"\0" not in start and start.decode("utf-8-sig", "replace").lstrip()[:1] in ("{", ""):
        return shards.indexed(file, read)
    return read(file)


def _read_one(path: Path, device: str) -> Any:
    head = first_bytes(path, _TAR_MARK_AT + len(_TAR_MARK))
    start = head[: _LENGTH_BYTES + 1]
    if start.startswith(b"PK") and not start.endswith(b"\0{"):
        with blaming(path, "it is a truncated or corrupt zip archive"), ZipFile(path) as archive:
            check_directory(archive, path)
            if (pickle := containers.pickle_name(archive)) is not None:
                return containers.read_zip(archive, pickle, device)
            return npy.read_archive(archive, device)
    if start.startswith(b"\x93NUMPY"):
        with blaming(path, "it is a corrupt .npy file"), path.open("rb") as stream:
            return npy.read_array(stream, path.stat().st_size, "its array", device)
    # The length of a safetensors header may begin as a pickle does, but it ends in zeros.
    if start.startswith(b"\x80") and not start.endswith(b"\0\0\0{"):
        with blaming(path, "it is a corrupt pickle"), path.open("rb") as stream:
            return containers.read_pickles(stream, path.stat().st_size, device)
    if start[_LENGTH_BYTES:] != b"{" and head[_TAR_MARK_AT:] == _TAR_MARK:
        with blaming(path, "it is a truncated or corrupt tar archive"):
            return containers.read_tar(path, device)
    if start[_LENGTH_BYTES:] in (b"{", b"") or path.suffix == ".safetensors":
        return safetensors.read(path, device)
    raise FileFormatError(
        f"cannot load {path}: it is not a safetensors, NumPy or PyTorch file",
        hint="For an ONNX model, use rl.onnx.load." if path.suffix == ".onnx" else None,
    )
