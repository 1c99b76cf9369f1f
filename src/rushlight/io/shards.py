"""Which files make up a model: those in its folder, or those that its index lists."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rushlight.io.reading import FileFormatError, beside, blaming

# What a model's folder is searched for, best first.
_MODEL_FILES = (
    "*.safetensors.index.json",
    "*.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
    "pytorch_model-*-of-*.bin",
)
_SHARD = re.compile(r"(.*\D)(\d+)-of-(\d+)(\..+)")


def model_files(folder: Path) -> list[Path]:
    """The one file that stands for the model in `folder`, or else all of its numbered shards."""
    for pattern in _MODEL_FILES:
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        shards = [shard for path in found if (shard := _SHARD.fullmatch(path.name))]
        if len(shards) == len(found) and len({shard.group(1, 3, 4) for shard in shards}) == 1:
            _require_all(folder, shards)
            return found
        if len(found) == 1:
            return found
        if found:
            raise FileFormatError(
                f"cannot load {folder}: it has several candidates, {[path.name for path in found]}",
                hint="Name one, or the index that lists them.",
            )
    raise FileNotFoundError(f"cannot load {folder}: the folder has none of {_MODEL_FILES}")


def _require_all(folder: Path, shards: list[re.Match[str]]) -> None:
    stem, digits, total, suffix = shards[0].groups()
    held = {int(shard[2]) for shard in shards}
    for number in range(1, int(total) + 1):
        if number not in held:
            raise FileFormatError(
                f"cannot load {folder}: it has {len(held)} of {int(total)} shards, and lacks "
                f"{stem}{number:0{len(digits)}}-of-{total}{suffix}",
                hint="Finish the download. To read a single shard, name its file.",
            )


def merged(shards: list[Path], read: Callable[[Path], Any]) -> dict[str, Any]:
    """All the tensors of shards that have no index."""
    state: dict[str, Any] = {}
    for shard in shards:
        if not isinstance(found := read(shard), dict):
            raise FileFormatError(f"cannot load {shard}: as a shard, it must hold a dict")
        if repeated := [name for name in found if name in state]:
            raise FileFormatError(
                f"cannot load {shard.parent}: {repeated[0]!r} is in {shard.name} and in an earlier "
                "shard, and no index says which to take",
                hint="Load each file by its name.",
            )
        state |= found
    return state


def indexed(index: Path, read: Callable[[Path], Any]) -> dict[str, Any]:
    """The tensors that a JSON index lists."""
    with blaming(index, "it is not a valid index of shards"):
        places = json.loads(index.read_bytes()).get("weight_map")
        if not isinstance(places, dict):
            raise ValueError('it is JSON, but not an index of shards: it has no "weight_map"')
        paths = {shard: beside(index, shard) for shard in dict.fromkeys(places.values())}
    contents = {path: read(path) for path in dict.fromkeys(paths.values())}
    state = {}
    for name, shard in places.items():
        found = contents[paths[shard]]
        if not isinstance(found, dict) or name not in found:
            raise FileFormatError(f"cannot load {index}: {shard} does not hold {name!r}")
        state[name] = found[name]
    return state
