"""The `options` of `torch.compile`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple


class Options(NamedTuple):
    # Whether work that would fall back to PyTorch is an error.
    strict: bool = False
    # The user's promise that parameters and buffers are constant.
    freeze: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        for name, value in given.items():
            if name not in cls._fields:
                raise ValueError(f"Rushlight has the options {cls._fields}, and no {name!r}")
            if not isinstance(value, bool):
                raise TypeError(f"the option {name!r} must be True or False, not {value!r}")
        return cls(**given)

    def fall_back(self, what: str) -> None:
        """Say that PyTorch will run `what`. Python shows each distinct warning once."""
        if self.strict:
            raise NotImplementedError(
                f"Rushlight cannot run {what}. Without the option 'strict', PyTorch would run it."
            )
        message = f"Rushlight cannot run {what}, so PyTorch does"
        warnings.warn(message, stacklevel=1)
