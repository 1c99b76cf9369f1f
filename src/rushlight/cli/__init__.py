"""The `rushlight` command."""

from rushlight.cli.commands import main

__all__ = ["main"]
