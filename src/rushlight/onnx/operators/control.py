"""Branches, loops, sequences and optional values. Branches and loops run in Python."""

from __future__ import annotations

from itertools import count
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.ir.errors import ShapeError
from rushlight.onnx.operators.movement import pad, split_up
from rushlight.onnx.registry import operator
from rushlight.onnx.steps import Body
from rushlight.onnx.values import Known, Value, as_number, as_tensor
from rushlight.tensors.tensor import Tensor

READ = "reading"


@operator(READ, eager=True)
def read(x: Known) -> Known:
    return x


@operator("If", eager=True)
def branch(condition: Any, *, then_branch: Body, else_branch: Body) -> tuple[Value, ...]:
    return tuple((then_branch if as_number(condition) else else_branch)([]))


@operator("Loop", eager=True)
def loop(
    turns: Any, condition: Any, *initial: Value, body: Body, output_count: int, device: str
) -> tuple[Value, ...]:
    state, rows = list(initial), []
    is_going = condition is None or as_number(condition)
    for turn in count() if turns is None else range(as_number(turns)):
        if not is_going:
            break
        going, *results = body([Known(np.array(turn)), Known(np.array(True)), *state])
        state = results[: len(state)]
        rows.append(results[len(state) :])
        # With a count and no condition, the body's condition is ignored.
        is_going = (condition is None and turns is not None) or as_number(going.tolist())
    if output_count > len(state) and not rows:
        raise ShapeError("a Loop that never runs cannot know the shapes of what it gathers")
    return *state, *[
        rl.stack(as_tensor(list(column), device)) for column in zip(*rows, strict=True)
    ]


@operator("Scan", since=9, eager=True)
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    device: str,
) -> tuple[Value, ...]:
    def walks(axes: list[int] | None, directions: list[int] | None, count: int) -> Any:
        return zip(
            axes or [0] * count, [-1 if d else 1 for d in directions or [0] * count], strict=True
        )

    state: list[Any] = list(inputs[:-num_scan_inputs])
    given = walks(scan_input_axes, scan_input_directions, num_scan_inputs)
    sequences = [
        rl.unstack(x, axis=axis)[::step]
        for x, (axis, step) in zip(inputs[-num_scan_inputs:], given, strict=True)
    ]
    rows = []
    for items in zip(*sequences, strict=True):
        results = body([*state, *items])
        state = results[: len(state)]
        rows.append(as_tensor(results[len(state) :], device))
    if not rows:
        raise ShapeError("a Scan over nothing cannot know the shapes of what it gathers")
    columns = list(zip(*rows, strict=True))
    wanted = walks(scan_output_axes, scan_output_directions, len(columns))
    return *state, *[
        rl.stack(column[::step], axis) for column, (axis, step) in zip(columns, wanted, strict=True)
    ]


@operator("Scan", since=8, eager=True)
def scan_batch(
    lengths: list[int] | None,
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    directions: list[int] | None = None,
    device: str,
) -> tuple[Value, ...]:
    """A scan along axis 1 for each item of a batch. Zeros follow a sequence that ends early."""
    carried, (batch, steps) = len(inputs) - num_scan_inputs, inputs[-1].shape[:2]
    lengths = [steps] * batch if lengths is None else lengths
    if (
        len(lengths) != batch
        or not 0 < min(lengths, default=0) <= max(lengths) <= steps
        or any(x.shape[:1] != (batch,) for x in inputs[:carried])
        or any(x.shape[:2] != (batch, steps) for x in inputs[carried:])
    ):
        raise ShapeError(
            f"Scan needs inputs of one batch size, and for each item a length from 1 to {steps}",
            got={"inputs": [x.shape for x in inputs], "lengths": lengths},
        )
    rows = []
    for item, length in enumerate(lengths):
        results = scan(
            *[x[item, ...] for x in inputs[:carried]],
            *[x[item, :length] for x in inputs[carried:]],
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
            device=device,
        )
        row = as_tensor(list(results), device)
        rows.append(row[:carried] + [pad(x, [0, steps - length], axes=[0]) for x in row[carried:]])
    return tuple(rl.stack(column) for column in zip(*rows, strict=True))


@operator("SequenceEmpty", eager=True)
def empty_sequence(*, dtype: int = 1) -> Value:
    return []


@operator("SequenceConstruct", eager=True)
def sequence_of(*items: Value) -> Value:
    return list(items)


@operator("SequenceLength", eager=True)
def sequence_length(items: list[Tensor]) -> Known:
    return Known(np.array(len(items), np.int64))


@operator("SequenceAt", eager=True)
def sequence_at(items: list[Tensor], position: Any) -> Tensor:
    return items[int(as_number(position))]


@operator("SequenceInsert", eager=True)
def sequence_insert(items: list[Tensor], item: Tensor, position: Any = None) -> Value:
    place = len(items) if position is None else as_number(position)
    if abs(place) > len(items):
        raise IndexError(f"position {place} is outside a sequence of {len(items)}")
    return [*items[:place], item, *items[place:]]


@operator("SequenceErase", eager=True)
def sequence_erase(items: list[Tensor], position: Any = -1) -> Value:
    remaining = list(items)
    del remaining[as_number(position)]
    return remaining


@operator("SplitToSequence", eager=True)
def split_to_sequence(x: Tensor, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    if split is None and not keepdims:
        return list(rl.unstack(x, axis=axis))
    if not isinstance(split, list):
        length, each = x.shape[axis], 1 if split is None else split
        split = [min(each, length - start) for start in range(0, length, each)]
    return list(split_up(x, split, axis=axis, output_count=len(split))) if split else []


@operator("ConcatFromSequence", eager=True)
def concat_sequence(items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return (rl.stack if new_axis else rl.concat)(items, axis=axis)


@operator("OptionalHasElement", eager=True)
def has_element(value: Value = None) -> Known:
    return Known(np.array(value is not None))


@operator("OptionalGetElement", eager=True)
def get_element(value: Value) -> Value:
    if value is None:
        raise ValueError("OptionalGetElement was given nothing")
    return value
