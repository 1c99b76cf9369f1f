"""What `generate` keeps between tokens and between calls: a cache, and the traces that fill it.

Three traces serve every position and every prompt: one for a single token, and one for each of two
lengths of chunk, which a prompt's last piece is padded to. Padding lands after the real tokens,
where causal attention hides it and later tokens overwrite it.
"""

from __future__ import annotations

import operator
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight import nn
from rushlight.array import api as rl
from rushlight.models.decoding.body import DecoderBody
from rushlight.models.decoding.cache import DecoderCache
from rushlight.nn import lora
from rushlight.tensors.extension import Sealed, version
from rushlight.tensors.tensor import Tensor
from rushlight.transforms import compile

# With 64 rows, products wait for arithmetic more than for weights, and a short prompt has little
# padding. A long chunk takes up to a quarter less time for each token.
CHUNK, LONG_CHUNK = 64, 256
# A whole context can take more memory than the weights. So a cache has room for one of these many
# tokens, or else doubles when it is full. Each capacity takes new traces.
SHORT_CAPACITY, USUAL_CAPACITY = 256, 1024


@rl.no_grad()
def _step(body: DecoderBody, head: nn.Module, cache: DecoderCache, request: Tensor) -> Tensor:
    """Put tokens in the cache, and give the logits after one. `request` is `[start, row, *ids]`."""
    cache.position[...] = request[0]
    features = body(request[None, 2:], cache=cache)[0]
    if len(features) > 1:
        features = rl.dynamic_slice(features, request[1], 1)
    logits: Tensor = head(features)
    return logits


class Session:
    """A cache, and the `tokens` whose keys and values it holds."""

    def __init__(self, body: DecoderBody, head: nn.Module, length: int) -> None:
        self.body, self.head = body, head
        self.tokens: list[int] = []
        self._device = body.gain.device
        self._state: list[object] = []
        self._is_hooked = False
        # The lengths whose traces have been checked against the modules since `start`.
        self._checked: set[int] = set()
        self._use(self._new_cache(length))

    def _use(self, cache: DecoderCache) -> None:
        # A compiled function for each length, since one keeps only its first two at first sight.
        step = partial(_step, self.body, self.head, cache)
        self._steps: dict[int, Any] = defaultdict(lambda: compile(step))
        self._cache, self._capacity = cache, cache.capacity

    def fits(self, body: DecoderBody, head: nn.Module) -> bool:
        keys, gain = self._cache.each()[0].keys, body.gain
        is_alike = (keys.dtype, keys.device) == (gain.dtype, gain.device)
        return is_alike and body is self.body and head is self.head

    def shared(self, prompt: list[int]) -> int:
        """How many of the first tokens of `prompt` it holds."""
        return sum(takewhile(bool, map(operator.eq, self.tokens, prompt)))

    def start(self, prompt: list[int]) -> NDArray[Any]:
        """The logits after `prompt`, which becomes all that it holds."""
        modules = [*self.body.modules(), self.head]
        # A user's hook may read anything, so with one nothing counts as unchanged.
        self._is_hooked = any(
            hook is not lora.adapt
            for x in modules
            for hook in x._forward_pre_hooks + x._forward_hooks
        )
        state = _state_of(modules)
        is_same = len(state) == len(self._state) and all(map(operator.is_, state, self._state))
        if self._is_hooked or not is_same:
            self.tokens, self._state = [], [] if self._is_hooked else state
        self._checked.clear()
        del self.tokens[min(self.shared(prompt), len(prompt) - 1) :]
        if len(prompt) == len(self.tokens) + 1:
            return self.append(prompt[-1])
        self._reserve(len(prompt))
        while left := len(prompt) - len(self.tokens):
            size = min(LONG_CHUNK if left > LONG_CHUNK - CHUNK else CHUNK, self._capacity)
            # Near the end of the cache there is no room for padding, so the chunk starts earlier.
            del self.tokens[self._capacity - size :]
            logits = self._feed(prompt[len(self.tokens) :][:size], size)
        return logits

    def append(self, token: int) -> NDArray[Any]:
        """The logits after one more token."""
        self._reserve(len(self.tokens) + 1)
        return self._feed([token], 1)

    def _feed(self, tokens: list[int], size: int) -> NDArray[Any]:
        padding = tokens[-1:] * (size - len(tokens))
        request = np.array([len(self.tokens), len(tokens) - 1, *tokens, *padding], np.int64)
        # The modules' attributes are checked once for each text. Their tensors always are.
        step = self._steps[size]._again if size in self._checked else self._steps[size]
        logits: NDArray[Any] = step(rl.tensor(request, device=self._device)).numpy()[0]
        self.tokens += tokens
        if not self._is_hooked:
            self._checked.add(size)
        return logits

    def _new_cache(self, length: int) -> DecoderCache:
        capacity = SHORT_CAPACITY if length <= SHORT_CAPACITY else USUAL_CAPACITY
        while capacity < length:
            capacity *= 2
        return self.body.make_cache(1, min(capacity, self.body.context))

    def _reserve(self, length: int) -> None:
        if length <= self._capacity:
            return
        cache = self._new_cache(length)
        for new, old in zip(cache.each(), self._cache.each(), strict=True):
            rl.materialize(*new.store(old.keys, old.values, 0))
        self._use(cache)


def _state_of(modules: list[nn.Module]) -> list[object]:
    """Objects that all stay the same ones only while `modules` compute the same function."""
    parts = (x for module in modules for x in (type(module), *vars(module).values()))
    return [version(x) if isinstance(x, Tensor) else x for x in parts]


class Sessions(Sealed):
    """A model's idle sessions. Generators that run at the same time have one each."""

    __slots__ = ("_idle", "_lock")

    def __init__(self) -> None:
        self._idle: list[Session] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Sessions, ()  # A copy of the model starts with none.

    @contextmanager
    def borrowed(
        self, body: DecoderBody, head: nn.Module, prompt: list[int], most_new: int
    ) -> Iterator[Session]:
        """The one that holds most of `prompt`, or else a new one."""
        with self._lock:
            self._idle[:] = [x for x in self._idle if x.fits(body, head)]
            session = max(self._idle, key=lambda x: x.shared(prompt), default=None)
            if session is not None:
                self._idle.remove(session)
        session = session or Session(body, head, len(prompt) + min(most_new, SHORT_CAPACITY))
        try:
            yield session
        finally:
            # With no lock, since the garbage collector may close a generator at any moment.
            self._idle.append(session)
