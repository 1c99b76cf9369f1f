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
            f'this needs {module}, from the extra "{extra}". Run: {install_command(extra)}',
            name=error.name,
        ) from error


def install_command(extra: str) -> str:
    """It names the extra's own packages, so it works however Rushlight was installed."""
    from importlib.metadata import requires

    entries = (entry.partition(";") for entry in requires("rushlight") or ())
    packages = [f'"{name.strip()}"' for name, _, marker in entries if f'"{extra}"' in marker]
    return f"pip install {' '.join(packages)}"
