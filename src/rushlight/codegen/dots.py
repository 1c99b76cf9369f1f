"""The instructions behind micro-kernels, which add a few narrow products to each 32-bit sum.

Each also has a form in plain vector IR, so any machine can run and test any micro-kernel.
"""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.codegen import casts
from rushlight.codegen.machine import Machine
from rushlight.codegen.values import I32, U32, Value, ValueType, type_of
from rushlight.compiler.target import (
    BFLOAT16,
    INT8,
    INT8_UINT8,
    INT16,
    UINT8_INT8,
    MicroKernel,
)
from rushlight.ir.dtypes import DType


def multiply_add(micro: MicroKernel, total: Value, left: Value, right: Value) -> Value:
    """`total` plus the products of the elements in each lane's words."""
    k = total.k
    if micro.group == 1:
        return k.fma(left, right, total) if micro.total.is_float else left * right + total
    if micro not in k.machine.micro_kernels:
        for at in range(micro.group):
            a, b = element_of(left, micro.left, at), element_of(right, micro.right, at)
            total = multiply_add(MicroKernel.plain(micro.total), total, a, b)
        return total
    if micro == INT8_UINT8:
        micro, left, right = UINT8_INT8, right, left
    if micro == INT16 and not k.machine.has_vnni:
        return total + _adjacent_products(left, right)
    element = "bfloat" if micro == BFLOAT16 else f"i{micro.left.bits}"
    operands = _seen_as(element, left), _seen_as(element, right)
    return k.call(_intrinsic(micro, k.machine), total.type, total, *operands)


def _intrinsic(micro: MicroKernel, machine: Machine) -> str:
    if machine.is_x86:
        names = {
            BFLOAT16: "avx512bf16.dpbf16ps",
            UINT8_INT8: "avx512.vpdpbusd",
            INT16: "avx512.vpdpwssd",
        }
        return f"llvm.x86.{names[micro]}.{8 * machine.vector_bytes}"
    names = {
        BFLOAT16: "bfdot.v4f32.v8bf16",
        UINT8_INT8: "usdot.v4i32.v16i8",
        INT8: "sdot.v4i32.v16i8",
    }
    return f"llvm.aarch64.neon.{names[micro]}"


def add_byte_products(total: Value, any_bytes: Value, inner_bytes: Value) -> Value:
    """`multiply_add` for `INT8`, where none of `inner_bytes` is -128."""
    k = total.k
    if "avx2" not in k.machine.features:
        return multiply_add(INT8, total, any_bytes, inner_bytes)
    # `pmaddubsw` wants one side unsigned, so that side's signs move to the other. Two products of
    # at most 128 * 127 then fit its 16-bit sums.
    a, b = _as_bytes(any_bytes), _as_bytes(inner_bytes)
    b = (
        k.select(a < 0, -b, b)
        if k.machine.has_masks
        else k.call("llvm.x86.avx2.psign.b", b.type, b, a)
    )
    return total + _widened_pairs(_paired_products(abs(a), b))


def add_nibble_products(total: Value, pairs: Sequence[tuple[Value, Value]]) -> Value:
    """`multiply_add` for a few pairs under AVX2, of bytes below 16 with signed bytes."""
    first, *others = (_paired_products(_as_bytes(a), _as_bytes(b)) for a, b in pairs)
    return total + _widened_pairs(sum(others, first))


def _as_bytes(words: Value) -> Value:
    type = ValueType("signed", 8, 4 * words.type.lanes)
    return words.k.value(type, f"bitcast {words} to {type}")


def _paired_products(unsigned: Value, signed: Value) -> Value:
    k, type = signed.k, ValueType("signed", 16, signed.type.lanes // 2)
    name = "avx512.pmaddubs.w.512" if k.machine.has_masks else "avx2.pmadd.ub.sw"
    return k.call(f"llvm.x86.{name}", type, unsigned, signed)


def _widened_pairs(halves: Value) -> Value:
    return _adjacent_products(halves, halves.k.constant(halves.type, 1))


def _adjacent_products(a: Value, b: Value) -> Value:
    k = a.k
    name = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
    operands = _seen_as("i16", a), _seen_as("i16", b)
    return k.call(f"llvm.x86.{name[k.machine.vector_bytes]}", I32.times(k.machine.lanes), *operands)


def _seen_as(element: str, x: Value) -> str:
    """`x` as an argument whose lanes are of another width."""
    bits = 16 if element == "bfloat" else int(element[1:])
    type = f"<{x.type.bits * x.type.lanes // bits} x {element}>"
    return f"{type} {x.k.value(x.type, f'bitcast {x} to {type}').name}"


def element_of(words: Value, dtype: DType, at: int) -> Value:
    """Element `at` of each word, as int32 or float32."""
    highest = words.bits_as(I32 if dtype.kind == "signed" else U32) << 32 - dtype.bits * (at + 1)
    lowest = highest >> 32 - dtype.bits
    return casts.widen(lowest.to(type_of(dtype)), dtype) if dtype.is_half else lowest.to(I32)
