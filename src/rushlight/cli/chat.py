"""`rushlight chat`: a conversation in the terminal. Only the replies go to standard output."""

from __future__ import annotations

import argparse
import re
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rushlight import models
from rushlight.ir.errors import RushlightError
from rushlight.models.files.folders import GENERATION_CONFIG, read_json

# A terminal would obey these, and the model's text is only to be shown.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def chat(options: argparse.Namespace) -> int:
    """Answer `--prompt`, or else each line of input. Gives the exit status."""
    seconds: list[float] = []
    status = 0
    try:
        model = models.load(options.model, "auto", options.bits, progress=_show_progress)
        conversation, sampling = models.Chat(model, options.system), _sampling(model, options)
    except (RushlightError, ValueError, ImportError, MemoryError) as error:
        return _report(error)
    for text in _messages() if options.prompt is None else [options.prompt]:
        try:
            _show(_timed(conversation.reply(text, options.max_tokens, **sampling), seconds))
        except (ValueError, TypeError, IndexError, FloatingPointError) as error:
            status = _report(error)
        except KeyboardInterrupt:  # At a terminal, it only breaks off the reply.
            if options.prompt is not None or not sys.stdin.isatty():
                raise
    if seconds:
        # The median leaves out the few tokens that wait for a prompt or a plan.
        rate = 1 / statistics.median_low(seconds)
        print(f"{len(seconds)} tokens, {rate:.1f} tokens a second", file=sys.stderr)
    return status


def _timed(pieces: Iterator[str], seconds: list[float]) -> Iterator[str]:
    start = time.perf_counter()
    for piece in pieces:
        seconds.append(time.perf_counter() - start)
        yield piece
        start = time.perf_counter()


def _sampling(model: models.Decoder, options: argparse.Namespace) -> dict[str, Any]:
    advice = read_json(model.folder, GENERATION_CONFIG, optional=True)
    advised = advice.get("temperature", 1.0) if advice.get("do_sample") else 0.0
    return {
        "temperature": advised if options.temperature is None else options.temperature,
        "top_k": advice.get("top_k") or None,
        "top_p": advice.get("top_p") or 1.0,
        "seed": options.seed,
    }


def _messages() -> Iterator[str]:
    is_live = sys.stdin.isatty()
    if is_live:
        with suppress(ImportError):  # It gives `input` line editing, and Windows has none.
            import readline  # noqa: F401
        print("Ctrl-C breaks off a reply, or ends the chat.", file=sys.stderr)
    while True:
        try:
            line = input("> " if is_live else "")
        except (EOFError, KeyboardInterrupt):
            print(end="\n" if is_live else "")
            return
        if line.strip():
            yield line


def _show(pieces: Iterator[str]) -> None:
    try:
        for piece in pieces:
            encoded = _CONTROLS.sub("", piece).encode(sys.stdout.encoding, "replace")
            print(encoded.decode(sys.stdout.encoding), end="", flush=True)
    finally:
        print(flush=True)


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        line = f"loading weights {done}/{total}"
        print(f"\r{line}" if done < total else f"\r{' ' * len(line)}\r", end="", file=sys.stderr)


def _report(error: Exception) -> int:
    print(f"rushlight: {error}", file=sys.stderr)
    return 1
