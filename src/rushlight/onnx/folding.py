"""Running a step on the host, where its inputs are shapes and small constants.

The items of a shape may be symbols. Most steps only move them or do integer arithmetic, which then
costs a later call nothing, or one line of a tape. Any other step is run again for each new value.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.ir.dtypes import DType, bool_, int64
from rushlight.ir.shapes import Shape, broadcast_shapes
from rushlight.ir.symbols import decision, larger, opaque, smaller
from rushlight.onnx.values import Known, Varying

if TYPE_CHECKING:
    from rushlight.onnx.steps import Step

# The shape and the dtype of each array, or `None` for one that is left out.
Outlines = tuple[tuple[Shape, DType] | None, ...]

# The operators whose results are items of some of their inputs, and which inputs those are.
_MOVED = {
    **dict.fromkeys(("Flatten", "Gather", "Reshape", "Slice", "Split"), range(1)),
    **dict.fromkeys(("Expand", "Squeeze", "Tile", "Transpose", "Unsqueeze"), range(1)),
    "Concat": range(1 << 31),
    "Where": range(1, 3),
}


def _quotient(a: Any, b: Any) -> Any:
    """It rounds towards zero. As in kernels, division by zero gives 0."""
    return b and (a // b if (a < 0) == (b < 0) else -(-a // b))


# What the operators do to items of int64, and the dtype that they give.
_ARITHMETIC: dict[str, tuple[Callable[..., Any], DType]] = {
    "Add": (operator.add, int64),
    "Sub": (operator.sub, int64),
    "Mul": (operator.mul, int64),
    "Div": (_quotient, int64),
    "Neg": (operator.neg, int64),
    "Mod": (lambda a, b: b and a % b, int64),
    "Min": (lambda *items: reduce(smaller, items), int64),
    "Max": (lambda *items: reduce(larger, items), int64),
    "Equal": (operator.eq, bool_),
    "Less": (operator.lt, bool_),
    "LessOrEqual": (operator.le, bool_),
    "Greater": (operator.gt, bool_),
    "GreaterOrEqual": (operator.ge, bool_),
}


def folded(step: Step, arguments: Sequence[Any]) -> Sequence[Known] | None:
    """The results for small known inputs, if they are small too."""
    if Varying not in map(type, arguments):
        return step.on_constants(arguments)
    name = step.operator.name
    if name in _MOVED:
        return _moved(step, arguments, _MOVED[name])
    if name == "Cast" and step.attributes["to"] is arguments[0].dtype:
        return arguments
    if name in _ARITHMETIC and not step.attributes and all(x.dtype is int64 for x in arguments):
        function, dtype = _ARITHMETIC[name]
        shape = broadcast_shapes(name, *[x.shape for x in arguments])
        columns = [np.broadcast_to(x.array, shape).ravel().tolist() for x in arguments]
        return [Varying(map(function, *columns), shape, dtype)]
    given = step, _outlines(arguments), _items(arguments)
    if (outlines := _result_outlines(*given)) is None:
        return None
    return _arrays(outlines[0], _result_items(*given))


def _moved(step: Step, arguments: Sequence[Any], moved: range) -> Sequence[Known] | None:
    """The step is run on the positions of the items."""
    items, given = list[Any](), []
    for position, x in enumerate(arguments):
        if position in moved:
            given.append(Known(np.arange(len(items), len(items) + x.array.size).reshape(x.shape)))
            items += x.items
        else:
            given.append(x.pinned() if type(x) is Varying else x)
    if (results := step.on_constants(given)) is None:
        return None
    dtype = arguments[moved.start].dtype
    return [Varying([items[at] for at in y.items], y.shape, dtype) for y in results]


def _outlines(arrays: Sequence[Known | None]) -> Outlines:
    return tuple([None if x is None else (x.shape, x.dtype) for x in arrays])


def _items(arrays: Sequence[Known | None]) -> tuple[Any, ...]:
    return tuple([item for x in arrays if x for item in x.items])


def _arrays(outlines: Outlines, items: Sequence[Any]) -> list[Any]:
    remaining = iter(items)
    return [x and Varying(islice(remaining, prod(x[0])), *x) for x in outlines]


def _results(step: Step, outlines: Outlines, items: tuple[Any, ...]) -> Sequence[Known] | None:
    return step.on_constants([x and x.pinned() for x in _arrays(outlines, items)])


@decision
def _result_outlines(*given: Any) -> list[Outlines] | None:
    """In a list, which makes one condition of them all."""
    return None if (results := _results(*given)) is None else [_outlines(results)]


@opaque
def _result_items(*given: Any) -> tuple[Any, ...]:
    return _items(_results(*given) or ())
