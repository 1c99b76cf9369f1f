"""A conversation with a model that is tuned for chat."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from rushlight.extras import require
from rushlight.ir.errors import DTypeError
from rushlight.models.decoding.decoder import Decoder
from rushlight.models.files.folders import TOKENIZER, TOKENIZER_CONFIG, locate
from rushlight.models.files.tokenizers import load_tokenizer
from rushlight.models.template import ChatTemplate

# Old turns are left out of a prompt until this share of the context is free for the reply.
_REPLY_SHARE = 1 / 8


class Chat:
    """The `messages` so far, as dicts with a role and a content, and the model that answers.

    It uses the tokenizer and the chat template in the model's folder. The template runs in Jinja's
    sandbox, and no text of a message becomes a control token.
    """

    def __init__(self, model: Decoder, system: str | None = None) -> None:
        if not isinstance(model, Decoder):
            raise DTypeError(f"a chat needs a model that writes text, not a {type(model).__name__}")
        # An earlier download of the weights may have come without these.
        needed = TOKENIZER, TOKENIZER_CONFIG
        folder = locate(model.source, lambda x: all((x / name).exists() for name in needed))
        self.model, self.tokenizer = model, load_tokenizer(folder)
        self.messages = [] if system is None else [{"role": "system", "content": system}]
        self._template = ChatTemplate(folder, self.tokenizer)
        end = self.tokenizer.token_to_id(self._template.special_tokens.get("eos_token") or "")
        self._stop_tokens = {*model.stop_tokens, end} - {None}

    def prompt(self, text: str) -> list[int]:
        """The tokens that a reply to `text` follows, less the oldest turns if room is short."""
        if not isinstance(text, str):
            raise DTypeError(f"a message is a str, not {type(text).__name__}")
        messages = [*self.messages, {"role": "user", "content": text}]
        turns = [at for at, message in enumerate(messages) if message["role"] == "user"]

        def since(turn: int) -> list[int]:
            return self._template.encode(messages[: turns[0]] + messages[turn:])

        room = self.model.context * (1 - _REPLY_SHARE)
        if len(tokens := since(turns[0])) <= room:
            return tokens
        first = bisect_left(turns, True, hi=len(turns) - 1, key=lambda x: len(since(x)) <= room)
        return since(turns[first])

    def reply(self, text: str, max_new_tokens: int | None = None, **options: Any) -> Iterator[str]:
        """Yield the answer to `text`, a piece for each token. `options` are those of `generate`.

        A piece is empty while a character is incomplete. Both messages join `messages`, even if
        the answer is broken off.
        """
        options.setdefault("stop_tokens", self._stop_tokens)
        return self._pieces(text, self.model.generate(self.prompt(text), max_new_tokens, **options))

    def _pieces(self, text: str, tokens: Iterator[int]) -> Iterator[str]:
        stream = require("tokenizers.decoders", "hub").DecodeStream(skip_special_tokens=True)
        answer = {"role": "assistant", "content": ""}
        self.messages += [{"role": "user", "content": text}, answer]
        for token in tokens:
            piece = stream.step(self.tokenizer, token) or ""
            answer["content"] += piece
            yield piece
