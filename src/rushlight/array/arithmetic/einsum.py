"""Einstein summation, as a series of pairwise contractions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from math import prod
from typing import Literal, NamedTuple

from rushlight.array.networks.autocast import precision_for
from rushlight.ir.dtypes import bool_, float32
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.contractions import Contract
from rushlight.ir.ops.host.matrices import diagonal
from rushlight.ir.ops.movement import permute, reshape
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.shapes import Shape
from rushlight.tensors.operands import Operand, promoted, wrap
from rushlight.tensors.tensor import Tensor

# A letter, or for an axis under the ellipsis its negative position there.
Label = str | int
Labels = tuple[Label, ...]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# More than the distinct expressions and shapes of a large model.
_REMEMBERED = 1024


class _Term(NamedTuple):
    node: Node
    labels: Labels


def einsum(
    subscripts: str,
    /,
    *operands: Operand | Sequence[Tensor],
    optimize: bool | Literal["greedy"] = True,
) -> Tensor:
    """Multiply `operands`, whose axes `subscripts` labels, and sum the labels not in the output.

    A label that is repeated in one operand takes a diagonal, and `...` stands for axes that
    broadcast. With no `->`, the output has the labels that occur once, in alphabetical order.
    Pairs are contracted smallest result first, or without `optimize` from left to right.

    >>> a = rl.tensor([[1, 2], [3, 4]])
    >>> rl.einsum("ij,jk->ki", a, a).tolist(), rl.einsum("ii", a).item()
    ([[7, 15], [10, 22]], 5)
    """
    if len(operands) == 1 and isinstance(listed := operands[0], list | tuple):  # As in PyTorch.
        operands = tuple(listed) if all(isinstance(x, Tensor) for x in listed) else operands
    if not isinstance(subscripts, str) or not operands:
        raise TypeError("einsum takes a string of subscripts and then at least one operand")
    if optimize not in (True, False, "greedy"):
        raise ValueError(f"einsum needs optimize to be True, False or 'greedy'; got {optimize!r}")
    nodes = promoted("einsum", *operands)
    dtype = nodes[0].dtype
    inputs, output, extents = _parse(subscripts, tuple([x.shape for x in nodes]))
    # A sum of zeros and ones in floating point cannot wrap round to zero.
    terms = [
        _with_distinct_labels(cast(x, float32) if dtype is bool_ else x, labels, extents)
        for x, labels in zip(nodes, inputs, strict=True)
    ]
    while len(terms) > 1:
        first, second = cheapest_pair(terms, output, extents) if optimize else (0, 1)
        needed = _needed_beyond(terms, (first, second), output)
        terms[first] = _contracted(terms[first], terms[second], needed)
        del terms[second]
    return wrap(cast(_aligned(_summed(terms[0], output), output), dtype))


@lru_cache(_REMEMBERED)
def _parse(
    subscripts: str, shapes: tuple[Shape, ...]
) -> tuple[list[Labels], Labels, dict[Label, int]]:
    """The labels of each operand and of the output, and the length of each label."""

    def error(rule: str) -> ShapeError:
        return ShapeError(
            f"einsum needs {rule}", got={"subscripts": repr(subscripts), "shapes": shapes}
        )

    def labelled(text: str, rank: int | None, spare: int = 0) -> Labels:
        if (match := _TERM.fullmatch(text)) is None:
            raise error("terms made of letters and at most one '...'")
        before, ellipsis, after = match.groups()
        spare = spare if rank is None else rank - len(before + after)
        if spare < 0 or (spare and not ellipsis):
            raise error("one label for each axis, or '...' for the rest")
        return (*before, *range(-spare, 0), *after)

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(shapes):
        raise error("one term for each operand")
    inputs = [
        labelled(text, len(shape)) for text, shape in zip(left.split(","), shapes, strict=True)
    ]

    extents: dict[Label, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        own = dict(zip(labels, shape, strict=True))
        for label, extent in zip(labels, shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = extent
            if extent != own[label] or extent not in (1, extents[label]):
                raise error(f"one length for {label if isinstance(label, str) else '...'!r}")

    if not arrow:
        right = "..." + "".join(
            sorted(c for c, n in Counter(left).items() if n == 1 and c.isalpha())
        )
    output = labelled(right, None, sum(isinstance(label, int) for label in extents))
    if len(set(output)) != len(output) or not set(output) <= set(extents):
        raise error("output labels that are distinct and occur in the inputs")
    return inputs, output, extents


def _with_distinct_labels(x: Node, labels: Labels, extents: Mapping[Label, int]) -> _Term:
    """`x` without the axes that only broadcast, and with a diagonal for each repeated label."""
    kept = [label for label, n in zip(labels, x.shape, strict=True) if n == extents[label]]
    x = reshape(x, tuple([extents[label] for label in kept]))
    for label, count in Counter(kept).items():
        for _ in range(count - 1):
            first = kept.index(label)
            second = kept.index(label, first + 1)
            x = diagonal(x, first, second)
            kept = [*kept[:first], *kept[first + 1 : second], *kept[second + 1 :], label]
    return _Term(x, tuple(kept))


def _needed_beyond(terms: Sequence[_Term], pair: tuple[int, int], output: Labels) -> set[Label]:
    return set(output).union(*(term.labels for i, term in enumerate(terms) if i not in pair))


def cheapest_pair(
    terms: Sequence[_Term], output: Labels, extents: Mapping[Label, int]
) -> tuple[int, int]:
    """The pair that shrinks the data most. Outer products come last."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int, int]:
        a, b = (terms[i] for i in pair)
        labels = {*a.labels, *b.labels}
        size = prod(extents[label] for label in labels & _needed_beyond(terms, pair, output))
        work = prod(extents[label] for label in labels)
        return set(a.labels).isdisjoint(b.labels), size - a.node.size - b.node.size, work

    return (0, 1) if len(terms) == 2 else min(combinations(range(len(terms)), 2), key=cost)


def _summed(term: _Term, needed: Collection[Label]) -> _Term:
    x, labels = term
    axes = tuple([axis for axis, label in enumerate(labels) if label not in needed])
    return _without(Sum(axes)(x), labels, axes) if axes else term


def _without(x: Node, labels: Labels, axes: Collection[int]) -> _Term:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return _Term(reshape(x, tuple([x.shape[i] for i in kept])), tuple([labels[i] for i in kept]))


def _aligned(term: _Term, order: Labels) -> Node:
    """The term with an axis for each of `order`, of length 1 where it lacks the label."""
    x, labels = term
    shape = tuple([x.shape[labels.index(label)] if label in labels else 1 for label in order])
    return reshape(permute(x, tuple([labels.index(c) for c in order if c in labels])), shape)


def _contracted(a: _Term, b: _Term, needed: set[Label]) -> _Term:
    a, b = _summed(a, needed.union(b.labels)), _summed(b, needed.union(a.labels))
    order = tuple(dict.fromkeys(a.labels + b.labels))
    axes = tuple([axis for axis, label in enumerate(order) if label not in needed])
    left, right = _aligned(a, order), _aligned(b, order)
    total = Contract(axes, precision_for(left))
    return _without(total(left, right) if axes else left * right, order, axes)
