"""Finding a model's folder, on this machine or on the Hugging Face hub, and reading its JSON."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rushlight.extras import require
from rushlight.io.reading import blaming

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
# The small files that go with the weights, and that `save` hands on.
COMPANIONS = (
    *(GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG, CHAT_TEMPLATE),
    *("special_tokens_map.json", "vocab.txt"),
)
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def locate(
    name: str | os.PathLike[str], is_enough: Callable[[Path], bool], weights: bool = False
) -> Path:
    """The folder `name`, or else that of the hub's model. An earlier download that `is_enough`
    is taken as it is, with no use of the network."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if folder.exists():
        raise NotADirectoryError(f"cannot load {name}: it is a file. Name the model's folder.")
    if not isinstance(name, str) or not _HUB_NAME.fullmatch(name):
        raise FileNotFoundError(f"cannot load {name}: there is no such folder")
    hub = require("huggingface_hub", "hub")
    config = hub.try_to_load_from_cache(name, CONFIG)
    if isinstance(config, str) and is_enough(Path(config).parent):
        return Path(config).parent
    patterns = [CONFIG, *COMPANIONS, *((WEIGHTS, INDEX, "model-*.safetensors") if weights else ())]
    try:
        return Path(hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # Each version of the client raises its HTTP library's own errors.
        raise OSError(f"cannot load {name}: it is no folder, and {_failure(error)}") from error


def _failure(error: BaseException) -> str:
    """What went wrong at the root of a failed download, in one line."""
    while error.__cause__ is not None and not hasattr(error, "response"):
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return f"the hub has no such model, or none that you may read (HTTP {status})"
    reason, *_ = str(error).strip().splitlines() or [type(error).__name__]
    return f"it could not be downloaded ({reason})"


def file_in(folder: Path, name: str) -> Path:
    if not (path := folder / name).is_file():
        raise FileNotFoundError(f"cannot load {folder}: it has no {name}")
    return path


def read_json(folder: Path, name: str, *, optional: bool = False) -> dict[str, Any]:
    if optional and not (folder / name).exists():
        return {}
    with blaming(path := file_in(folder, name), "it is not valid JSON"):
        if not isinstance(values := json.loads(path.read_bytes()), dict):
            raise ValueError("it is not a JSON object")
    return values
