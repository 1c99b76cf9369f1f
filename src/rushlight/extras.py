"""Optional dependencies, which are imported on first use."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install the `extra` that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'this needs {module}. In Rushlight\'s folder, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
