"""Errors that give the rule, the evidence and the repair.

Each is also the built-in exception that NumPy or PyTorch would raise in its place.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class RushlightError(Exception):
    """A broken `rule`, the values we `got`, and a `hint` at the repair."""

    def __init__(
        self, rule: str, *, got: Mapping[str, object] | None = None, hint: str | None = None
    ) -> None:
        if got:
            rule += "; got " + ", ".join(f"{name} {value}" for name, value in got.items())
        super().__init__(f"{rule}. {hint}" if hint else rule)


class ShapeError(RushlightError, ValueError):
    """Shapes that do not fit the operation."""


class AxisError(RushlightError, ValueError, IndexError):
    """An axis that the tensor does not have."""


class DTypeError(RushlightError, TypeError):
    """A dtype that the operation does not take."""


class IndexingError(RushlightError, IndexError):
    """An index that is malformed or out of range."""


class DeviceError(RushlightError, RuntimeError):
    """A device that is unknown or unusable, or tensors on different devices."""


class GradientError(RushlightError, RuntimeError):
    """A gradient that cannot be computed."""


class TraceError(RushlightError, RuntimeError):
    """Something that a traced function may not do."""


def user_line() -> str:
    """The innermost caller outside this package, as `file:line`."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
