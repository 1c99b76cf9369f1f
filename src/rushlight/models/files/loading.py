"""`load`: build a model from its config, and fill it with the published weights."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from rushlight import nn
from rushlight.array import api as rl
from rushlight.array.chance import random
from rushlight.ir.dtypes import DType, as_dtype
from rushlight.ir.errors import DTypeError
from rushlight.models.config import Config
from rushlight.models.decoding.decoder import Decoder
from rushlight.models.families import FAMILIES
from rushlight.models.families.encoders import label_count
from rushlight.models.files.filling import Filler
from rushlight.models.files.folders import CONFIG, GENERATION_CONFIG, locate, read_json
from rushlight.models.files.weights import has_weights, open_weights
from rushlight.models.pretrained import Pretrained


def load(
    name: str | os.PathLike[str],
    dtype: DType | Literal["auto"] | None = None,
    bits: int | None = None,
    *,
    progress: Callable[[int, int], object] | None = None,
    **settings: Any,
) -> Any:
    """The model in a folder, or the one of that name on the Hugging Face hub, ready to evaluate.

    `dtype` is that of the matrices: float32 by default, or with `"auto"` the one in the file.
    Vectors, sums and activations stay float32, but naming bfloat16 multiplies a prompt as
    `autocast` does. `bits`, 8 or 4, quantises the matrices and their inputs instead, with only one
    layer's floats in memory at a time.

    `settings` replace those of `config.json`, and `None` removes one. `num_labels` gives an encoder
    a new head that classifies texts, unless it has one of that size. `progress(done, total)` is
    called after each tensor.
    """
    if bits not in (None, 4, 8):
        raise ValueError(f"load takes 8 or 4 as bits, not {bits!r}")
    chosen = None if dtype == "auto" else as_dtype(rl.float32 if dtype is None else dtype)
    if chosen is not None and not chosen.is_float:
        raise DTypeError(
            f"load needs a floating dtype, not {chosen}", hint="To quantise, pass bits."
        )
    folder = locate(name, has_weights, weights=True)
    published = read_json(folder, CONFIG)
    config = Config(published | settings, os.fspath(name))
    model, has_new_head = _built(config, published, settings)
    model.folder = folder.absolute()
    model.source = model.folder if Path(name).expanduser() == folder else os.fspath(name)
    if isinstance(model, Decoder):
        model.stop_tokens = _stop_tokens(config, folder, settings)
    with ExitStack() as files, rl.no_grad():
        Filler(model, open_weights(folder, files), chosen, bits).fill(has_new_head, progress)
    return model.eval()


def _built(
    config: Config, published: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[Pretrained, bool]:
    """The model with no values yet, and whether its head differs from the published one."""
    family = {x.__name__: x for x in FAMILIES[config.choice("model_type", FAMILIES)]}
    names = config.get("architectures", [*family][:1])
    if not (isinstance(names, list) and len(names) == 1 and names[0] in [*family]):
        raise config.invalid("architectures", f"what is implemented is {', '.join(family)}")
    kind = family[names[0]]
    if "num_labels" in settings and "classifier" not in kind.head_names:
        classifiers = [x for x in family.values() if "classifier" in x.head_names]
        if not classifiers:
            raise config.error(f"num_labels is for encoders, and it is a {kind.__name__}")
        kind = classifiers[0]
    config.values["architectures"] = [kind.__name__]
    is_new = config.values["architectures"] != (published.get("architectures") or names)
    if "num_labels" in settings:
        count = config.count("num_labels")
        is_new |= count != label_count(Config(published, CONFIG))
        if is_new and "id2label" not in settings:
            config.values["id2label"] = {str(n): f"LABEL_{n}" for n in range(count)}
            config.values.pop("label2id", None)
    # Values that are about to be replaced take nothing from the user's stream of random numbers.
    with nn.deferred_init(), random.drawing_from(random.Generator(0)):
        model = kind(config)
    config.refuse_unread()
    return model, is_new


def _stop_tokens(config: Config, folder: Path, settings: Mapping[str, Any]) -> tuple[int, ...]:
    advice = read_json(folder, GENERATION_CONFIG, optional=True) | dict(settings)
    given = advice.get("eos_token_id", config.get("eos_token_id", None))
    tokens = given if isinstance(given, list) else [] if given is None else [given]
    if any(type(token) is not int for token in tokens):
        raise config.error(f"its eos_token_id is {given!r}, but must be a token or a list of them")
    return tuple(tokens)
