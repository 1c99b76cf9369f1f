"""The steps of a kernel's body as code, for every back end.

A step that touches memory is left to the template, which knows how its lanes are laid out.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from rushlight.codegen import casts, pointwise
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.values import Value, type_of
from rushlight.compiler.ir.kernels import WRITES, Body, Instruction
from rushlight.ir.conversion import number_as_array
from rushlight.ir.dtypes import INTEGER_RANGES, DType
from rushlight.ir.ops.pointwise import TABLE

# The steps whose `detail` is the number of an operand.
ACCESSES = ("load", "position", *WRITES)


def step_cost(step: Instruction) -> int:
    """Roughly, in instructions."""
    if step.op in TABLE:
        return TABLE[step.op].cost
    return 0 if step.op == "literal" else 8 if step.op == "load" and step.args else 1


def needed(body: Body, goals: Iterable[int], known: Container[int] = ()) -> list[int]:
    """The steps that lead from `known` to `goals`, with the writes last."""
    wanted = set(goals)
    for at in reversed(range(len(body))):
        if at in known:
            wanted.discard(at)
        elif at in wanted:
            wanted.update(body[at].args)
    # A result may take the place of an operand, so every load must come first.
    return sorted(wanted, key=lambda at: (body[at].op in WRITES, at))


def compute(k: KernelBuilder, body: Body, step: Instruction, args: Sequence[Value]) -> Value:
    """A step that is none of `ACCESSES`, on scalars or vectors."""
    if step.op == "literal":
        number = float(step.detail) if step.dtype.is_float else int(step.detail)
        return _literal(k, number, step.dtype)
    source = body[step.args[-1]].dtype
    if step.op == "cast":
        return casts.convert(args[0], source, step.dtype)
    if step.op == "bitcast":
        return args[0].bits_as(type_of(step.dtype))
    return pointwise.apply(step.op, source, *args)


def clamped(index: Value, length: Value) -> Value:
    """The place that `index` names on an axis of `length`, which cannot be outside it."""
    k = index.k
    return k.smaller(k.larger(k.select(index < 0, index + length, index), 0), length - 1)


def _literal(k: KernelBuilder, number: Any, dtype: DType) -> Value:
    if dtype.is_half:
        with np.errstate(over="ignore"):
            number = int(number_as_array(number, dtype).view(np.uint16))
    return k.constant(type_of(dtype), number)


def identity(k: KernelBuilder, step: Instruction) -> Value:
    """The value that a reduction or a scan starts from."""
    is_float = step.dtype.is_float
    low, high = (-math.inf, math.inf) if is_float else INTEGER_RANGES.get(step.dtype, (0, 1))
    start = {"add": 0, "multiply": 1, "maximum": low, "minimum": high}[str(step.detail)]
    return _literal(k, start, step.dtype)
