"""Cutting a long sum into pieces for threads to share, and adding up what they give.

Back ends do this to a kernel once its extents are known, so that no plan depends on the cut. It
depends on those extents alone, so runs repeat. The last piece may be shorter than the others.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import NamedTuple

from rushlight.compiler.ir.blocks import Access, Block
from rushlight.compiler.ir.kernels import (
    WRITES,
    Body,
    BodyKernel,
    ContractionKernel,
    Instruction,
    LoopKernel,
    steps_of,
)
from rushlight.ir.dtypes import DType, float64
from rushlight.ir.shapes import Strides, dense_strides
from rushlight.ir.symbols import larger, opaque, smaller

# Threads share out rows. With fewer than this many, long ones are cut into pieces...
_ENOUGH_ROWS = 16
# ...of about this many elements, which outweigh the cost of handing them out.
_PIECE = 1 << 14
# Across rows, each thread wants at least this many neighbouring ones to stream through.
_ROWS_PER_STREAM = 512
# No lane adds more than this many values in a row, which keeps float64 sums accurate too.
_LONGEST_RUN = 1 << 13
# Split-K: a deep product with a small result is cut into at most this many shallower ones, each at
# least this deep.
_MAX_SPLIT_K, _SHALLOWEST_SPLIT = 16, 512


class Pieces(NamedTuple):
    """`first` has one more loop, outermost, and leaves partial results for `last` in workspace."""

    first: BodyKernel
    last: LoopKernel
    workspace_bytes: int


def split_rows(kernel: LoopKernel, lanes: int) -> Pieces | None:
    """The kernel in pieces, if its rows are few and long, and it passes over them just once."""
    body, outer, inner, along = kernel.body, kernel.outer, kernel.inner, kernel.along
    totals, rows = steps_of(body, "reduce"), prod(outer)
    if not totals or not _is_one_pass(body):
        return None
    piece = _piece_length(prod(inner), rows, along, lanes)
    if prod(inner) < 2 * piece:
        return None
    # Going outwards, `cut` is the loop on which a piece fills up. Those outside it count pieces.
    cut = len(inner) - 1
    while cut and prod(inner[cut:]) < piece:
        cut -= 1
    step = _even_step(inner[cut], -(-piece // prod(inner[cut + 1 :])))
    pieces = (-(-inner[cut] // step), *inner[:cut])
    count, rank = prod(pieces), len(outer)

    # Each row's pieces are side by side if vectors run along them.
    order = (*range(cut + 1, cut + 1 + rank), *range(cut + 1)) if along else None
    strides = dense_strides((*pieces, *outer), order)
    partials = [
        _workspace(body[at].dtype, n * count * rows, strides) for n, at in enumerate(totals)
    ]

    def over_pieces(x: Access) -> Access:
        of_rows, within = x.strides[:rank], x.strides[rank:]
        return x.with_strides((within[cut] * step, *within[:cut], *of_rows, *within[cut:]))

    slots = dict(zip(totals, range(len(kernel.operands), 1 << 30), strict=False))
    stores = [Instruction("store", body[at].dtype, (at,), slots[at], True) for at in totals]
    writes = [at for at in steps_of(body, *WRITES) if not body[at].per_row]
    first = LoopKernel(
        _pruned((*body, *stores), [*writes, *range(len(body), len(body) + len(stores))]),
        (
            *map(over_pieces, kernel.operands),
            *(x.with_strides((*strides, *[0] * len(inner[cut:]))) for x in partials),
        ),
        (*pieces, *outer),
        (step, *inner[cut + 1 :]),
        along,
        whole=inner[cut],
    )

    # A load takes the place of what each total was formed from.
    loads = [Instruction("load", body[at].dtype, (), slots[at]) for at in totals]
    later = [
        x._replace(
            args=(totals.index(at),) if at in slots else tuple(a + len(loads) for a in x.args)
        )
        for at, x in enumerate(body)
    ]
    goals = [at + len(loads) for at in steps_of(body, *WRITES) if body[at].per_row]
    operands = (
        *(x.with_strides((*x.strides[:rank], 0)) for x in kernel.operands),
        *(x.with_strides((*strides[cut + 1 :], strides[cut])) for x in partials),
    )
    last = LoopKernel(_pruned((*loads, *later), goals), operands, outer, (count,), along)
    return Pieces(_compact(first), _compact(last), 8 * len(totals) * count * rows)


def split_depth(kernel: ContractionKernel) -> Pieces | None:
    """The kernel as split-K, if it is deep and has a small result."""
    product = kernel.product
    (whole, *within), dtype = product.depth, product.micro.total
    step = _depth_step(whole, prod(product.depth), prod(kernel.rows), kernel.columns)
    if step == whole:
        return None
    count = -(-whole // step)
    partials, last = sum_of_pieces(kernel, count, dtype, float64 if dtype.is_float else dtype)
    left, right = product.left, product.right
    first = ContractionKernel(
        (Instruction("product", dtype), Instruction("store", dtype, (0,), 0)),
        (partials,),
        replace(
            product,
            left=left.with_strides((product.left_steps[0] * step, *left.strides)),
            right=right.with_strides((product.right_step * step * prod(within), *right.strides)),
            depth=(step, *within),
        ),
        (count, *kernel.batch),
        kernel.rows,
        kernel.columns,
        whole=whole,
    )
    return Pieces(first, last, dtype.itemsize * count * prod(kernel.shape))


def sum_of_pieces(
    kernel: ContractionKernel, count: int, dtype: DType, wide: DType
) -> tuple[Access, LoopKernel]:
    """Where `count` partial products go, and what adds them in `wide` and runs the epilogue."""
    shape, strides = kernel.shape, dense_strides(kernel.shape)
    partials = _workspace(dtype, 0, (prod(shape), *strides))
    total = (
        Instruction("load", dtype, (), len(kernel.operands)),
        Instruction("cast", wide, (0,)),
        Instruction("reduce", wide, (1,), "add", True),
    )
    epilogue = [
        Instruction("cast", x.dtype, (2,), per_row=True)
        if x.op == "product"
        else x._replace(args=tuple(a + len(total) for a in x.args), per_row=True)
        for x in kernel.body
    ]
    operands = (
        *(x.with_strides((*x.strides, 0)) for x in kernel.operands),
        partials.with_strides((*strides, prod(shape))),
    )
    return partials, LoopKernel((*total, *epilogue), operands, shape, (count,), along=False)


def without_short_piece(kernel: LoopKernel) -> list[LoopKernel]:
    """The first kernel of `split_rows`, for a back end whose loops are all of one length."""
    (count, *outer), (step, *inner) = kernel.outer, kernel.inner
    if kernel.whole is None or (rest := kernel.whole - (count - 1) * step) == step:
        return [replace(kernel, whole=None)]
    last = tuple(x.with_strides(x.strides, x.strides[0] * (count - 1)) for x in kernel.operands)
    return [
        replace(kernel, outer=(count - 1, *outer), whole=None),
        replace(kernel, operands=last, outer=(1, *outer), inner=(rest, *inner), whole=None),
    ][count == 1 :]


def _piece_length(length: int, rows: int, along: bool, lanes: int) -> int:
    if along:
        return _PIECE if rows < _ENOUGH_ROWS else _LONGEST_RUN * lanes
    if rows < _ENOUGH_ROWS * _ROWS_PER_STREAM and length * rows > 4 * _PIECE:
        return smaller(larger(larger(_PIECE // rows, length // 64), 32), _LONGEST_RUN)  # type: ignore[no-any-return]
    return _LONGEST_RUN


@opaque
def _even_step(length: int, most: int) -> int:
    """The step of at most `most` that leaves the last piece as long as it can be."""
    step = -(-length // -(-length // most))
    # Whole vectors need no masks.
    return min(step + -step % 64, most) if step > 512 else step


@opaque
def _depth_step(outermost: int, depth: int, height: int, width: int) -> int:
    """How much of the outermost depth loop goes in each piece."""
    # The partial results should stay small beside the operands.
    affordable = depth * (height + width) // (4 * height * width)
    most = max(min(_MAX_SPLIT_K, depth // _SHALLOWEST_SPLIT, affordable), 1)
    # A power of two divides best among threads.
    return -(-outermost // (1 << most.bit_length() - 1))


def _is_one_pass(body: Body) -> bool:
    after_total: set[int] = set()
    for at, step in enumerate(body):
        is_later = not after_total.isdisjoint(step.args)
        if step.op == "scan" or (is_later and (step.op == "reduce" or not step.per_row)):
            return False
        if is_later or step.op == "reduce":
            after_total.add(at)
    return True


def _workspace(dtype: DType, words_before: int, strides: Strides) -> Access:
    return Access(Block("workspace", dtype, 0, 0), strides, words_before * (8 // dtype.itemsize))


def _pruned(body: Body, goals: list[int]) -> Body:
    """The steps that lead to `goals`."""
    wanted = set(goals)
    for at in reversed(range(len(body))):
        if at in wanted:
            wanted.update(body[at].args)
    numbers = {at: number for number, at in enumerate(sorted(wanted))}
    return tuple(body[at]._replace(args=tuple(numbers[a] for a in body[at].args)) for at in numbers)


def _compact(kernel: LoopKernel) -> LoopKernel:
    """`kernel` without the operands that it does not use."""
    accessing = steps_of(kernel.body, "load", "position", *WRITES)
    used = list(dict.fromkeys(int(kernel.body[at].detail) for at in accessing))
    body = tuple(
        x._replace(detail=used.index(int(x.detail))) if at in accessing else x
        for at, x in enumerate(kernel.body)
    )
    return replace(kernel, body=body, operands=tuple(kernel.operands[at] for at in used))
