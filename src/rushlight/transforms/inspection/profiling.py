"""`profile`: the time that each kernel takes beside its limit, and where it came from."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path

from rushlight.compiler.ir.kernels import Kernel
from rushlight.ir.modes import setting, watcher
from rushlight.ir.shapes import Shape
from rushlight.runtime.execution import RunContext, kernel_timer
from rushlight.transforms.inspection.limits import Limit, limit_of
from rushlight.transforms.inspection.origins import (
    UNKNOWN,
    Origin,
    OriginRecorder,
    debugger_in,
    profiled,
)
from rushlight.transforms.inspection.tables import as_html, as_text, counted, extents, summary

_HEADER = (
    "ms",
    "%",
    "calls",
    "GFLOP/s",
    "GB/s",
    "of limit",
    "bound",
    "kind",
    "loops",
    "operations",
    "source",
)
_NUMERIC = _HEADER[:6]
# The slowest few dozen are all that anyone reads. `Profile.kernels` has the rest.
_ROWS_SHOWN = 40


@dataclass
class KernelTime:
    """All the runs of one kernel. `flops` and `bytes_moved` are those of one run."""

    kind: str
    shape: Shape
    operations: tuple[str, ...]
    # As `file:line`. It is empty for work that was recorded before the profile began.
    source: str
    # The module that was running, as in `blocks.0.up (Linear)`.
    layer: str
    # If so, `source` and `layer` are those of the forward operation.
    is_gradient: bool
    flops: int
    bytes_moved: int
    _find_limit: Callable[[], Limit | None] = field(repr=False, compare=False)
    calls: int = 0
    seconds: float = 0.0

    @property
    def gflops(self) -> float:
        """Billions of operations a second."""
        return self.flops * self.calls / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gbytes(self) -> float:
        """Billions of bytes a second, counting each byte that is read or written once."""
        return self.bytes_moved * self.calls / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def limit(self) -> Limit | None:
        """The least time for one run, if that is known. The first use measures the machine."""
        return self._find_limit()

    @property
    def efficiency(self) -> float | None:
        """The share of its limit's speed that it reached."""
        limit = self.limit
        return limit.seconds * self.calls / self.seconds if limit and self.seconds else None


class Profile:
    """The kernels that ran in a `profile` block. `wall_seconds` is the time of the whole block."""

    def __init__(self) -> None:
        self.wall_seconds = 0.0
        self._start = time.perf_counter()
        self._times: dict[tuple[Kernel, Origin], KernelTime] = {}
        self._runs: list[tuple[KernelTime, float, float]] = []

    @property
    def kernels(self) -> list[KernelTime]:
        """The slowest first."""
        return sorted(self._times.values(), key=lambda entry: -entry.seconds)

    @property
    def seconds(self) -> float:
        """The time in kernels."""
        return sum(entry.seconds for entry in self._times.values())

    def _add(self, context: RunContext, kernel: Kernel, start: float, seconds: float) -> None:
        # A compiled function knows the source of each operation, and a lazy read has its node.
        origins = context.origins
        origin = origins[kernel.origin] if origins and kernel.origin is not None else UNKNOWN
        source = origin if isinstance(origin, Origin) else profiled.get(origin, UNKNOWN)
        entry = self._times.get((kernel, source))
        if entry is None:
            entry = self._times[kernel, source] = KernelTime(
                kernel.kind,
                kernel.shape,
                kernel.operations,
                *source,
                kernel.flops,
                kernel.bytes_moved,
                partial(limit_of, kernel, context.backend),
            )
        entry.calls += 1
        entry.seconds += seconds
        self._runs.append((entry, start, seconds))

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write each run of each kernel to a JSON file that Perfetto and Chrome can show."""
        events = [
            {
                "name": f"{entry.kind}: {summary(entry.operations)}",
                "cat": entry.kind,
                "ph": "X",
                "ts": (start - self._start) * 1e6,
                "dur": seconds * 1e6,
                "pid": 0,
                "tid": 0,
                "args": {
                    "source": entry.source,
                    "layer": entry.layer,
                    "is_gradient": entry.is_gradient,
                    "loops": entry.shape,
                    "flops": entry.flops,
                },
            }
            for entry, start, seconds in self._runs
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")

    def _rows(self) -> list[tuple[str, ...]]:
        total = self.seconds or 1
        return [
            (
                *(f"{x.seconds * 1e3:.3f}", f"{x.seconds / total:.0%}", str(x.calls)),
                *(f"{x.gflops:.1f}", f"{x.gbytes:.1f}"),
                *((f"{x.efficiency or 0:.0%}", x.limit.bound) if x.limit else ("", "")),
                *(x.kind, extents(x.shape), summary(x.operations)),
                str(Origin(x.source, x.layer, x.is_gradient)),
            )
            for x in self.kernels[:_ROWS_SHOWN]
        ]

    def _total(self) -> str:
        shown = f"; the slowest {_ROWS_SHOWN} are shown" * (len(self._times) > _ROWS_SHOWN)
        return (
            f"{counted(len(self._times), 'kernel')} took {self.seconds * 1e3:.3f} ms "
            f"of {self.wall_seconds * 1e3:.3f} ms{shown}"
        )

    def __repr__(self) -> str:
        return f"{as_text(_HEADER, self._rows(), _NUMERIC)}\n{self._total()}"

    def _repr_html_(self) -> str:
        return f"{as_html(_HEADER, self._rows(), _NUMERIC)}<p>{escape(self._total())}</p>"


@contextmanager
def profile() -> Iterator[Profile]:
    """Time each kernel that this thread runs in the block. Work that is left pending does not run.

    >>> x = rl.tensor([1.0, 2.0])
    >>> with rl.profile() as p:
    ...     y = (x * 2).materialize()
    >>> [kernel.calls for kernel in p.kernels]
    [1]
    """
    result, outer = Profile(), kernel_timer.get()

    def timer(context: RunContext, kernel: Kernel, start: float, seconds: float) -> None:
        result._add(context, kernel, start, seconds)
        if outer is not None:
            outer(context, kernel, start, seconds)

    recorder = OriginRecorder(profiled, also=debugger_in(watcher.get()))
    try:
        with (
            setting(kernel_timer, timer),
            setting(watcher, recorder),
        ):
            yield result
    finally:
        result.wall_seconds = time.perf_counter() - result._start
