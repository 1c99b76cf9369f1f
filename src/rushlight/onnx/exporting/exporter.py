"""`export`: finds a graph that holds for all lengths of the free axes, tries it, and writes it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.extras import require
from rushlight.ir.errors import TraceError
from rushlight.ir.modes import active_trace, grad_enabled, product_precision, setting
from rushlight.onnx.exporting.axes import DynamicAxes, FreeAxis, free_axes, shapes_at
from rushlight.onnx.exporting.conditions import Guard, Lengths, LengthTape
from rushlight.onnx.exporting.errors import refusal
from rushlight.onnx.exporting.files import Draft, save
from rushlight.onnx.exporting.substitutes import SUBSTITUTES
from rushlight.onnx.exporting.tracing import REJECTIONS, Subject
from rushlight.onnx.exporting.translation import Translation
from rushlight.onnx.translation import Translator
from rushlight.onnx.values import as_tensor
from rushlight.tensors.extension import common_device
from rushlight.tensors.tensor import Tensor

# Each attempt gets away from one coincidence, such as a length that equals a width.
_ATTEMPTS = 16
# Another path for inputs this large, as for 64-bit indices, is left to a guard.
_VAST = 1 << 30
# The file may differ from the model by this share of its largest result, or by so many roundings.
_TOLERANCE, _ROUNDINGS = 1e-2, 16
_UNFREE = "leave the axis out of dynamic_axes."


def export(
    model: Callable[..., Any],
    example_inputs: tuple[Any, ...],
    path: str | os.PathLike[str],
    dynamic_axes: DynamicAxes | None = None,
) -> None:
    """Write what `model(*example_inputs)` computes, in evaluation mode, as an ONNX file.

    `dynamic_axes` maps an input's position to the axes that may have any length, as `{0: [0, 1]}`
    or with names as `{0: {0: "batch", 1: "length"}}`. What cannot be exported raises `TraceError`,
    and leaves any file at `path` as it was.
    """
    require("onnx", "onnx")
    if not callable(model):
        raise TypeError(f"export needs a module or a function, not a {type(model).__name__}")
    if not isinstance(example_inputs, tuple):
        raise TypeError(
            f"export needs a tuple as example_inputs, not a {type(example_inputs).__name__}. "
            "For one input, write (x,)."
        )
    if (trace := active_trace.get()) is not None:
        raise TraceError(f"export cannot run inside {trace.transform}")
    subject = Subject(model, example_inputs)
    subject.traced([x.example.shape for x in subject.inputs], {})  # The model's own errors.
    axes = free_axes(subject, dynamic_axes or {})
    translation, guards = _general(subject, axes)

    # Code often has a short cut for a length of 1, which the general graph may serve as well.
    doubts = [x for x in guards if 1 in x.witness and _takes(subject, axes, x.witness)]
    draft = translation.draft([x.condition for x in guards if x not in doubts])
    if problem := _disagreement(subject, draft, [x.example for x in subject.inputs]):
        raise refusal(f"on the example inputs, the file would give {problem}")
    for guard in doubts:
        if problem := _disagreement(subject, draft, _examples(subject, axes, guard.witness)):
            raise refusal(
                f"{guard.condition.line} takes another path at {_at(axes, guard.witness)}, "
                f"where the file would give {problem}",
                f"Use one formula for all lengths, or {_UNFREE}",
            )
    save(draft, Path(path))


def _general(subject: Subject, axes: Sequence[FreeAxis]) -> tuple[Translation, list[Guard]]:
    """A translation whose guards shut out only what the model rejects too, or a length of 1."""
    first = lengths = tuple(x.general for x in axes)
    tried: dict[Lengths, str] = {}
    while lengths not in tried and len(tried) < _ATTEMPTS:
        tape = LengthTape([x.name for x in axes], lengths)
        translation = _translated(subject, axes, tape, lengths)
        guards = tape.guards()
        for condition, witness, fixed in guards:
            if condition.is_pin:
                raise refusal(
                    f"{condition.line} needs {tape.text(condition.left)} as a plain number, as "
                    "int, range, math and NumPy do",
                    f"Use x.shape with arithmetic and Rushlight's functions, or {_UNFREE}",
                )
            if fixed is not None and not _takes(subject, axes, witness):
                raise refusal(
                    f"{condition.line} needs {tape.stated(condition)}, so the axis "
                    f"{axes[fixed].name} is not free",
                    f"Make that line follow the length, or {_UNFREE}",
                )
        meets_first = tape.holds([x.condition for x in guards], np.array([first], np.int64))
        for (condition, witness, _), is_met in zip(guards, meets_first, strict=True):
            witness = witness if is_met.all() else first
            if 1 not in witness and prod(witness) < _VAST and _takes(subject, axes, witness):
                tried[lengths] = (
                    f"{condition.line} takes another path unless {tape.stated(condition)}"
                )
                lengths = witness
                break
        else:
            return translation, guards
    raise refusal([*tried.values()][-1], f"Use one formula for all lengths, or {_UNFREE}")


def _translated(
    subject: Subject, axes: Sequence[FreeAxis], tape: LengthTape, lengths: Lengths
) -> Translation:
    try:
        traced = subject.traced(shapes_at(subject, axes, tape.lengths), SUBSTITUTES)
    except TraceError:
        raise
    except (*REJECTIONS, AttributeError) as error:
        if _takes(subject, axes, lengths):
            reason = f"the model needs a plain int for the length of a free axis ({error})"
        else:
            reason = f"the model fails at {_at(axes, lengths)} ({error})"
        raise refusal(reason, f"Change that line, or {_UNFREE}") from error
    return Translation(subject, axes, tape, traced)


def _takes(subject: Subject, axes: Sequence[FreeAxis], lengths: Lengths) -> bool:
    return subject.takes(shapes_at(subject, axes, lengths))


def _at(axes: Sequence[FreeAxis], lengths: Lengths) -> str:
    return ", ".join(f"{axis.name} = {n}" for axis, n in zip(axes, lengths, strict=True))


def _examples(subject: Subject, axes: Sequence[FreeAxis], lengths: Lengths) -> list[Tensor]:
    """The example inputs, cut or repeated to `lengths`."""
    pairs = zip(subject.inputs, shapes_at(subject, axes, lengths), strict=True)
    return [rl.asarray(np.resize(x.example.numpy(), n), device=x.example.device) for x, n in pairs]


def _disagreement(subject: Subject, draft: Draft, inputs: Sequence[Tensor]) -> str | None:
    """How the file's results differ from the model's, if they do. Axes of length 1 may differ."""
    expected = subject.outputs([x.copy() for x in inputs])
    translator = Translator(Path(), draft.model.opset_import[0].version)
    program, device = translator.program(draft.model.graph), common_device("export", *inputs)
    assert not translator.refusals, translator.refusals
    try:
        with setting(grad_enabled, False), setting(product_precision, None):
            found = program.run({}, device, [*inputs, *draft.weights.values()])
    except (ValueError, IndexError) as error:
        return f"the error that {error}"
    results = as_tensor(found, device)
    rl.materialize(*expected.values())
    rl.materialize(*results)
    for (name, x), y in zip(expected.items(), results, strict=True):
        ours, theirs = (np.squeeze(each.numpy()).astype(np.float64) for each in (x, y))
        if ours.shape != theirs.shape:
            return f"{name} the shape {y.shape} and not {x.shape}"
        share = max(_TOLERANCE, _ROUNDINGS * rl.finfo(x.dtype).eps) if x.dtype.is_float else 0
        margin = share * np.abs(ours[np.isfinite(ours)]).max(initial=0)
        # Rounding may tip a few comparisons and ties the other way.
        if (~np.isclose(theirs, ours, 0, margin, equal_nan=True)).sum() > _TOLERANCE * ours.size:
            return f"other values for {name}"
    return None
