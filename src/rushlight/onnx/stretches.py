"""Runs of steps that need no tensor's value, each recorded once for all shapes and called as one.

Going through the steps in Python takes longer than their kernels do. So they are recorded with
symbols for lengths, and what ONNX computes from shapes goes on the same tape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from rushlight.ir.generalize import Recordings
from rushlight.ir.graph import Graph, cut
from rushlight.ir.node import Node, now
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.sources import ARGUMENT, DATA, argument
from rushlight.ir.symbols import decision, opaque
from rushlight.onnx.steps import Step
from rushlight.onnx.values import Key, Known, Value, Varying
from rushlight.tensors.operands import wrap
from rushlight.tensors.recording import Pure
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.checks import checks_behind

# A call costs as much as a few steps.
_SHORTEST = 4
# So many kinds of inputs are remembered, and so many shapes.
_REMEMBERED = 32

# Stand for the kinds of input that are no constant.
_TENSOR, _KNOWN = "tensor", "known"


class _Recording:
    """Steps that are run on stand-ins. `scope` has what they have defined."""

    def __init__(self, device: str) -> None:
        self.device, self.arguments = device, list[Node]()
        self.scope: dict[str, Value] = {}

    def declare(self, name: str, kind: Any, extents: Iterator[Any]) -> None:
        if isinstance(kind, Known):
            self.scope[name] = kind
        elif kind is _KNOWN:
            self.scope[name] = Varying(next(extents))
        else:
            rank, dtype, device = kind
            self.arguments.append(
                argument(tuple([next(extents) for _ in range(rank)]), dtype, device)
            )
            self.scope[name] = wrap(self.arguments[-1])

    def run(self, step: Step) -> Sequence[Value]:
        given: list[Any] = [self.scope[name] if name else None for name in step.inputs]
        if step.can_fold(given) and Varying in map(type, given):
            keys = tuple([x.token if type(x) is Varying else x and x.key for x in given])
            if _is_small(step.first_alike, keys):
                results: Sequence[Value] = [*map(Varying, _folded(step.first_alike, keys))]
            else:
                results = step.call(given, self.device, {})
        else:
            results = step.run(self.scope, self.device)
            if not step.operator.folds:  # Shapes count as varying even where these do not.
                results = [Varying(x.key) if type(x) is Known and x.key else x for x in results]
        self.scope.update(zip(step.outputs, results, strict=True))
        return results


@decision
def _is_small(step: Step, keys: tuple[Key | None, ...]) -> bool:
    return step.folded(keys) is not None


@opaque
def _folded(step: Step, keys: tuple[Key | None, ...]) -> tuple[Any, ...]:
    return tuple([x.key for x in step.folded(keys) or ()])


def _kind_of(value: Value, is_constant: bool, extents: list[Any]) -> Any:
    """What `value` is apart from its extents, which are added to the list."""
    if isinstance(value, Tensor):
        extents += (node := value._node).shape
        return len(node.shape), node.dtype, node.device
    if not isinstance(value, Known):
        raise TypeError("a sequence or an absent value is not recorded")
    if is_constant or value.key is None:
        return value
    extents.append(value.key)
    return _KNOWN


def recordable(
    steps: Sequence[Step], scope: Mapping[str, Value], constants: Mapping[str, Known], device: str
) -> int:
    """How many of `steps` make a stretch: none reads a value, draws, or makes a check."""
    recording, count = _Recording(device), 0
    with Pure("an ONNX model").running():
        for step in steps:
            start = now()
            try:
                for name in step.reads:
                    if name not in recording.scope:
                        extents: list[Any] = []
                        kind = _kind_of(scope[name], name in constants, extents)
                        recording.declare(name, kind, iter(extents))
                results = () if step.bodies else recording.run(step)
            except Exception:  # If it is an error, running the step will raise it again.
                break
            nodes = [x._node for x in results if isinstance(x, Tensor)]
            is_plain = results and all(isinstance(x, Tensor | Known) for x in results)
            if not is_plain or checks_behind(nodes, start):
                break
            count += 1
    return count if count >= _SHORTEST else 0


class Stretch:
    """`steps`, which read `inputs` and leave `outputs` for later ones."""

    def __init__(
        self,
        steps: Sequence[Step],
        is_wanted: Callable[[str], bool],
        constants: Mapping[str, Known],
    ) -> None:
        defined = dict.fromkeys(name for step in steps for name in step.outputs)
        read = dict.fromkeys(name for step in steps for name in step.reads)
        self.steps, self.outputs = steps, [name for name in defined if name and is_wanted(name)]
        self.inputs = [name for name in read if name not in defined and name not in constants]
        self._constants = {name: constants[name] for name in read if name in constants}
        self._recordings = lru_cache(_REMEMBERED)(lambda kinds, device: Recordings())
        self._call = lru_cache(_REMEMBERED)(self._prepared)

    def run(self, scope: Mapping[str, Value], device: str) -> list[Value]:
        given, extents = [scope[name] for name in self.inputs], list[Any]()
        kinds = tuple([_kind_of(x, False, extents) for x in given])
        call, extras, outputs = self._call(kinds, tuple(extents), device)
        nodes = [x._node for x in given if isinstance(x, Tensor)]
        inputs = *nodes, *extras
        results = iter((call.results if inputs else call.graph)(*inputs))
        return [wrap(next(results)) if x is _TENSOR else x for x in outputs]

    def _prepared(
        self, kinds: tuple[Any, ...], extents: tuple[Any, ...], device: str
    ) -> tuple[Call, list[Any], list[Any]]:
        """The call, its further arguments, and the outputs that are known."""
        graph, note = self._recordings(kinds, device).find(
            [*extents], lambda given: self._record(kinds, iter(given), device)
        )
        found: list[Any] = [Known.of(x) if type(x) is Key else x for x in note]
        extras = [x.on(device)._node if type(x) is Known else x for x in found[len(self.outputs) :]]
        return Call(graph, "onnx"), extras, found[: len(self.outputs)]

    def _record(
        self, kinds: tuple[Any, ...], extents: Iterator[Any], device: str
    ) -> tuple[Graph, tuple[Any, ...]]:
        """The graph, with a note of each output, and then of each argument that is not an input."""
        recording = _Recording(device)
        recording.scope.update(self._constants)
        for name, kind in zip(self.inputs, kinds, strict=True):
            recording.declare(name, kind, extents)
        known = [x for x in recording.scope.values() if type(x) is Varying]
        with Pure("an ONNX model").running():
            for step in self.steps:
                known += [x for x in recording.run(step) if type(x) is Varying]
            outputs = [recording.scope[name] for name in self.outputs]
            nodes = [x._node for x in outputs if isinstance(x, Tensor)]
        part = cut(nodes, recording.arguments, lambda node: node.op not in (ARGUMENT, DATA))
        graph, tokens = part.freeze(), {x.stand_in: x.token for x in known}
        if graph.may_raise:
            raise ValueError("a check would be made too late")
        extras = part.arguments[len(recording.arguments) :]
        return graph, (
            *[_TENSOR if isinstance(x, Tensor) else getattr(x, "token", x) for x in outputs],
            *[tokens.get(node, node) for node in extras],
        )
