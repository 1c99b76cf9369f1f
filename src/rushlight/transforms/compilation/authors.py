"""Whose code something is: the user's, another library's, or ours."""

from __future__ import annotations

import os
import sys

_HEAP_TYPE = 1 << 9  # The flag of a class that was not written in C.


def is_ours(module: str | None) -> bool:
    return _package(module) == "rushlight"


class Authors:
    """Tells the modules of other libraries from the user's."""

    def __init__(self) -> None:
        self._own_packages = {"rushlight", "__main__"}

    def adopt(self, x: object) -> None:
        """Take the package that defines `x` for the user's, which may be installed like any."""
        self._own_packages.add(_package(getattr(x, "__module__", None)))

    def is_foreign(self, module: str | None) -> bool:
        package = _package(module)
        if package in sys.stdlib_module_names:
            return package != "builtins"  # Which is where `exec` puts things.
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        return package not in self._own_packages and f"-packages{os.sep}" in path

    def is_foreign_class(self, kind: type) -> bool:
        return not kind.__flags__ & _HEAP_TYPE or self.is_foreign(kind.__module__)


def _package(module: str | None) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""
