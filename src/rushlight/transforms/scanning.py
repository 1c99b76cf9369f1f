"""`rl.scan`: the loop of the array layer, for a step that a user wrote."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.array.networks import scan as loops
from rushlight.array.networks.scan import Step, Tensors
from rushlight.compat.options import checked
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.foreign_draws import call_without_draws


@checked
def scan(
    step: Step,
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor],
    constants: Sequence[Tensor] = (),
    *,
    reverse: bool = False,
) -> tuple[Tensors, Tensors]:
    """Loop over axis 0 of `sequences`, giving the final carries and the stacked outputs.

    `step(carries, slices, constants)` returns `(carries, outputs)`. It runs once, on stand-ins,
    so it must be pure, as for `fused`, and get every tensor through its arguments. It raises if
    it draws random numbers: pass those as a sequence. With `reverse`, the loop starts at the end;
    outputs keep the places of their slices.

    >>> def running_sum(carries, slices, constants):
    ...     total = carries[0] + slices[0]
    ...     return [total], [total]
    >>> (last,), (every,) = scan(running_sum, [rl.zeros(())], [rl.tensor([1.0, 2.0, 3.0])])
    >>> last.item(), every.tolist()
    (6.0, [1.0, 3.0, 6.0])
    """

    def watched(*args: Tensors) -> Any:
        return call_without_draws("scan", step, args, {})

    return loops.scan(watched, carries, sequences, constants, reverse=reverse)
