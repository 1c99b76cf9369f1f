"""An ONNX graph as a list of steps, and the running of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from rushlight.onnx.registry import Operator, Takes
from rushlight.onnx.values import HOST, SMALL, Known, Value, as_tensor, untraced
from rushlight.tensors.extension import Sealed
from rushlight.tensors.tensor import Tensor

# A graph inside a node, as its operator sees it: from a list of inputs to a list of outputs.
Body: TypeAlias = Callable[[Sequence[Value]], list[Any]]

# Equal steps remember their results for this many known inputs.
_REMEMBERED = 4096


class Step:
    """One node. An input or an output that it leaves out has the empty name."""

    __slots__ = ("_known", "attributes", "bodies", "inputs", "label", "operator", "outputs")

    def __init__(
        self,
        operator: Operator,
        label: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, Any],
    ) -> None:
        self.operator, self.label, self.inputs, self.outputs = operator, label, inputs, outputs
        self.bodies = {name: x for name, x in attributes.items() if isinstance(x, Program)}
        self.attributes = {name: x for name, x in attributes.items() if name not in self.bodies}
        if "output_count" in operator.hints:
            self.attributes["output_count"] = len(outputs)
        self._known: dict[object, list[Known] | None] = {}

    @property
    def reads(self) -> list[str]:
        """The names that it needs, those in its bodies included."""
        inner = [name for body in self.bodies.values() for name in body.captured]
        return [name for name in (*self.inputs, *inner) if name]

    def run(self, scope: Mapping[str, Value], device: str) -> Sequence[Value]:
        arguments = [scope[name] if name else None for name in self.inputs]
        if self.operator.folds and (known := self._folded(arguments)) is not None:
            return known
        bodies = {name: partial(body.run, scope, device) for name, body in self.bodies.items()}
        return self._call(arguments, device, bodies)

    def _folded(self, arguments: list[Any]) -> list[Known] | None:
        """The results, if they can be known now and are small."""
        if not all(x is None or (type(x) is Known and x.key) for x in arguments):
            return None
        key = tuple([x and x.key for x in arguments])
        try:
            return self._known[key]
        except KeyError:
            pass
        with untraced():
            results = self._call(arguments, HOST, {})
            is_small = all(isinstance(x, Tensor) and x.size <= SMALL for x in results)
            known = [Known(x.numpy()) for x in results] if is_small else None
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[key] = known
        return known

    def _call(self, arguments: list[Any], device: str, bodies: Mapping[str, Body]) -> list[Any]:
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


class Program(Sealed):
    """Steps that lead from `inputs`, `constants` and some `captured` names to `outputs`."""

    __slots__ = ("_spent", "captured", "constants", "inputs", "outputs", "steps")

    def __init__(
        self,
        inputs: Sequence[str],
        constants: Mapping[str, Known],
        steps: Sequence[Step],
        outputs: Sequence[str],
    ) -> None:
        self.inputs, self.constants, self.steps = inputs, dict(constants), steps
        self.outputs = outputs
        # Repeated layers work out the same shapes, so equal steps share what they remember.
        firsts: dict[tuple[Any, ...], Step] = {}
        for step in steps:
            kind = step.operator.function, len(step.outputs), repr(step.attributes)
            step._known = firsts.setdefault(kind, step)._known
        defined, captured = {*inputs, *constants}, []
        for step in steps:
            captured += [name for name in step.reads if name not in defined]
            defined.update(step.outputs)
        self.captured = list(dict.fromkeys(captured + [x for x in outputs if x not in defined]))
        # A plan stores every costly value that is still held, so each goes after its last use.
        self._spent: list[set[str]] = []
        needed = set(outputs)
        for step in reversed(steps):
            self._spent.append({*step.reads, *step.outputs} - needed)
            needed.update(step.reads)
        self._spent.reverse()

    def run(self, outer: Mapping[str, Value], device: str, inputs: Sequence[Value]) -> list[Any]:
        scope: dict[str, Value] = {name: outer[name] for name in self.captured}
        scope.update(self.constants)
        scope.update(zip(self.inputs, inputs, strict=True))
        for step, spent in zip(self.steps, self._spent, strict=True):
            try:
                scope.update(zip(step.outputs, step.run(scope, device), strict=True))
            except Exception as error:
                error.add_note(f"In the ONNX node {step.label}.")
                raise
            for name in spent:
                del scope[name]
        return [scope[name] for name in self.outputs]
