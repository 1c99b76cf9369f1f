"""A line on the terminal while compiling takes long enough to seem like a hang."""

from __future__ import annotations

import sys
import time
from collections.abc import Generator, Sequence
from typing import TypeVar

T = TypeVar("T")

QUIET_SECONDS = 2.0


def with_progress(kernels: Sequence[T]) -> Generator[T, None, None]:
    """Each of `kernels`. The line is wiped at the end, and never goes to a file or a pipe."""
    start, line, stream = time.monotonic(), "", sys.stderr
    try:
        for number, kernel in enumerate(kernels, 1):
            if time.monotonic() - start > QUIET_SECONDS and stream and stream.isatty():
                line = f"rushlight: compiling kernel {number} of {len(kernels)}"
                print(f"\r{line}", end="", file=stream, flush=True)
            yield kernel
    finally:
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=stream, flush=True)
