"""Putting a translated model and its weights on disk."""

from __future__ import annotations

import re
import secrets
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from rushlight.io.atomic import replacing
from rushlight.tensors.tensor import Tensor

# Protocol Buffers end at 2 GiB. This leaves room for the graph.
MAX_EMBEDDED_BYTES = (1 << 31) - (1 << 26)
# Runtimes map a weight into memory if it starts on a page. Smaller ones stay in the model's file.
_PAGE = 4096


class Draft(NamedTuple):
    """A model whose last inputs stand for its `weights`, so that it can be tried without copies."""

    model: Any
    weights: dict[str, Tensor]


def save(draft: Draft, path: Path) -> None:
    """A reader, or a crash, finds the old model with its own weights, or the new one with its own.

    So a file of weights always gets a new name, and the old one goes once nothing needs it.
    """
    data = path.with_name(f"{path.name}.{secrets.token_hex(4)}.data")
    with replacing(path) as new:
        stale = _data_files(path)
        if sum(x.nbytes for x in draft.weights.values()) <= MAX_EMBEDDED_BYTES:
            new.write_bytes(_completed(draft, None, data.name))
        else:
            with replacing(data) as new_data, new_data.open("wb") as stream:
                new.write_bytes(_completed(draft, stream, data.name))
    for file in stale:
        file.unlink(missing_ok=True)


def _data_files(path: Path) -> list[Path]:
    """Those that an earlier export wrote for the model that is now at `path`."""
    pattern = re.compile(re.escape(path.name) + r"\.[0-9a-f]{8}\.data")
    found = [x for x in path.parent.iterdir() if pattern.fullmatch(x.name)]
    model = path.read_bytes() if found and path.exists() else b""
    return [x for x in found if x.name.encode() in model]


def _completed(draft: Draft, stream: IO[bytes] | None, location: str) -> bytes:
    """The model with its weights as initializers. The large ones go to `stream`, if given."""
    graph = draft.model.graph
    first = len(graph.input) - len(draft.weights)
    for declared, weight in zip(graph.input[first:], draft.weights.values(), strict=True):
        kind = declared.type.tensor_type.elem_type
        tensor = graph.initializer.add(name=declared.name, data_type=kind, dims=weight.shape)
        raw = np.ascontiguousarray(weight.numpy()).reshape(-1).view(np.uint8)
        if stream is None or raw.size < _PAGE:
            tensor.raw_data = raw.tobytes()
            continue
        stream.write(bytes(-stream.tell() % _PAGE))
        tensor.data_location = tensor.EXTERNAL
        for key, value in (("location", location), ("offset", stream.tell()), ("length", raw.size)):
            tensor.external_data.add(key=key, value=str(value))
        stream.write(raw.data)
    del graph.input[first:]
    return bytes(draft.model.SerializeToString())
