"""Builds ONNX nodes from Rushlight's, by a rule for each primitive."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, TypeAlias, TypeVar

import numpy as np

from rushlight.extras import require
from rushlight.ir.dtypes import DType, float64, int64
from rushlight.ir.node import Node, ancestors
from rushlight.ir.primitive import Composite, GetItem, MultiPrimitive
from rushlight.ir.shapes import Shape
from rushlight.ir.symbols import Symbol, floored
from rushlight.onnx.exporting.conditions import LengthTape
from rushlight.onnx.exporting.errors import refusal
from rushlight.onnx.ordering import subgraphs
from rushlight.onnx.tensors import DTYPES

# The name of an ONNX value, or a node that is yet to be translated. `None` leaves an input out.
Value: TypeAlias = str | Node
# `(writer, node, *inputs)` gives the node's value, or for a tuple a list. It may decline by `None`.
Rule = TypeVar("Rule", bound=Callable[..., Value | Sequence[Value] | None])

# The oldest opset in which the rules' forms hold, and the operators that need a later one.
_OPSET = 18
_SINCE = {
    "DFT": 20,
    "Gelu": 20,
    "GroupNormalization": 21,
    "Attention": 23,
    "RMSNormalization": 23,
    "CumProd": 26,
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_ARITHMETIC = {
    operator.add: "Add",
    operator.mul: "Mul",
    operator.truediv: "Div",
    operator.pow: "Pow",
    min: "Min",
    max: "Max",
}

# The key of the rule for whatever involves complex numbers.
COMPLEX = "complex"
RULES: dict[object, Callable[..., Any]] = {}


def rule(*kinds: object) -> Callable[[Rule], Rule]:
    """Register a rule for classes of primitives, or for single ones."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def code_of(dtype: DType) -> int:
    if dtype not in _CODES:
        raise refusal(f"it has an input or an output of {dtype}", "Use their two parts.")
    return _CODES[dtype]


