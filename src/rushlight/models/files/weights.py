"""The tensors in a model's folder, to be read one at a time."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import safe_open

from rushlight.array import api as rl
from rushlight.io import shards
from rushlight.io.reading import blaming, first_bytes, handed_over
from rushlight.models.files.folders import INDEX, WEIGHTS, file_in, read_json
from rushlight.tensors.tensor import Tensor

_FLOATS = {"F16": rl.float16, "BF16": rl.bfloat16, "F32": rl.float32, "F64": rl.float64}
_DAMAGED = "it is truncated, corrupt or not safetensors"


def has_weights(folder: Path) -> bool:
    if (folder / WEIGHTS).exists():
        return True
    places = read_json(folder, INDEX, optional=True).get("weight_map")
    return isinstance(places, dict) and all((folder / str(x)).exists() for x in places.values())


def open_weights(folder: Path, files: ExitStack) -> dict[str, Callable[[], Tensor]]:
    """A reader for each tensor by its name. They work until `files` is closed."""

    def readers(path: Path) -> dict[str, Callable[[], Tensor]]:
        first_bytes(path, 0)  # It names what a download may have left in place of the weights.
        with blaming(path, _DAMAGED):
            # Pages of a mapping would stay resident beside the tensors that are made from them.
            file = files.enter_context(safe_open(path, "numpy", backend="pread"))
            return {name: partial(_read, path, file, name) for name in file.offset_keys()}

    if (folder / INDEX).exists() and not (folder / WEIGHTS).exists():
        return shards.indexed(folder / INDEX, readers)
    return readers(file_in(folder, WEIGHTS))


def _read(path: Path, file: Any, name: str) -> Tensor:
    with blaming(path, _DAMAGED):
        if (code := file.get_slice(name).get_dtype()) not in _FLOATS:
            raise ValueError(f"{name!r} is stored as {code}, and only {[*_FLOATS]} are implemented")
        wanted = _FLOATS[code].numpy  # Asking for it is also what teaches NumPy bfloat16.
        return handed_over(file.get_tensor(name).view(wanted), rl.get_default_device())
