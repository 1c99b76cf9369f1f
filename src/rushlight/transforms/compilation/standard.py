"""Objects of Python and NumPy whose state is in no attribute, and how to see it all the same."""

from __future__ import annotations

import gc
import os
import pickle
import random
import time
from array import array
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from datetime import date, datetime
from io import IOBase
from queue import Queue, SimpleQueue
from threading import Thread
from types import MappingProxyType
from typing import Any
from uuid import uuid4
from weakref import ref

import numpy as np

_UNREPEATABLE = (
    *(time.time, time.monotonic, time.perf_counter, time.process_time),
    *(time.time_ns, time.monotonic_ns, time.perf_counter_ns, time.process_time_ns),
    *(vars(date)["today"], vars(datetime)["now"], os.urandom, uuid4, np.random.default_rng),
    *(Thread, ThreadPoolExecutor),
)


def reader_of(x: Any) -> Callable[[], Any] | None:
    """A function that gives what `x` holds, if `x` is one of the holders known here."""
    if isinstance(x, np.ndarray):
        return lambda: (x.shape, tuple(x.flat) if x.dtype == object else x.tobytes())
    if isinstance(x, array | bytearray | memoryview):
        return lambda: bytes(x)
    if isinstance(x, ContextVar):
        return lambda: copy_context().get(x)
    if isinstance(x, MappingProxyType):
        return lambda: gc.get_referents(x)[0]
    return x if isinstance(x, ref) else None


def random_state_of(x: Any) -> Callable[[], bytes] | None:
    """A function whose result changes with each draw, if `x` is a random generator."""
    if isinstance(x, random.Random | np.random.Generator | np.random.RandomState):
        return lambda: pickle.dumps(x)
    return None


def is_unrepeatable(x: Any) -> bool:
    """Whether using `x` does what a trace cannot see: it gives something new, or runs a thread."""
    if isinstance(x, Iterator | Queue | SimpleQueue | random.SystemRandom | Executor):
        return not isinstance(x, IOBase)  # A file in reach of a step is a log.
    return any(x is source for source in _UNREPEATABLE)
