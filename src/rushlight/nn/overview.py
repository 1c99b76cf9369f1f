"""A table of a model's layers."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rushlight.array import api as rl
from rushlight.array.chance.random import default_generator
from rushlight.nn.module import Module
from rushlight.nn.stateless import functional_call
from rushlight.tensors.tensor import Tensor


@dataclass(frozen=True)
class Row:
    """One module, with the parameters of its children counted in."""

    path: str
    kind: str
    # The shape of each tensor that its last call returned.
    output_shapes: tuple[tuple[int, ...], ...]
    parameters: int


@dataclass(frozen=True)
class Summary:
    """What `summary` found. It prints as a table. Tied tensors count once."""

    rows: tuple[Row, ...]
    parameters: int
    trainable: int
    nbytes: int

    def __repr__(self) -> str:
        cells = [("Module", "Type", "Output", "Parameters")]
        for row in self.rows:
            label = "  " * row.path.count(".") + row.path.rpartition(".")[2] or "(model)"
            shapes = ", ".join(map(str, row.output_shapes))
            cells.append((label, row.kind, shapes, f"{row.parameters:,}"))
        a, b, c, d = (max(map(len, column)) for column in zip(*cells, strict=True))
        header, *lines = (f"{w:<{a}}  {x:<{b}}  {y:<{c}}  {z:>{d}}" for w, x, y, z in cells)
        rule = "-" * len(header)
        totals = (
            f"{self.parameters:,} parameters, {self.trainable:,} trainable; "
            f"{self.nbytes / 1e6:,.2f} MB with buffers"
        )
        return "\n".join([header, rule, *lines, rule, totals])


def summary(module: Module, *args: Any, **kwargs: Any) -> Summary:
    """Each module's type and number of parameters and, given example inputs, its output's shape.

    The example pass is recorded but not computed. Buffers and random state are left as they were.

    >>> summary(rl.nn.Sequential(rl.nn.Linear(4, 8), rl.nn.ReLU()), rl.zeros((5, 4)))
    Module   Type        Output  Parameters
    ---------------------------------------
    (model)  Sequential  (5, 8)          40
    0        Linear      (5, 8)          40
    1        ReLU        (5, 8)           0
    ---------------------------------------
    40 parameters, 40 trainable; 0.00 MB with buffers
    """
    shapes: dict[int, tuple[tuple[int, ...], ...]] = {}

    def note(part: Module, _: object, output: object) -> None:
        shapes[id(part)] = _shapes(output)

    if args or kwargs:
        with ExitStack() as undo, rl.no_grad():
            undo.callback(default_generator.set_state, default_generator.get_state())
            for part in module.modules():
                undo.callback(part.register_forward_hook(note).remove)
            buffers = {name: buffer.copy() for name, buffer in module.named_buffers()}
            functional_call(module, buffers, args, kwargs)

    rows = (
        Row(path, type(part).__name__, shapes.get(id(part), ()), _count(part))
        for path, part in module.named_modules()
    )
    return Summary(
        tuple(rows),
        _count(module),
        sum(p.size for p in module.parameters() if p.requires_grad),
        sum(x.size * x.dtype.itemsize for x in (*module.parameters(), *module.buffers())),
    )


def _count(module: Module) -> int:
    return sum(parameter.size for parameter in module.parameters())


def _shapes(output: object) -> tuple[tuple[int, ...], ...]:
    if isinstance(output, Tensor):
        return (output.shape,)
    if isinstance(output, dict):
        output = list(output.values())
    parts = output if isinstance(output, list | tuple) else ()
    return tuple(shape for part in parts for shape in _shapes(part))
