"""The first few positions of each row's sorted order, in one pass over the row.

A heap holds the best so far, with the worst of them on top. Few later elements beat that one, so
nearly all of the work is comparing vectors with it.
"""

from __future__ import annotations

import math
from typing import Generic, NamedTuple

from rushlight.backends.cpu.launch import Launch, Operand, task_count
from rushlight.codegen import casts
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.loops import ceil_div, each_point
from rushlight.codegen.machine import Machine
from rushlight.codegen.parameters import fixed
from rushlight.codegen.pointers import Pointer, dot
from rushlight.codegen.values import I32, I64, Int, N, Value, ValueType
from rushlight.compiler.ir.blocks import Access
from rushlight.compiler.ir.kernels import TopKernel
from rushlight.ir.dtypes import DType
from rushlight.ir.ops.host.sorting import Argsort

# Roughly what a vector of the row costs, and each place of the result, which changes hands often.
_VECTOR_CYCLES, _PLACE_CYCLES = 4, 200


class TopParameters(NamedTuple, Generic[N]):
    # The axis that is searched comes last in both.
    source: Operand
    result: Operand
    dtype: DType
    descending: bool
    rows: tuple[N, ...]
    row_count: N
    rows_per_task: N
    length: N
    places: N


def schedule(kernel: TopKernel, machine: Machine, threads: int) -> Launch:
    op, (x,) = kernel.node.op, kernel.node.inputs
    assert isinstance(op, Argsort)
    others = [axis for axis in range(x.ndim) if axis != op.axis]

    def operand(access: Access) -> Operand:
        strides = (access.strides[axis] for axis in (*others, op.axis))
        return Operand.of(access.with_strides(strides), len(others))

    rows = tuple(x.shape[axis] for axis in others)
    row_count, length, places = math.prod(rows), x.shape[op.axis], kernel.shape[op.axis]
    cycles = row_count * (ceil_div(length, machine.lanes) * _VECTOR_CYCLES + places * _PLACE_CYCLES)
    rows_per_task = ceil_div(row_count, task_count(cycles, threads))
    parameters = TopParameters(
        source=operand(*kernel.inputs),
        result=operand(*kernel.outputs),
        dtype=fixed(x.dtype),
        descending=fixed(op.descending),
        rows=rows,
        row_count=row_count,
        rows_per_task=rows_per_task,
        length=length,
        places=places,
    )
    return Launch(_emit, parameters, ceil_div(row_count, rows_per_task), cycles, 16 * places)


def _key(x: Value, dtype: DType) -> Value:
    """A signed integer that sorts as `x` does, with the two zeros alike and every NaN last."""
    k, signed = x.k, I64 if dtype.bits == 64 else I32
    sign = 1 << signed.bits - 1
    if not dtype.is_float:
        return x.to(signed) ^ sign if dtype.kind == "unsigned" else x.to(signed)
    x = casts.widen(x, dtype) if dtype.is_half else x
    size = abs(x).bits_as(signed)
    return k.select(x.is_nan(), sign - 1, k.select(x.bits_as(signed) < 0, -size, size))


class _Entry(NamedTuple):
    key: Value
    position: Value

    def follows(self, other: _Entry) -> Value:
        is_tie = self.key.equals(other.key)
        return (self.key > other.key) | (is_tie & (self.position > other.position))


class _Heap:
    """Entries of which none follows its parent."""

    def __init__(self, keys: Pointer, positions: Pointer) -> None:
        self._keys, self._positions = keys, positions

    def __getitem__(self, at: Int) -> _Entry:
        return _Entry(self._keys[at], self._positions[at])

    def __setitem__(self, at: Int, entry: _Entry) -> None:
        self._keys[at], self._positions[at] = entry

    def sink(self, entry: _Entry, start: Int, size: Value) -> None:
        """Put `entry` in the place of the one at `start`, or as far below that as it belongs."""
        k = size.k
        hole = k.variable(start)
        with k.repeat() as leave_if:
            left = 2 * hole.get() + 1
            leave_if(left >= size)
            right = k.smaller(left + 1, size - 1)
            child = k.select(self[right].follows(self[left]), right, left)
            later = self[child]
            leave_if(~later.follows(entry))
            self[hole.get()] = later
            hole.set(child)
        self[hole.get()] = entry


def _emit(k: KernelBuilder, p: TopParameters[Value], task: Value, scratch: Pointer) -> None:
    lanes, first_row = k.machine.lanes, task * p.rows_per_task
    keys = (scratch + 8 * p.places).cast(I64 if p.dtype.bits == 64 else I32)
    heap, stride = _Heap(keys, scratch.cast(I64)), p.source.strides[-1]
    last_row = k.smaller(first_row + p.rows_per_task, p.row_count)
    with each_point(k, p.rows, first_row, last_row) as row:
        source, result = (x.address + dot(row, x.strides[:-1]) for x in (p.source, p.result))

        def keys_from(position: Value, lanes: int = 1, mask: Value | None = None) -> Value:
            key = _key((source + position * stride).load(lanes, mask, stride), p.dtype)
            return ~key if p.descending else key

        def consider(first: Value, mask: Value | None) -> None:
            are_better = keys_from(first, lanes, mask) < heap[0].key
            are_better = are_better if mask is None else are_better & mask
            waiting = k.variable(are_better.regrouped(ValueType("unsigned", lanes)).to(I64))
            with k.repeat() as leave_if:
                leave_if((bits := waiting.get()).equals(0))
                waiting.set(bits & bits - 1)
                position = first + k.call("llvm.cttz.i64", I64, bits, "i1 true")
                # It comes after all that the heap has, so it loses a tie.
                with k.when((key := keys_from(position)) < heap[0].key):
                    heap.sink(_Entry(key, position), 0, p.places)

        with k.loop(p.places) as done:
            position = p.places - 1 - done
            heap.sink(_Entry(keys_from(position), position), position, p.places)
        k.vector_loop(p.places, p.length, lanes, consider)
        with k.loop(p.places) as done:
            last = p.places - 1 - done
            result[last * p.result.strides[-1]] = heap[0].position
            heap.sink(heap[last], 0, last)
