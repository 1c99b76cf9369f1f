"""`rl.cuda`: what a script asks of PyTorch's module before it picks a device."""

from typing import TYPE_CHECKING

from rushlight.backends.cuda.system import presence
from rushlight.compat.spellings import missing_function

__all__ = ["is_available"]


def is_available() -> bool:
    """Whether the device "cuda" can be used."""
    return presence.obstacle() is None


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing_function(name, "cuda")
