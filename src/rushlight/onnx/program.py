"""An ONNX graph as a list of steps, and the running of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rushlight.onnx.scheduling import mark_settings, scheduled
from rushlight.onnx.steps import Step
from rushlight.onnx.stretches import Stretch
from rushlight.onnx.values import Known, Value
from rushlight.tensors.extension import Sealed

# Steps, perhaps as a stretch, each with the names that nothing reads after it.
_Part = tuple[Stretch | None, list[tuple[Step, set[str]]]]

# A call costs as much as a few steps, and reading its results takes a plan where a view needs none.
_SHORTEST_STRETCH = 8


class Program(Sealed):
    """Steps that lead from `inputs`, `constants` and some `captured` names to `outputs`."""

    def __init__(
        self,
        inputs: Sequence[str],
        constants: Mapping[str, Known],
        steps: Sequence[Step],
        outputs: Sequence[str],
    ) -> None:
        self.inputs, self.constants, self.steps = inputs, dict(constants), steps
        self.outputs = outputs
        firsts: dict[tuple[Any, ...], Step] = {}
        for step in steps:
            kind = step.operator.function, len(step.outputs), repr(step.attributes)
            step.first_alike = firsts.setdefault(kind, step)
        defined, captured = {*inputs, *constants}, []
        for step in steps:
            captured += [name for name in step.reads if name not in defined]
            defined.update(step.outputs)
        self.captured = list(dict.fromkeys(captured + [x for x in outputs if x not in defined]))
        self.settings = mark_settings(steps, constants).intersection(self.captured)
        self._parts: list[_Part] = []  # They are found by the first run.

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.inputs, self.constants, self.steps, self.outputs)

    def _divided(self) -> list[_Part]:
        parts: list[_Part] = []
        needed = set(self.outputs)
        for part in reversed(scheduled(self.steps, self.constants)):
            steps = part if isinstance(part, list) else [part]
            is_long = len(steps) >= _SHORTEST_STRETCH
            stretch = Stretch(steps, needed, self.constants) if is_long else None
            parts.append((stretch, list(_with_spent(reversed(steps), needed))[::-1]))
        return parts[::-1]

    def run(self, outer: Mapping[str, Value], device: str, inputs: Sequence[Value]) -> list[Any]:
        scope: dict[str, Value] = {name: outer[name] for name in self.captured}
        scope.update(self.constants)
        scope.update(zip(self.inputs, inputs, strict=True))
        self._parts = self._parts or self._divided()
        for stretch, steps in self._parts:
            if stretch is None or not stretch.run(scope, device):
                for step, spent in steps:
                    step.run(scope, device)
                    for name in spent:
                        del scope[name]
        return [scope[name] for name in self.outputs]


def _with_spent(backwards: Iterable[Step], needed: set[str]) -> Iterable[tuple[Step, set[str]]]:
    """A plan stores every costly value that is still held, so each goes after its last use."""
    for step in backwards:
        yield step, {*step.reads, *step.outputs} - needed
        needed.update(step.reads)
