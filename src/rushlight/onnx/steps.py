"""One node of an ONNX graph, and the running of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from rushlight.onnx.registry import Operator, Takes
from rushlight.onnx.values import HOST, SMALL, Key, Known, Value, as_tensor, untraced
from rushlight.tensors.extension import Sealed
from rushlight.tensors.tensor import Tensor

# A graph inside a node, as its operator sees it: from a list of inputs to a list of outputs.
Body: TypeAlias = Callable[[Sequence[Value]], list[Any]]

# Equal steps remember their results for this many known inputs.
_REMEMBERED = 4096


class Step:
    """One node. An input or an output that it leaves out has the empty name."""

    __slots__ = (
        "_known",
        "attributes",
        "bodies",
        "first_alike",
        "inputs",
        "label",
        "operator",
        "outputs",
    )

    def __init__(
        self,
        operator: Operator,
        label: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, Any],
    ) -> None:
        self.operator, self.label, self.inputs, self.outputs = operator, label, inputs, outputs
        self.bodies: dict[str, Any] = {
            name: x for name, x in attributes.items() if isinstance(x, Sealed)
        }
        self.attributes = {name: x for name, x in attributes.items() if name not in self.bodies}
        if "output_count" in operator.hints:
            self.attributes["output_count"] = len(outputs)
        # Repeated layers work out the same shapes, so the first of them remembers for all.
        self.first_alike = self
        self._known: dict[object, list[Known] | None] = {}

    @property
    def reads(self) -> list[str]:
        """The names that it needs, those in its bodies included."""
        inner = [name for body in self.bodies.values() for name in body.captured]
        return [name for name in (*self.inputs, *inner) if name]

    def run(self, scope: Mapping[str, Value], device: str) -> Sequence[Value]:
        arguments: list[Any] = [scope[name] if name else None for name in self.inputs]
        if self.can_fold(arguments):
            keys = tuple([x and x.key for x in arguments])
            if (known := self.first_alike.folded(keys)) is not None:
                return known
        bodies = {name: partial(body.run, scope, device) for name, body in self.bodies.items()}
        return self.call(arguments, device, bodies)

    def can_fold(self, arguments: list[Any]) -> bool:
        is_known = (x is None or (isinstance(x, Known) and x.key) for x in arguments)
        return self.operator.folds and all(is_known)

    def folded(self, keys: tuple[Key | None, ...]) -> list[Known] | None:
        """The results for known inputs, if they are small."""
        try:
            return self._known[keys]
        except KeyError:
            pass
        with untraced():
            results = self.call([x and Known.of(x) for x in keys], HOST, {})
            is_small = all(isinstance(x, Tensor) and x.size <= SMALL for x in results)
            known = [Known(x.numpy()) for x in results] if is_small else None
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[keys] = known
        return known

    def call(self, arguments: list[Any], device: str, bodies: Mapping[str, Body]) -> list[Any]:
        operator, given = self.operator, []
        for position, value in enumerate(arguments):
            takes = operator.takes(position)
            if takes is Takes.TENSOR:
                value = as_tensor(value, device)
            elif takes is Takes.NUMBERS and value is not None:
                value = value.tolist()
            given.append(value)
        context = {"device": device} if "device" in operator.hints else {}
        results = operator.function(*given, **self.attributes, **bodies, **context)
        return list(results[: len(self.outputs)]) if isinstance(results, tuple) else [results]
