"""`scan`: a loop that is recorded once and runs natively."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

from rushlight.ir.dtypes import DType
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.graph import Graph
from rushlight.ir.modes import grad_enabled
from rushlight.ir.node import LIVE, Node
from rushlight.ir.ops.control.recurrence import Recurrence
from rushlight.ir.passes.retention import RECIPE_COST, own_cost
from rushlight.ir.primitive import MultiPrimitive
from rushlight.ir.shapes import Shape
from rushlight.tensors.operands import common_device, node_of, wrap
from rushlight.tensors.recording import record
from rushlight.tensors.tensor import Tensor

__all__ = ["scan"]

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
    """Loop over axis 0 of `sequences`, giving the final carries and the stacked outputs.

    `step(carries, slices, constants)` returns `(carries, outputs)`. It is recorded once for each
    signature, so it must be pure, as for `fused`, and get every tensor through its arguments.
    With `reverse`, the loop starts at the end; outputs keep the places of their slices.

    >>> def running_sum(carries, slices, constants):
    ...     total = carries[0] + slices[0]
    ...     return [total], [total]
    >>> (last,), (every,) = scan(running_sum, [rl.zeros(())], [rl.tensor([1.0, 2.0, 3.0])])
    >>> last.item(), every.tolist()
    (6.0, [1.0, 3.0, 6.0])
    """
    inputs = [node_of("scan", x) for x in (*carries, *sequences, *constants)]
    common_device("scan", *inputs)
    looped = slice(len(carries), len(carries) + len(sequences))
    lengths = {x.shape[:1] for x in inputs[looped]}
    if len(lengths) != 1 or () in lengths:
        raise ShapeError(
            "scan needs at least one sequence, and all of one length on axis 0",
            got={"shapes": [x.shape for x in inputs[looped]]},
        )
    types = [(x.shape, x.dtype, x.device) for x in inputs]
    types[looped] = [(shape[1:], dtype, device) for shape, dtype, device in types[looped]]
    is_tracked = grad_enabled.get() and any(x.tracked for x in inputs)
    op, places = _loop(step, tuple(types), len(carries), len(sequences), bool(reverse), is_tracked)
    results = op.results(*inputs)
    return (
        tuple(wrap(op.final(states)) for states in results[: op.carries]),
        tuple(wrap(op.after(results[at]) if at < op.carries else results[at]) for at in places),
    )


@lru_cache(128)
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
    others = (*wanted, *(_worth_keeping(graph) if is_tracked else ()))
    results = graph.outputs[:carries]
    results += tuple(y for y in dict.fromkeys(others) if y not in results)
    op = Recurrence(Graph(graph.arguments, results), carries, sequences, reverse)
    return op, [results.index(y) for y in wanted]


def _worth_keeping(step: Graph) -> list[Node]:
    """The costly values that the step's pullback reads, which become outputs of the loop."""
    saved = {x for node in step.nodes if node.history is LIVE for x in node.op.saved(node)}
    cost: dict[Node, int] = {}
    kept = []
    for node in step.nodes:
        total = own_cost(node) + sum(cost.get(x, 0) for x in node.inputs)
        if node in saved and total > RECIPE_COST and not isinstance(node.op, MultiPrimitive):
            kept.append(node)
        elif node not in step.outputs:
            cost[node] = min(total, RECIPE_COST + 1)
    return kept