class Writer:
    def __init__(self, tape: LengthTape) -> None:
        self.onnx, self.tape = require("onnx", "onnx"), tape
        # The nodes of the graph, and of the innermost loop body that is being written.
        self.outermost: list[Any] = []
        self.nodes = self.outermost
        self.initializers: list[Any] = []
        self.values: dict[Node, Any] = {}
        self.lines: dict[Node, str] = {}
        # The name of each slot of the tape so far, as a vector of one number.
        self.slots: dict[int, str] = {}
        self._constants: dict[object, str] = {}
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._line = ""

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def name(self, value: Value | None) -> str:
        return self._value(value) or ""

    def _value(self, value: Any) -> Any:
        """A name, or for a complex node its two parts."""
        if not isinstance(value, Node):
            return value
        for node in ancestors([value], lambda node: node not in self.values):
            self._line = self.lines.get(node) or self._line
            self.values[node] = self._translated(node)
        return self.values[value]

    def _translated(self, node: Node) -> Any:
        op = node.op
        if isinstance(op, GetItem):
            return self._value(self.values[node.inputs[0]][op.index])
        is_complex = any(x.dtype.is_complex for x in (node, *node.inputs))
        kinds = (COMPLEX,) if is_complex else (op, *type(op).__mro__)
        found = next((RULES[kind] for kind in kinds if kind in RULES), None)
        result = found and found(self, node, *node.inputs)
        if result is None and isinstance(op, Composite):
            result = op.expand(*node.inputs)
        if result is None:
            dtypes = " and ".join(dict.fromkeys(str(x.dtype) for x in node.inputs or [node]))
            raise refusal(f"ONNX has no operator for {op.name} of {dtypes}, at {self._line}")
        return result if isinstance(op, MultiPrimitive) else self._value(result)

    def several(self, kind: str, count: int, *inputs: Value | None, **attributes: Any) -> list[str]:
        """Add a node with `count` outputs."""
        given, outputs = [*map(self.name, inputs)], [self.fresh(kind.lower()) for _ in range(count)]
        self.nodes.append(
            self.onnx.helper.make_node(kind, given, outputs, outputs[0], **attributes)
        )
        return outputs

    def add(self, kind: str, *inputs: Value | None, **attributes: Any) -> str:
        return self.several(kind, 1, *inputs, **attributes)[0]

    def cast(self, x: Value, dtype: DType) -> str:
        return self.add("Cast", x, to=code_of(dtype))

    def constant(self, value: Any, dtype: DType) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(dtype.numpy)
        if (key := (dtype, array.shape, array.tobytes())) not in self._constants:
            name = self._constants[key] = self.fresh("constant")
            self.initializers.append(self.onnx.numpy_helper.from_array(array, name))
        return self._constants[key]

    def number(self, value: Any, dtype: DType) -> str:
        """A number or a symbol, with no axes."""
        if type(value) is not Symbol:
            return self.constant(value, dtype)
        return self.cast(self.add("Squeeze", self.slot(value.slot)), dtype)

    def vector(self, items: Iterable[Any]) -> str:
        """Integers, symbols and nodes with no axes, as one int64 vector."""
        pieces = []
        for is_plain, run in groupby(items, lambda x: not isinstance(x, Symbol | Node)):
            if is_plain:
                pieces.append(self.constant([*run], int64))
            else:
                pieces += [
                    self.add("Unsqueeze", x, self.vector([0]))
                    if type(x) is Node
                    else self.slot(x.slot)
                    for x in run
                ]
        if len(pieces) > 1:
            return self.add("Concat", *pieces, axis=0)
        return pieces[0] if pieces else self.constant([], int64)

    def reshaped(self, x: Value, shape: Shape) -> str:
        return self.add("Reshape", x, self.vector(shape), allowzero=1)

    def slot(self, slot: int, *, as_float: bool = False) -> str:
        """The value in a slot of the tape. It is made outside any loop, so all can read it."""
        value, inner = self.tape.values[slot], self.nodes
        if slot not in self.slots and slot not in self.tape.formulas:
            return self.constant([value], float64 if as_float or type(value) is float else int64)
        self.nodes = self.outermost
        if slot not in self.slots:
            self.slots[slot] = self._worked_out(*self.tape.formulas[slot], type(value) is float)
        name = self.slots[slot]
        name = self.cast(name, float64) if as_float and type(value) is not float else name
        self.nodes = inner
        return name

    def _worked_out(self, function: Any, left: int, right: int, is_float: bool) -> str:
        if function is floored:
            return self.cast(self.add("Floor", self.slot(left)), int64)
        a, b = (self.slot(slot, as_float=is_float) for slot in (left, right))
        if function in _ARITHMETIC:
            return self.add(_ARITHMETIC[function], a, b)
        if is_float:
            whole = self.add("Floor", self.add("Div", a, b))
            return (
                self.add("Sub", a, self.add("Mul", whole, b)) if function is operator.mod else whole
            )
        # ONNX's division rounds towards zero, but its remainder is Python's.
        rest = self.add("Mod", a, b)
        return rest if function is operator.mod else self.add("Div", self.add("Sub", a, rest), b)

    def declared(self, name: str, shape: Sequence[Any], dtype: DType) -> Any:
        """The description of an input or an output."""
        lengths = [self.tape.text(n.slot) if type(n) is Symbol else n for n in shape]
        return self.onnx.helper.make_tensor_value_info(name, code_of(dtype), lengths)


def pruned(nodes: Sequence[Any], needed: set[str]) -> list[Any]:
    """The nodes that lead to the `needed` names, to which all that they read is added."""
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(node.input)
            for body in subgraphs(node):
                needed.update(x.name for x in body.output)
                pruned(body.node, needed)
    return kept[::-1]


def opset_for(nodes: Iterable[Any]) -> int:
    """The oldest that has all of their operators, so that most runtimes can run them."""
    inner = (opset_for(body.node) for node in nodes for body in subgraphs(node))
    return max([_OPSET, *(_SINCE.get(node.op_type, _OPSET) for node in nodes), *inner])
