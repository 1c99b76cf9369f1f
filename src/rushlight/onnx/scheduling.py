"""Divides a graph's steps into as few stretches as it can, with the eager steps between them.

Each stretch costs a call, and at a new shape a binding. So all the eager steps that are ready run
together, and the stretch before them holds only what they need.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from rushlight.onnx.operators.control import READ
from rushlight.onnx.registry import operator_of
from rushlight.onnx.steps import Step
from rushlight.onnx.values import Known

MEASURING = ("Shape", "Size")
# A lookup this near the inputs, as in an embedding, checks its indices at once. In a stretch, the
# check would have all of that stretch computed before anyone had asked for a gradient.
_SHALLOW = 12


def mark_settings(steps: Sequence[Step], constants: Mapping[str, Known]) -> set[str]:
    """Mark the steps that work out a setting on the host, and give the names that they need."""
    known = {"", *(name for name, x in constants.items() if x.is_small)}
    for step in steps:
        if step.operator.name in MEASURING or (
            not step.operator.is_eager and known.issuperset(step.inputs)
        ):
            known.update(step.outputs)
    wanted: set[str] = set()
    for step in reversed(steps):
        step.gives_setting = known.issuperset(step.outputs) and not wanted.isdisjoint(step.outputs)
        if step.gives_setting and step.operator.name not in MEASURING:
            wanted.update(step.inputs)
        wanted.update(step.settings, *[body.settings for body in step.bodies.values()])
    return wanted


def scheduled(steps: Sequence[Step], constants: Mapping[str, Known]) -> list[list[Step] | Step]:
    """Lists of steps that can be recorded, and single ones that cannot, in an order that works."""
    steps = _with_reads(steps, constants)
    eager = _eager_rounds(steps)
    last = max(eager.values(), default=-1) + 1
    rounds: dict[Step, int] = {}
    needed: dict[str, int] = defaultdict(lambda: last)
    for step in reversed(steps):
        rounds[step] = eager.get(step, min((needed[x] for x in step.outputs), default=last))
        for name in step.reads:
            needed[name] = min(needed[name], rounds[step])

    stretches: list[list[Step]] = [[] for _ in range(last + 1)]
    between: list[list[Step]] = [[] for _ in range(last + 1)]
    made: dict[str, int] = {}
    for step in steps:
        if step.operator.name in MEASURING:  # Or its input would be stored just to be measured.
            rounds[step] = made.get(step.inputs[0], rounds[step])
        (between if step in eager else stretches)[rounds[step]].append(step)
        made.update(dict.fromkeys(step.outputs, rounds[step] + (step in eager)))
    parts: list[list[Step] | Step] = []
    for stretch, singles in zip(stretches, between, strict=True):
        parts += [stretch, *singles] if stretch else singles
    return parts


def _with_reads(steps: Iterable[Step], constants: Mapping[str, Known]) -> list[Step]:
    """With a step of its own to read each tensor that is a setting, so that its users need not."""
    known = {"", *(name for name, x in constants.items() if x.is_small)}
    result = []
    for step in steps:
        operator = step.operator
        if not operator.is_eager and (unknown := set(step.settings) - known):
            step = step.reading(inputs := list(step.inputs))
            for position, name in enumerate(inputs):
                if name in unknown and operator.takes(position).is_on_host:
                    inputs[position] = read = f"{name}\0{READ}"
                    if read not in known:
                        result.append(Step(operator_of(READ), step.label, [name], [read], {}))
                        known.add(read)
        result.append(step)
        if step.gives_setting:
            known.update(step.outputs)
    return result


def _eager_rounds(steps: Iterable[Step]) -> dict[Step, int]:
    """For each eager step, the first stretch after which it can run."""
    ready: dict[str, int] = defaultdict(int)
    depths: dict[str, int] = defaultdict(int)
    rounds, last_draw = {}, 0
    for step in steps:
        operator, reads = step.operator, step.reads
        earliest = max((ready[x] for x in reads), default=0)
        depth = max((depths[x] for x in reads), default=0) + 1
        if step.bodies or "seed" in operator.hints:  # Random draws keep their order.
            earliest = last_draw = max(earliest, last_draw)
        if operator.is_eager or (depth <= _SHALLOW and _is_embedding(step, depths)):
            rounds[step] = earliest
        ready.update(dict.fromkeys(step.outputs, earliest + (step in rounds)))
        depths.update(dict.fromkeys(step.outputs, depth))
    return rounds


def _is_embedding(step: Step, depths: Mapping[str, int]) -> bool:
    """Whether it is a lookup in a weight or an input, and not in a shape."""
    return step.operator.name == "Gather" and not (depths[step.inputs[0]] or step.gives_setting)
