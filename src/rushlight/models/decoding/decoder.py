"""The base of the models that continue a text."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator

from rushlight import nn
from rushlight.compat.options import checked
from rushlight.ir.errors import DTypeError, IndexingError
from rushlight.models.config import Config
from rushlight.models.decoding.body import DecoderBody
from rushlight.models.decoding.cache import DecoderCache
from rushlight.models.decoding.sampling import Sampler
from rushlight.models.decoding.sessions import Sessions
from rushlight.models.layers import require_room
from rushlight.models.pretrained import Pretrained
from rushlight.tensors.tensor import Tensor


class Decoder(Pretrained):
    """A causal language model: `(batch, length)` token ids give `(batch, length, vocabulary)`.

    `attention_mask` is 0 at padding, on either side, and covers the tokens in `cache` too.
    Positions count only the real tokens, unless `position_ids` gives them.
    """

    def __init__(self, config: Config, body: DecoderBody, tokens: nn.Embedding, tied: bool) -> None:
        super().__init__(config)
        self.context, self.vocabulary = body.context, tokens.num_embeddings
        self.stop_tokens: tuple[int, ...] = ()
        self.add_module(self.body_name, body)
        self.lm_head = nn.Linear(tokens.embedding_dim, self.vocabulary, bias=False)
        if config.flag("tie_word_embeddings", tied):
            self.lm_head.weight = tokens.weight
        self._sessions = Sessions()

    @property
    def body(self) -> DecoderBody:
        """All but `lm_head`. It takes the same arguments, and gives each token's features."""
        body: DecoderBody = getattr(self, self.body_name)
        return body

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: DecoderCache | None = None,
    ) -> Tensor:
        logits: Tensor = self.lm_head(self.body(input_ids, attention_mask, position_ids, cache))
        return logits

    @checked
    def make_cache(self, batch_size: int, capacity: int) -> DecoderCache:
        """What `cache=` takes, with room for `capacity` tokens in each row."""
        return self.body.make_cache(batch_size, capacity)

    @checked
    def generate(
        self,
        prompt: Iterable[int],
        max_new_tokens: int | None = None,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
    ) -> Iterator[int]:
        """Yield the token ids that follow `prompt`.

        It ends after `max_new_tokens`, when the context is full, or at one of `stop_tokens`, which
        is not yielded. Those default to the model's own `stop_tokens`.

        A `temperature` of 0 takes the likeliest token. Otherwise one is drawn from the `top_k`
        likeliest, narrowed to the fewest whose probability reaches `top_p`. Without a `seed`, the
        draws follow `rl.random.seed`.

        What `prompt` shares with the start of the last call's text is not computed again, unless
        the model has changed. Change its layers or settings between calls, not between tokens.
        """
        tokens = _token_ids("prompt", prompt)
        if not tokens:
            raise ValueError("generate needs a prompt of at least one token")
        require_room(len(tokens), self.context)
        if strays := [token for token in tokens if not 0 <= token < self.vocabulary]:
            raise IndexingError(f"token {strays[0]} is not in a vocabulary of {self.vocabulary:,}")
        count = self.context + 1 - len(tokens)
        if max_new_tokens is not None:
            if operator.index(max_new_tokens) < 0:
                raise ValueError(
                    f"generate needs max_new_tokens of at least 0; got {max_new_tokens}"
                )
            count = min(count, max_new_tokens)
        stops = self.stop_tokens if stop_tokens is None else _token_ids("stop_tokens", stop_tokens)
        # All is checked by this line, and not at the first token.
        return self._continuation(tokens, count, Sampler(temperature, top_k, top_p, seed), {*stops})

    def _continuation(
        self, tokens: list[int], count: int, sampler: Sampler, stops: set[int]
    ) -> Iterator[int]:
        with self._sessions.borrowed(self.body, self.lm_head, tokens, count) as session:
            for made in range(count):
                logits = session.append(tokens[-1]) if made else session.start(tokens)
                if (token := sampler.choose(logits)) in stops:
                    return
                tokens.append(token)
                yield token


def _token_ids(name: str, tokens: Iterable[int]) -> list[int]:
    try:
        return [*map(operator.index, tokens.tolist() if isinstance(tokens, Tensor) else tokens)]
    except TypeError:
        raise DTypeError(
            f"generate needs a flat list of token ids as {name}",
            got={name: type(tokens).__name__},
            hint="For a text, pass tokenizer.encode(text).ids.",
        ) from None
