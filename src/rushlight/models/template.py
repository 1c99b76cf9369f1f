"""Turning messages into tokens with a model's chat template, which is code from a stranger."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from rushlight.extras import require
from rushlight.io.reading import blaming
from rushlight.models.config import ConfigError
from rushlight.models.files.folders import CHAT_TEMPLATE, TOKENIZER_CONFIG, read_json

# No token spans this mark, and it is in none. Unicode sets it aside for a program's own use.
_CUT = "\ufdd0"
# What Python makes of bytes that it could not decode.
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class ChatTemplate:
    """Only the template can write a control token. One that a message spells out stays text."""

    def __init__(self, folder: Path, tokenizer: Any) -> None:
        settings = read_json(folder, TOKENIZER_CONFIG, optional=True)
        self._folder, self._tokenizer = folder, tokenizer
        self.special_tokens = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        self._added = tokenizer.get_added_tokens_decoder()
        sandbox = require("jinja2.sandbox", "hub").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        sandbox.globals |= {"raise_exception": _refuse, "strftime_now": _now}
        with blaming(folder, "its chat template is not valid"):
            self._template = sandbox.from_string(_source(folder, settings))

    def encode(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """The tokens of `messages`, up to where the assistant's next one begins."""
        if any(_SURROGATE.search(message["content"]) for message in messages):
            raise ValueError("a message is not valid Unicode. Check the encoding of its source.")
        safe = [{**x, "content": self._defused(x["content"], x["role"])} for x in messages]
        try:
            text = self._template.render(
                messages=safe, add_generation_prompt=True, **self.special_tokens
            )
        except Exception as error:  # A template can raise anything.
            reason = " ".join(str(error).split())
            raise ConfigError(f"the chat template of {self._folder} failed: {reason}") from error
        return [token for piece in text.split(_CUT) for token in self._tokens(piece).ids]

    def _tokens(self, text: str) -> Any:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _defused(self, text: str, role: str) -> str:
        """`text` with a cut in the middle of all that the tokenizer would take for a control."""
        if _CUT in text:
            return _CUT.join(self._defused(piece, role) for piece in text.split(_CUT))
        found = self._tokens(text)
        cuts = [
            (start + end) // 2
            for token, (start, end) in zip(found.ids, found.offsets, strict=True)
            if end - start > 1 and self._is_control(token, role)
        ]
        if not cuts:
            return text
        pieces = (text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True))
        return _CUT.join(self._defused(piece, role) for piece in pieces)

    def _is_control(self, token: int, role: str) -> bool:
        """Marks such as `<think>` are not `special`, but only the assistant may use them."""
        added = self._added.get(token)
        if added is None or added.content.isspace():
            return False
        return bool(added.special or role != "assistant")


def _source(folder: Path, settings: Mapping[str, Any]) -> str:
    if (folder / CHAT_TEMPLATE).exists():
        return (folder / CHAT_TEMPLATE).read_text(encoding="utf-8-sig")
    source = settings.get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    if not isinstance(source, str):
        raise ValueError("it has no chat template. Choose a model that is tuned for chat.")
    return source


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, which models are not trained on."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _now(form: str) -> str:
    return datetime.now().strftime(form)
