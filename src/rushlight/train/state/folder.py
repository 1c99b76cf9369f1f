"""A run's folder: claiming it, and the logs that it holds."""

from __future__ import annotations

import json
import math
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from rushlight.extras import require
from rushlight.io import locking

LAST, BEST, LOG = "last.safetensors", "best.safetensors", "log.jsonl"
# It marks a folder as a run's, and is locked while one is using it.
_LOCK = ".lock"


def claim(folder: Path | None, resume: bool) -> Path:
    """A folder that holds no other run's files, or with `resume` those of the run to go on with."""
    if folder is None:
        if resume:
            raise ValueError("resume=True needs the run's folder, as Learner(..., folder=...)")
        return _new_folder(Path("runs"))
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / _LOCK).exists() or (folder / LAST).exists():
        if not resume:
            raise FileExistsError(
                f"{folder} holds an earlier run. Pass resume=True to fit to go on with it, "
                "or choose another folder."
            )
        if not (folder / LAST).exists() and (folder / BEST).exists():
            raise FileNotFoundError(f"cannot resume the run in {folder}: {LAST} is missing")
    elif taken := [name for name in (BEST, LOG) if (folder / name).exists()]:
        raise FileExistsError(f"{folder} already has a {taken[0]}. Choose another folder.")
    (folder / _LOCK).touch(exist_ok=resume)
    return folder


def _new_folder(parent: Path) -> Path:
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for attempt in count(1):
        folder = parent / (stamp if attempt == 1 else f"{stamp}_{attempt}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return claim(folder, resume=False)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out, and clear away what a killed one was writing."""
    with (folder / _LOCK).open("a") as lock:
        try:
            locking.lock(lock)
        except BlockingIOError:
            raise BlockingIOError(f"another run is using {folder} right now") from None
        for name in (LAST, BEST):
            for draft in folder.glob(f".{name}.*.partial"):
                shutil.rmtree(draft)
        yield


class Log:
    """Records as JSON Lines, and their numbers for a TensorBoard writer if there is one."""

    def __init__(self, file: BinaryIO, board: Any) -> None:
        self._file, self._board = file, board

    @property
    def size(self) -> int:
        """The bytes written so far."""
        return self._file.tell()

    def write(self, kind: str, record: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(_finite({"kind": kind, **record})).encode() + b"\n")
        self._file.flush()
        if self._board is not None:
            for name, value in record.items():
                if isinstance(value, int | float) and name not in ("epoch", "step"):
                    self._board.add_scalar(f"{kind}/{name}", value, record["step"])
            self._board.flush()


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def open_log(folder: Path, size: int | None, step: int, tensorboard: bool) -> Iterator[Log]:
    """The log, cut back to the `size` that it had at `step`, since what followed is done again."""
    with ExitStack() as stack:
        board = None
        if tensorboard:
            writer = require("tensorboardX", "tensorboard").SummaryWriter
            # Event files are named by the second, and two runs must not share one.
            unique = f".{datetime.now():%f}"
            board = writer(str(folder / "tensorboard"), purge_step=step + 1, filename_suffix=unique)
            stack.enter_context(closing(board))
        file = stack.enter_context((folder / LOG).open("ab"))
        if size is not None and size < file.tell():
            file.truncate(size)
            file.seek(0, os.SEEK_END)
        yield Log(file, board)
