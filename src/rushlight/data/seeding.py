"""The random numbers behind shuffling and augmentation.

A loader gives each batch a stream of its own. What a batch draws therefore depends neither on the
thread that loads it nor on whether the batches before it were loaded or skipped.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

import numpy as np

from rushlight.array.chance import random
from rushlight.tensors.extension import setting

T = TypeVar("T")

_loading: ContextVar[random.Generator | None] = ContextVar("loading", default=None)


def _mixed(*words: int) -> int:
    return int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0])


def draw_seed(generator: random.Generator | None = None) -> int:
    """A fresh seed from `generator`, or from the default one. It runs no plan."""
    return _mixed(*(generator or random.default_generator)._advance(1))


def host_rng(generator: random.Generator | None = None) -> np.random.Generator:
    """A NumPy generator, seeded by the loader at work or else by `generator`."""
    return np.random.default_rng(draw_seed(_loading.get() or generator))


def stream_of(*words: int) -> random.Generator:
    """The stream that some integers name."""
    return random.Generator(_mixed(len(words), *words))


@contextmanager
def loading_with(stream: random.Generator) -> Iterator[None]:
    """Have this thread's samplers, transforms and `rl.random` functions draw from `stream`."""
    with setting(_loading, stream), random.drawing_from(stream):
        yield


def drawn_from(stream: random.Generator, source: Iterable[T]) -> Iterator[T]:
    """The items of `source`, which draws from `stream` while it makes them."""
    with loading_with(stream):
        items = iter(source)
    while True:
        with loading_with(stream):
            found = list(islice(items, 1))
        if not found:
            return
        yield found[0]
