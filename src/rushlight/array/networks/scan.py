"""`scan`: a loop that is recorded once and runs natively."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rushlight.array.arrangement.manipulation import stack
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.modes import grad_enabled
from rushlight.ir.ops.control.recurrence import Recurrence
from rushlight.ir.passes.retention import with_residuals
from rushlight.ir.shapes import Shape
from rushlight.tensors.operands import common_device, node_of, wrap
from rushlight.tensors.recording import NeedsEachStep, record
from rushlight.tensors.tensor import Tensor

Tensors = tuple[Tensor, ...]
Step = Callable[[Tensors, Tensors, Tensors], tuple[Sequence[Tensor], Sequence[Tensor]]]
Types = tuple[tuple[Shape, DType, str], ...]


def scan(
    step: Step,
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor],
    constants: Sequence[Tensor] = (),
    *,
    reverse: bool = False,
) -> tuple[Tensors, Tensors]:
    """`rl.scan` for the library's own steps, which need no watching."""
    inputs = [node_of("scan", x) for x in (*carries, *sequences, *constants)]
    common_device("scan", *inputs)
    looped = slice(len(carries), len(carries) + len(sequences))
    lengths = [x.shape[:1] for x in inputs[looped]]
    if not lengths or not all(length and length == lengths[0] for length in lengths):
        raise ShapeError(
            "scan needs at least one sequence, and all of one length on axis 0",
            got={"shapes": [x.shape for x in inputs[looped]]},
        )
    types = [(x.shape, x.dtype, x.device) for x in inputs]
    types[looped] = [(shape[1:], dtype, device) for shape, dtype, device in types[looped]]
    is_tracked = grad_enabled.get() and any(x.tracked for x in inputs)
    try:
        op, places = _loop(step, (*types,), len(carries), len(sequences), bool(reverse), is_tracked)
    except NeedsEachStep:
        return _unrolled(step, (*carries,), sequences, (*constants,), reverse)
    results = op.results(*inputs)
    return (
        tuple(wrap(op.final(states)) for states in results[: op.carries]),
        tuple(wrap(op.after(results[at]) if at < op.carries else results[at]) for at in places),
    )


def _unrolled(
    step: Step, carries: Tensors, sequences: Sequence[Tensor], constants: Tensors, reverse: bool
) -> tuple[Tensors, Tensors]:
    order, rows = -1 if reverse else 1, []
    for t in range(len(sequences[0]))[::order]:
        new, outputs = step(carries, tuple([x[t, ...] for x in sequences]), constants)
        carries = tuple(new)
        rows.append(outputs)
    return carries, tuple([stack(column[::order]) for column in zip(*rows, strict=True)])


def _loop(
    step: Step, types: Types, carries: int, sequences: int, reverse: bool, is_tracked: bool
) -> tuple[Recurrence, list[int]]:
    """The primitive, and which of its results holds each output."""

    def flat(*given: Tensor) -> Tensors:
        middle = carries + sequences
        new, outputs = step(given[:carries], given[carries:middle], given[middle:])
        before, after = ([(x.shape, x.dtype) for x in state] for state in (given[:carries], new))
        if before != after:
            raise ShapeError(
                "scan's step must give carries like those it takes",
                got={"takes": before, "gives": after},
            )
        return (*new, *outputs)

    if any(dtype.is_complex for _, dtype, _ in types):
        raise DTypeError("scan does not take complex tensors", hint="Pass their parts.")
    graph = record("scan", flat, types)
    wanted = graph.outputs[carries:]
    graph = with_residuals(graph) if is_tracked else graph
    results = [*graph.outputs[:carries]]
    results += [y for y in dict.fromkeys(graph.outputs[carries:]) if y not in results]
    op = Recurrence(graph._replace(outputs=results).freeze(), carries, sequences, reverse)
    return op, [results.index(y) for y in wanted]
