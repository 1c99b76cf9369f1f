"""`save`: write a model as `transformers` reads it."""

from __future__ import annotations

import json
import os
import re
import shutil
from pathlib import Path

from rushlight import io, nn
from rushlight.io.atomic import replacing
from rushlight.ir.errors import DTypeError
from rushlight.models.files.folders import COMPANIONS, CONFIG, WEIGHTS
from rushlight.models.pretrained import Pretrained
from rushlight.nn import lora
from rushlight.nn.quantized import QuantizedEmbedding, QuantizedLinear
from rushlight.tensors.tensor import Tensor


def save(model: Pretrained, folder: str | os.PathLike[str]) -> None:
    """Write the weights, the config and the tokenizer's files, for `load` or for `transformers`.

    Quantised weights are written as the floats that they stand for, and adapters as merged. The
    model itself does not change.
    """
    if not isinstance(model, Pretrained):
        raise DTypeError(
            f"models.save takes a model from models.load, not {type(model).__name__}",
            hint="For any other module, use rl.save(module.state_dict(), path).",
        )
    state, is_tied = _published_state(model)
    largest = max(state.values(), key=lambda x: x.size)
    config = model.config | {"tie_word_embeddings": is_tied, "dtype": largest.dtype.name}
    if "torch_dtype" in config:  # Its name before version 5 of `transformers`.
        config["torch_dtype"] = config["dtype"]
    text = json.dumps(config, indent=2)

    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    io.save(state, folder / WEIGHTS)
    with replacing(folder / CONFIG) as draft:
        draft.write_text(f"{text}\n", encoding="utf-8")
    for name in COMPANIONS:
        if (model.folder / name).is_file():
            with replacing(folder / name) as draft:
                shutil.copyfile(model.folder / name, draft)


def _published_state(model: Pretrained) -> tuple[dict[str, Tensor], bool]:
    """The tensors to write, with a tied one under its first name, and whether a matrix is tied."""
    state, seen, is_tied = {}, set(), False
    for path, module in model.named_modules():
        if isinstance(module, lora.Adapter):
            continue
        # What stands for each tensor's identity, and its values.
        parts: dict[str, tuple[object, Tensor]] = {
            name: (x, x.detach()) for name, x in module.named_parameters(recurse=False)
        }
        if isinstance(module, QuantizedLinear | QuantizedEmbedding):
            parts["weight"] = next(module.children()), module.weight
        if isinstance(module, nn.Linear | QuantizedLinear) and lora.adapter_of(module):
            parts["weight"] = module, lora.merged_weight(module)
        for name, (identity, values) in parts.items():
            name = f"{path}.{name}"
            if id(identity) in seen and values.ndim == 2:
                is_tied = True
            else:
                state[name] = values.T if re.fullmatch(model.transposed, name) else values
            seen.add(id(identity))
    return state, is_tied
