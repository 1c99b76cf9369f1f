"""`save` and `load`. A file is known by its contents, whatever its name."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from rushlight.array.spellings import spelled
from rushlight.graph.errors import DTypeError
from rushlight.io import npy, pytorch, safetensors
from rushlight.io.archive import check_directory
from rushlight.io.reading import FileFormatError, beside, blaming, first_bytes
from rushlight.runtime import devices

# What a model's folder is searched for, best first.
_MODEL_FILES = (
    "*.safetensors.index.json",
    "*.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
)
# A safetensors file begins with the length of its header, which is a JSON object.
_LENGTH_BYTES = 8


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
    """The state in a safetensors, `.npz`, `.npy` or PyTorch zip file, with tensors on `device`.

    `path` may also be the JSON index of a sharded model, or a model's folder. No code is ever run
    from a file. One that is damaged or of another kind raises `FileFormatError`.
    """
    file, device = Path(path), devices.resolve(device)
    if file.is_dir():
        file = _model_file(file)
    start = first_bytes(file, _LENGTH_BYTES)
    # The length of a safetensors header has zero bytes, and text has none.
    if b"\0" not in start and start.decode("utf-8-sig", "replace").lstrip()[:1] in ("{", ""):
        return _read_shards(file, device)
    return _read_one(file, device)


def _read_one(path: Path, device: str) -> Any:
    start = first_bytes(path, _LENGTH_BYTES + 1)
    if start.startswith(b"PK") and not start.endswith(b"\0{"):
        with blaming(path, "it is a truncated or corrupt zip archive"), ZipFile(path) as archive:
            check_directory(archive, path)
            if (pickle := pytorch.pickle_name(archive)) is not None:
                return pytorch.read_archive(archive, pickle, device)
            if not all(name.endswith(".npy") for name in archive.namelist()):
                raise ValueError("it is a zip archive, but neither NumPy's nor PyTorch's")
            return npy.read_archive(archive, device)
    if start.startswith(b"\x93NUMPY"):
        with blaming(path, "it is a corrupt .npy file"), path.open("rb") as stream:
            return npy.read_array(stream, path.stat().st_size, "its array", device)
    if start[_LENGTH_BYTES:] in (b"{", b"") or path.suffix == ".safetensors":
        return safetensors.read(path, device)
    if start.startswith(b"\x80"):
        raise FileFormatError(
            f"cannot load {path}: it is a bare pickle, as PyTorch wrote before version 1.6",
            hint="If you trust it, load it with PyTorch and save it again.",
        )
    raise FileFormatError(
        f"cannot load {path}: it is not a safetensors, NumPy or PyTorch zip file",
        hint="For an ONNX model, use rl.onnx.load." if path.suffix == ".onnx" else None,
    )


def _read_shards(index: Path, device: str) -> dict[str, Any]:
    with blaming(index, "it is not a valid index of shards"):
        places = json.loads(index.read_bytes()).get("weight_map")
        if not isinstance(places, dict):
            raise ValueError('it is JSON, but not an index of shards: it has no "weight_map"')
        paths = {shard: beside(index, shard) for shard in dict.fromkeys(places.values())}
    contents = {path: _read_one(path, device) for path in dict.fromkeys(paths.values())}
    state = {}
    for name, shard in places.items():
        found = contents[paths[shard]]
        if not isinstance(found, dict) or name not in found:
            raise FileFormatError(f"cannot load {index}: {shard} does not hold {name!r}")
        state[name] = found[name]
    return state


def _model_file(folder: Path) -> Path:
    for pattern in _MODEL_FILES:
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        if len(found) == 1:
            return found[0]
        if found:
            raise FileFormatError(
                f"cannot load {folder}: it has several candidates, {[path.name for path in found]}",
                hint="Name one, or the index that lists them.",
            )
    raise FileNotFoundError(f"cannot load {folder}: the folder has none of {_MODEL_FILES}")
