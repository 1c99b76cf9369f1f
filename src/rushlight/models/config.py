"""Reading `config.json`, so that no setting is passed over in silence."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterable, Mapping
from math import inf
from typing import Any

from rushlight.ir.errors import RushlightError

# Settings that cannot change what a model computes: provenance, and advice to other programs.
_INERT = re.compile(
    r"""_.* | .*_version | .*_token_ids? | (torch_)?dtype | unsloth_.* | sbert_.* | summary_.*
    | output_(attentions|hidden_states|past|scores) | return_dict(_in_generate)? | use_cache
    | gradient_checkpointing | chunk_size_feed_forward | initializer_range | pretraining_tp
    | torchscript | use_bfloat16 | tf_legacy_loss | transformers\.js_config | sentence_transformers
    | finetuning_task | problem_type | task_specific_params | tokenizer_class | id2label | label2id
    | num_labels | is_llama_config | tie_weights_ | directionality | pooler_.* | n_ctx | n_special
    | predict_special_tokens | prefix | do_sample | temperature | top_[kp] | typical_p | .*_penalty
    | (max|min)_length | num_(beams|beam_groups|return_sequences) | early_stopping
    | .*no_repeat_ngram_size | remove_invalid_values | .*suppress_tokens""",
    re.VERBOSE,
)
_REQUIRED: Any = object()


class ConfigError(RushlightError, ValueError):
    """A model's architecture or one of its settings is malformed, or is not implemented."""


class Config:
    """Settings by name. It notes which have been read, so that the others can be refused.

    Each reader takes the value that `transformers` gives a setting that is absent or null.
    """

    def __init__(self, values: Mapping[str, Any], source: str, prefix: str = "") -> None:
        self.values, self._source, self._prefix = dict(values), source, prefix
        self._read: set[str] = set()

    def error(self, reason: str) -> ConfigError:
        return ConfigError(f"cannot load {self._source}: {reason}")

    def invalid(self, name: str, rule: str) -> ConfigError:
        value = reprlib.repr(self.values.get(name))
        return self.error(f"its setting {self._prefix}{name} is {value}, but {rule}")

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        self._read.add(name)
        if (value := self.values.get(name)) is not None:
            return value
        if default is _REQUIRED:
            raise self.error(f"its config lacks the setting {self._prefix}{name}")
        return default

    def count(self, name: str, default: int = _REQUIRED, least: int = 1) -> int:
        value = self.get(name, default)
        if type(value) is not int or value < least:
            raise self.invalid(name, f"must be a whole number of at least {least}")
        return value

    def divisor(self, name: str, whole: int, default: int = _REQUIRED) -> int:
        if whole % (value := self.count(name, default)):
            raise self.invalid(name, f"must divide {whole}")
        return value

    def number(self, name: str, default: float = _REQUIRED) -> float:
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 < value < inf:
            raise self.invalid(name, "must be a number above 0")
        return float(value)

    def probability(self, name: str, default: float) -> float:
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 <= value <= 1:
            raise self.invalid(name, "must be a number from 0 to 1")
        return float(value)

    def flag(self, name: str, default: bool) -> bool:
        return bool(self.choice(name, (False, True), default))

    def choice(self, name: str, options: Iterable[Any], default: Any = _REQUIRED) -> Any:
        if (value := self.get(name, default)) not in (options := list(options)):
            raise self.invalid(name, f"what is implemented is {', '.join(map(repr, options))}")
        return value

    def fixed(self, **settings: Any) -> None:
        """Settings of which only one value is implemented."""
        for name, value in settings.items():
            self.choice(name, [value], value)

    def token(self, name: str, vocabulary: int, default: int | None = None) -> int | None:
        """The id of a special token, unless the model has none. Some say so with -1."""
        value = self.values.get(name, default)
        return value if type(value) is int and 0 <= value < vocabulary else None

    def section(self, name: str) -> Config:
        """Nested settings. The caller must `refuse_unread` those too."""
        if not isinstance(values := self.get(name, {}), dict):
            raise self.invalid(name, "must be an object")
        return Config(values, self._source, f"{self._prefix}{name}.")

    def refuse_unread(self) -> None:
        for name, value in self.values.items():
            if name not in self._read and value is not None and not _INERT.fullmatch(name):
                raise self.error(
                    f"its setting {self._prefix + name!r} is not implemented. If the model does "
                    "not depend on it, remove it from config.json, or pass it to load as None."
                )
