"""The Python numbers of a graph with dynamic shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from rushlight.pytorch.lowering import traced_value

aten = torch.ops.aten

LENGTHS = {aten.sym_size.int, aten.sym_numel.default}
# Interpreting a formula takes tens of microseconds, so its values are kept for this many shapes.
_REMEMBERED = 128


def is_number(node: fx.Node) -> bool:
    return isinstance(traced_value(node), (*torch.types.py_sym_types, int, float))


def from_inputs(graph: fx.Graph) -> None:
    """Work out intermediates' lengths from the inputs', so that no length waits for a tensor."""
    known: dict[Any, fx.Node] = {}
    for node in graph.nodes:
        if not isinstance(traced := traced_value(node), torch.SymInt):
            continue
        formula = traced.node.expr
        if node.target in LENGTHS and node.args[0].op != "placeholder":
            symbols = sorted(formula.free_symbols, key=str)
            if all(symbol in known for symbol in symbols):
                node.target = _evaluator(formula, symbols)
                node.args = tuple([known[symbol] for symbol in symbols])
        known.setdefault(formula, node)
    graph.eliminate_dead_code()


def _evaluator(formula: Any, symbols: Sequence[Any]) -> Callable[..., int]:
    @lru_cache(_REMEMBERED)
    def length(*values: int) -> int:
        given = dict(zip(symbols, values, strict=True))
        return int(sympy_interp(PythonReferenceAnalysis, given, formula))

    return length
