"""Matching a file's tensors to a model's parameters, and converting them one at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from rushlight import nn
from rushlight.array import api as rl
from rushlight.backends.host import reserves
from rushlight.io import FileFormatError
from rushlight.ir.dtypes import DType, widened
from rushlight.models.families import FAMILIES
from rushlight.models.pretrained import Pretrained
from rushlight.nn.layers.widening import BFloat16Linear, WideningLinear
from rushlight.tensors.tensor import Tensor

# The modules that hold one parameter, by each of its names. A tied one has several.
Holders = dict[str, nn.Module]
Readers = Mapping[str, Callable[[], Tensor]]

# Fewer bits for the table of the vocabulary, or for the head that scores it, cost much accuracy.
_VOCABULARY_BITS = 8
# What the first BERT files call the parameters of a norm.
_OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
_HEADS = tuple(f"{name}." for kinds in FAMILIES.values() for x in kinds for name in x.head_names)


class Filler:
    """Gives each parameter its values, in the form that was asked for."""

    def __init__(
        self, model: Pretrained, readers: Readers, dtype: DType | None, bits: int | None
    ) -> None:
        self._model, self._readers = model, _renamed(readers, model)
        self._dtype, self._bits = dtype, bits
        self._wide = widened(dtype or rl.float32)

    def _error(self, reason: str) -> FileFormatError:
        return FileFormatError(f"cannot load {self._model.folder}: {reason}")

    def fill(self, has_new_head: bool, progress: Callable[[int, int], object] | None) -> None:
        model, holders = self._model, dict[Tensor, Holders]()
        new_parts = model.fit_to(self._readers.keys(), has_new_head)
        for name, parameter in model.named_parameters(remove_duplicate=False):
            if (path := name.rpartition(".")[0]) not in new_parts:
                holders.setdefault(parameter, {})[name] = model.get_submodule(path)
        self._require_fit(list(holders.values()), has_new_head)
        # The largest come first, while there is most room for their floats.
        for done, blank in enumerate(sorted(holders, key=lambda x: -x.size), 1):
            self._store(holders[blank], self._values(holders[blank], blank.shape))
            if len(blank) == model.vocabulary or done == len(holders):
                for release in reserves:  # No later work needs scratch memory of those sizes.
                    release()
            if progress is not None:
                progress(done, len(holders))
        for name in new_parts:
            head: Any = model.get_submodule(name).to(self._wide)
            nn.init.normal_(head.weight, std=model.config.get("initializer_range", 0.02))
            nn.init.zeros_(head.bias)

    def _require_fit(self, parameters: list[Holders], has_new_head: bool) -> None:
        for names in parameters:
            if not names.keys() & self._readers.keys():
                raise self._error(f"its weights lack {next(iter(names))!r}")
        for name in sorted(self._readers.keys() - {name for x in parameters for name in x}):
            is_replaced = has_new_head and name.startswith(_HEADS)
            if not (is_replaced or re.fullmatch(self._model.unused, name)):
                raise self._error(f"its config has no place for the tensor {name!r}")

    def _values(self, holders: Holders, shape: tuple[int, ...]) -> Tensor:
        name, *twins = [name for name in holders if name in self._readers]
        values = self._readers[name]()
        for twin in twins:
            other = self._readers[twin]()
            if other.shape != values.shape or rl.any(other != values):
                raise self._error(
                    f"{name!r} and {twin!r} differ, but its config has tie_word_embeddings"
                )
        if re.fullmatch(self._model.transposed, name) and values.ndim == 2:
            values = values.T
        if values.shape != shape:
            raise self._error(
                f"{name!r} has the shape {values.shape}, but its config needs {shape}"
            )
        return values

    def _store(self, holders: Holders, values: Tensor) -> None:
        layers, name = list(holders.values()), next(iter(holders))
        is_vocabulary = len(values) == self._model.vocabulary
        # Vectors, tables of positions and heads are small, and sensitive to rounding.
        is_large = (
            values.ndim == 2
            and (is_vocabulary or isinstance(layers[0], nn.Linear))
            and name.partition(".")[0] not in self._model.head_names
        )
        if is_large and self._bits:
            # Straight from the file's dtype, which the scales then have, with no wider copy.
            _assign(holders, nn.Parameter(values))
            bits = _VOCABULARY_BITS if is_vocabulary else self._bits
            rounds_input = self._model.rounds_features or not is_vocabulary
            nn.quantize(nn.ModuleList(layers), bits, activations=rounds_input)
            (matrix,) = layers[0].children()
            matrix.like = rl.zeros(0, dtype=self._wide)
            return
        dtype = self._dtype or values.dtype
        dtype = dtype if is_large and dtype.is_half else self._wide
        _assign(holders, nn.Parameter(values.astype(dtype, copy=True)))
        for layer in layers:
            if dtype.is_half and isinstance(layer, nn.Linear):
                layer.__class__ = BFloat16Linear if self._dtype is rl.bfloat16 else WideningLinear


def _assign(holders: Holders, parameter: nn.Parameter) -> None:
    for name, layer in holders.items():
        setattr(layer, name.rpartition(".")[2], parameter)


def _renamed(readers: Readers, model: Pretrained) -> Readers:
    """By the model's own names. A file of a model with a head has a prefix that others lack."""
    prefix, children = f"{model.body_name}.", dict(model.named_children())
    body = children.get(model.body_name, model)
    inner = tuple(f"{name}." for name, _ in body.named_children())
    renamed = {}
    for name, read in readers.items():
        name = name.removeprefix(prefix)
        for old, new in _OLD_NAMES.items():
            name = name.replace(old, new)
        renamed[prefix + name if body is not model and name.startswith(inner) else name] = read
    return renamed
