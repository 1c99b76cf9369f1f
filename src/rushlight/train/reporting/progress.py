"""Progress on the screen: a live bar in a terminal, and plain lines anywhere else."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

# Drawing takes about a millisecond from the training loop, and the eye needs no more than this.
_REDRAW_SECONDS = 0.2
# Often enough that a long epoch shows life in a log file, and seldom enough not to fill it.
_PLAIN_SECONDS = 30.0


def describe(values: Mapping[str, Any]) -> str:
    """The numbers among `values`, each after its name."""
    words = []
    for name, value in values.items():
        if name == "seconds":
            words.append(f"{value:.1f} s")
        elif name == "items_per_second":
            words.append(f"{value:,.0f} items/s")
        elif isinstance(value, int | float):
            fixed = name != "lr" and (value == 0 or 1e-3 <= abs(value) < 1e5)
            words.append(f"{name} {value:{'.4f' if fixed else '.3g'}}")
    return "  ".join(words)


class Display:
    """Standard output, or nothing if not `enabled`. With `plain`, a terminal gets no bar either."""

    def __init__(self, enabled: bool = True, *, plain: bool = False) -> None:
        self._console = Console(quiet=not enabled, markup=False, highlight=False, emoji=False)
        self._live = enabled and not plain

    def line(self, title: str, values: Mapping[str, Any] | None = None) -> None:
        """Print a line that stays."""
        self._console.print(f"{title}  {describe(values or {})}".rstrip(), soft_wrap=True)

    @contextmanager
    def bar(self, title: str, total: int | None, done: int = 0) -> Iterator[Bar]:
        """A bar over `total` batches, which goes away when the block ends."""
        console = self._console
        if not (self._live and (console.is_interactive or console.is_jupyter)):
            yield Bar(self, None, title, total, done)
            return
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeRemainingColumn(compact=True),
            TextColumn("{task.fields[values]}", markup=False),
        )
        with Progress(*columns, console=console, auto_refresh=False, transient=True) as live:
            live.add_task(title, total=total, completed=done, values="")
            yield Bar(self, live, title, total, done)


class Bar:
    """Counts batches, and shows the count from time to time."""

    def __init__(
        self, display: Display, live: Progress | None, title: str, total: int | None, done: int
    ) -> None:
        self._display, self._live = display, live
        self._title, self._total, self._done = title, total, done
        self._started = self._shown = time.perf_counter()

    @property
    def seconds(self) -> float:
        """The time since the bar appeared."""
        return time.perf_counter() - self._started

    def advance(self, batches: int = 1, /, **values: float) -> None:
        """Count `batches` more, and take the latest `values` to show."""
        self._done += batches
        now = time.perf_counter()
        if now - self._shown < (_REDRAW_SECONDS if self._live else _PLAIN_SECONDS):
            return
        self._shown = now
        if self._live:
            task = self._live.task_ids[0]
            self._live.update(task, completed=self._done, values=describe(values), refresh=True)
        else:
            self._display.line(f"{self._title}  batch {self._done}/{self._total or '?'}", values)
