"""An ONNX graph as a list of steps, and the running of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from rushlight.onnx.steps import Step
from rushlight.onnx.stretches import Stretch, recordable
from rushlight.onnx.values import Known, Value
from rushlight.tensors.extension import Sealed, grad_enabled


class Program(Sealed):
    """Steps that lead from `inputs`, `constants` and some `captured` names to `outputs`."""

    __slots__ = (
        "_last_uses",
        "_spent",
        "_stretches",
        "captured",
        "constants",
        "inputs",
        "outputs",
        "steps",
    )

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
        # A plan stores every costly value that is still held, so each goes after its last use.
        self._spent: list[set[str]] = []
        needed = set(outputs)
        for step in reversed(steps):
            self._spent.append({*step.reads, *step.outputs} - needed)
            needed.update(step.reads)
        self._spent.reverse()
        self._last_uses = {name: at for at, spent in enumerate(self._spent) for name in spent}
        # The stretch that begins at a step, if any does. They are found during the first run.
        self._stretches: dict[int, Stretch | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.inputs, self.constants, self.steps, self.outputs)

    def run(self, outer: Mapping[str, Value], device: str, inputs: Sequence[Value]) -> list[Any]:
        scope: dict[str, Value] = {name: outer[name] for name in self.captured}
        scope.update(self.constants)
        scope.update(zip(self.inputs, inputs, strict=True))
        # Gradients find their way more cheaply through the steps themselves.
        is_tracked = grad_enabled.get() and any(
            getattr(x, "requires_grad", type(x) is list) for x in (*outer.values(), *inputs)
        )
        at = 0
        while at < len(self.steps):
            done = 0 if is_tracked else self._run_stretch(at, scope, device)
            at += done or self._run_step(at, scope, device)
        return [scope[name] for name in self.outputs]

    def _run_step(self, at: int, scope: dict[str, Value], device: str) -> int:
        step = self.steps[at]
        try:
            scope.update(zip(step.outputs, step.run(scope, device), strict=True))
        except Exception as error:
            error.add_note(f"In the ONNX node {step.label}.")
            raise
        for name in self._spent[at]:
            del scope[name]
        return 1

    def _run_stretch(self, at: int, scope: dict[str, Value], device: str) -> int:
        """How many steps it has run, which is none unless a stretch begins `at` this one."""
        if at not in self._stretches:
            end = at + recordable(self.steps[at:], scope, self.constants, device)
            stretch = Stretch(self.steps[at:end], partial(self._is_read_from, end), self.constants)
            self._stretches[at] = stretch if end > at else None
        if (found := self._stretches[at]) is None:
            return 0
        try:
            scope.update(zip(found.outputs, found.run(scope, device), strict=True))
        except Exception:
            # Step by step, these inputs either work or raise an error that names the node.
            end = at + len(found.steps)
            return sum(self._run_step(each, scope, device) for each in range(at, end))
        for name in found.inputs:
            if not self._is_read_from(at + len(found.steps), name):
                del scope[name]
        return len(found.steps)

    def _is_read_from(self, at: int, name: str) -> bool:
        return self._last_uses.get(name, at) >= at
