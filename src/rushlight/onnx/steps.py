"""One node of an ONNX graph, and the running of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from rushlight.onnx.folding import folded
from rushlight.onnx.registry import Operator, Takes
from rushlight.onnx.values import HOST, SMALL, Known, Value, as_known, as_tensor, untraced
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
        "gives_setting",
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
        # Whether it leads to an input that some operator wants on the host, such as a shape.
        self.gives_setting = False
        self._known: dict[object, list[Known] | None] = {}

    @property
    def reads(self) -> list[str]:
        """The names that it needs, those in its bodies included."""
        inner = [name for body in self.bodies.values() for name in body.captured]
        return [name for name in (*self.inputs, *inner) if name]

    @property
    def settings(self) -> list[str]:
        """The inputs that its operator wants on the host."""
        return [x for at, x in enumerate(self.inputs) if x and self.operator.takes(at).is_on_host]

    def reading(self, inputs: Sequence[str]) -> Step:
        """The same step, with no bodies, on other inputs."""
        step = Step(self.operator, self.label, inputs, self.outputs, self.attributes)
        step.first_alike, step.gives_setting = self.first_alike, self.gives_setting
        return step

    def run(self, scope: dict[str, Value], device: str) -> None:
        """Add its outputs to `scope`."""
        arguments = [scope[name] if name else None for name in self.inputs]
        try:
            results: Sequence[Value] | None = None
            if self._can_fold(arguments, scope):
                results = folded(self.first_alike, arguments)
            if results is None:
                bodies = {name: partial(x.run, scope, device) for name, x in self.bodies.items()}
                results = self.call(arguments, device, bodies)
            scope.update(zip(self.outputs, results, strict=True))
        except Exception as error:
            error.add_note(f"In the ONNX node {self.label}.")
            raise

    def _can_fold(self, arguments: list[Value], scope: Mapping[str, Value]) -> bool:
        for x in arguments:
            if x is not None and not (isinstance(x, Known) and x.is_small):
                return False
        # What is as long as a varying setting says, such as a range, is better made by a kernel.
        return self.operator.folds and (
            self.gives_setting or all(type(scope[name]) is Known for name in self.settings)
        )

    def on_constants(self, arguments: Sequence[Any]) -> list[Known] | None:
        """The results for small constants, if they are small."""
        keys = tuple([x and x.key for x in arguments])
        try:
            return self._known[keys]
        except KeyError:
            pass
        with untraced():
            results = self.call(arguments, HOST, {})
            is_small = all(isinstance(x, Tensor) and x.size <= SMALL for x in results)
            known = [Known(x.numpy()) for x in results] if is_small else None
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[keys] = known
        return known

    def call(self, arguments: Sequence[Any], device: str, bodies: Mapping[str, Body]) -> list[Any]:
        operator, given = self.operator, []
        for position, value in enumerate(arguments):
            takes = operator.takes(position)
            if takes is Takes.TENSOR:
                value = as_tensor(value, device)
            elif takes.is_on_host and value is not None:
                value = value.tolist() if takes is Takes.NUMBERS else as_known(value)
            given.append(value)
        context = {"device": device} if "device" in operator.hints else {}
        results = operator.function(*given, **self.attributes, **bodies, **context)
        return list(results[: len(self.outputs)]) if isinstance(results, tuple) else [results]
