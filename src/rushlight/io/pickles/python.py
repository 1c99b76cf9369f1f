"""Makers of the standard library's plain values."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from decimal import Decimal
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from rushlight.io.pickles.building import Maker, checked_key, sequence
from rushlight.io.pickles.parsing import as_bytes
from rushlight.io.stand_ins import StandIn


def _of(function: Callable[..., Any], *types: type) -> Maker:
    """Calls `function` if each argument is of one of `types`, for which it is known to be quick."""
    return lambda made: function(*made.args) if all(type(x) in types for x in made.args) else made


def _bytes(data: str | bytes = b"", encoding: str | None = None) -> bytes:
    """Old protocols spell bytes as Latin-1 text."""
    return data.encode("latin-1") if encoding and isinstance(data, str) else bytes(as_bytes(data))


def _moment(kind: Callable[..., Any]) -> Maker:
    return _of(lambda data, *zone: kind(as_bytes(data), *zone), bytes, str, datetime.timezone)


def _instance(made: StandIn) -> StandIn:
    """These helpers take the class of what they make as their first argument."""
    kind, *args = made.args
    made.name, made.args = kind.name, tuple(args)
    return made


MAKERS: dict[str, Maker] = {
    "_codecs.encode": _of(_bytes, str),
    "builtins.bytes": _of(_bytes, str, bytes),
    "builtins.bytearray": _of(lambda *args: bytearray(_bytes(*args)), str, bytes),
    "builtins.complex": _of(complex, int, float),
    "builtins.frozenset": lambda made: frozenset(map(checked_key, sequence(made.args[0]))),
    "builtins.range": _of(range, int),
    "builtins.xrange": _of(range, int),
    "builtins.slice": _of(slice, int, type(None)),
    "copyreg._reconstructor": _instance,
    "copyreg.__newobj__": _instance,
    "datetime.date": _moment(datetime.date),
    "datetime.datetime": _moment(datetime.datetime),
    "datetime.time": _moment(datetime.time),
    "datetime.timedelta": _of(datetime.timedelta, int),
    "datetime.timezone": _of(datetime.timezone, datetime.timedelta, str),
    "decimal.Decimal": _of(Decimal, str),
    "pathlib.PosixPath": _of(PurePosixPath, str),
    "pathlib.PurePosixPath": _of(PurePosixPath, str),
    "pathlib.WindowsPath": _of(PureWindowsPath, str),
    "pathlib.PureWindowsPath": _of(PureWindowsPath, str),
}
