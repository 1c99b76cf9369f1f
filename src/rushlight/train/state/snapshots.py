"""Taking back what a forward pass did, so that the same batches can be run again."""

from __future__ import annotations

from collections.abc import Iterable

from rushlight.array import api as rl
from rushlight.nn import Parameter
from rushlight.tensors.extension import version
from rushlight.tensors.tensor import Tensor
from rushlight.train.state import generators


class Snapshot:
    """The states of the generators `found`, and the attributes of `owners` with the contents of
    those that are lists, dicts or tensors other than parameters."""

    def __init__(self, owners: Iterable[object], found: generators.Found) -> None:
        scopes = [vars(x) for x in owners if isinstance(getattr(x, "__dict__", None), dict)]
        held = [x for scope in scopes for x in scope.values()]
        self._generators, self._states = found, generators.states_of(found)
        self._dicts = [(x, x.copy()) for x in (*scopes, *held) if type(x) is dict]
        self._lists = [(x, x.copy()) for x in held if type(x) is list]
        self._tensors = [
            (x, version(x), x.detach().copy())
            for x in held
            if isinstance(x, Tensor) and not isinstance(x, Parameter)
        ]

    def restore(self) -> None:
        generators.restore(self._generators, self._states)
        for mapping, entries in self._dicts:
            for key in mapping.keys() - entries.keys():
                del mapping[key]
            mapping.update(entries)
        for sequence, items in self._lists:
            sequence[:] = items
        with rl.no_grad():
            for x, before, value in self._tensors:
                if version(x) is not before:
                    x[...] = value
