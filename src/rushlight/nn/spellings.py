"""Names of PyTorch's `nn` that a ported script is likely to use, and what replaces them."""

from __future__ import annotations

from typing import NoReturn

NAMES = {
    "DataParallel": "rl.distributed.DataParallel",
    "parallel": "rl.distributed.DataParallel",
    "ParameterDict": "register_parameter(name, parameter) for each",
    "ParameterList": "register_parameter(name, parameter) for each",
    "utils": "rl.optim.clip_grad_norm_ to clip, and lengths= in place of packed sequences",
}
METHODS = {
    "bfloat16": "to(rl.bfloat16)",
    "cpu": 'to("cpu")',
    "cuda": 'to("cuda")',
    "double": "to(rl.float64)",
    "float": "to(rl.float32)",
    "half": "to(rl.float16)",
}


def missing_name(name: str) -> NoReturn:
    """Raise the error for `nn.name`."""
    message = f"module 'rushlight.nn' has no attribute {name!r}"
    raise AttributeError(f"{message}. Use {NAMES[name]}." if name in NAMES else message)


class MissingMethod:
    """Stands in `Module` for one of `METHODS`. A module's own part of that name hides it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(
            f"{owner.__name__} has no attribute {self._name!r}. Use {METHODS[self._name]}."
        )
