"""Typed SSA values whose Python operators emit instructions.

Python numbers become constants, and a scalar that meets a vector is splatted. Float operators are
plain IEEE 754: nothing here sets a fast-math flag.
"""

from __future__ import annotations

import struct
from ctypes import c_float
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from rushlight.ir.dtypes import DType

if TYPE_CHECKING:
    from rushlight.codegen.builder import KernelBuilder


class ValueType(NamedTuple):
    kind: Literal["float", "signed", "unsigned", "bool", "pointer"]
    bits: int
    lanes: int = 1

    def times(self, lanes: int) -> ValueType:
        return self if lanes == self.lanes else ValueType(self.kind, self.bits, lanes)

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell it."""
        element = (
            "p0" if self.kind == "pointer" else f"{'f' if self.kind == 'float' else 'i'}{self.bits}"
        )
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    @cache  # noqa: B019
    def __str__(self) -> str:
        if self.kind == "float":
            element = {16: "half", 32: "float", 64: "double"}[self.bits]
        else:
            element = "ptr" if self.kind == "pointer" else f"i{self.bits}"
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def spell(self, number: float) -> str:
        """`number` as a constant element."""
        if self.kind != "float":
            half = 1 << self.bits - 1
            return str((int(number) + half) % (2 * half) - half)
        if self.bits == 32:
            number = c_float(number).value
        return "0x" + struct.pack(">d", number).hex()


BOOL, POINTER = ValueType("bool", 1), ValueType("pointer", 64)
I32, I64 = ValueType("signed", 32), ValueType("signed", 64)
U8, U16, U32, U64 = (ValueType("unsigned", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (ValueType("float", bits) for bits in (16, 32, 64))


def type_of(dtype: DType) -> ValueType:
    """How a register holds `dtype`. A 16-bit float or a complex number is held as its bits."""
    if dtype.is_half or dtype.kind == "complex":
        return ValueType("unsigned", dtype.bits)
    return BOOL if dtype.kind == "bool" else ValueType(dtype.kind, dtype.bits)


class Value:
    __slots__ = ("k", "name", "type")

    def __init__(self, k: KernelBuilder, type: ValueType, name: str) -> None:
        self.k, self.type, self.name = k, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python; use k.when or k.select")

    def _binary(self, a: Any, b: Any, for_floats: str, signed: str, unsigned: str = "") -> Value:
        a, b = self.k.alike(a, b)
        by_kind = {"float": for_floats, "signed": signed}
        opcode = by_kind.get(a.type.kind, unsigned or signed)
        result = BOOL.times(a.type.lanes) if "cmp" in opcode else a.type
        return self.k.binary(opcode, a, b, result)

    def _is_neutral(self, other: Any, neutral: int) -> bool:
        """Whether integer arithmetic with `other` does nothing. For floats it never is."""
        return isinstance(other, int) and other == neutral and self.type.kind != "float"

    def __add__(self, other: Any) -> Value:
        return self if self._is_neutral(other, 0) else self._binary(self, other, "fadd", "add")

    def __mul__(self, other: Any) -> Value:
        return self if self._is_neutral(other, 1) else self._binary(self, other, "fmul", "mul")

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Value:
        return self._binary(self, other, "fsub", "sub")

    def __rsub__(self, other: Any) -> Value:
        return self._binary(other, self, "fsub", "sub")

    def __neg__(self) -> Value:
        return self.k.negated(self) if self.type.kind == "float" else 0 - self

    def __truediv__(self, other: Any) -> Value:
        return self._binary(self, other, "fdiv", "")

    def __rtruediv__(self, other: Any) -> Value:
        return self._binary(other, self, "fdiv", "")

    def __floordiv__(self, other: Any) -> Value:
        """Integer division, which truncates as in C."""
        return self._binary(self, other, "", "sdiv", "udiv")

    def __mod__(self, other: Any) -> Value:
        return self._binary(self, other, "", "srem", "urem")

    def __and__(self, other: Any) -> Value:
        return self._binary(self, other, "", "and")

    def __or__(self, other: Any) -> Value:
        return self._binary(self, other, "", "or")

    def __xor__(self, other: Any) -> Value:
        return self._binary(self, other, "", "xor")

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Any) -> Value:
        return self._binary(self, other, "", "shl")

    def __rshift__(self, other: Any) -> Value:
        return self._binary(self, other, "", "ashr", "lshr")

    def __lt__(self, other: Any) -> Value:
        return self._binary(self, other, "fcmp olt", "icmp slt", "icmp ult")

    def __le__(self, other: Any) -> Value:
        return self._binary(self, other, "fcmp ole", "icmp sle", "icmp ule")

    def __gt__(self, other: Any) -> Value:
        return self._binary(self, other, "fcmp ogt", "icmp sgt", "icmp ugt")

    def __ge__(self, other: Any) -> Value:
        return self._binary(self, other, "fcmp oge", "icmp sge", "icmp uge")

    def equals(self, other: Any) -> Value:
        return self._binary(self, other, "fcmp oeq", "icmp eq")

    def differs(self, other: Any) -> Value:
        return self._binary(self, other, "fcmp une", "icmp ne")

    def is_nan(self) -> Value:
        return self.differs(self)

    def __abs__(self) -> Value:
        if self.type.kind == "float":
            return self.k.intrinsic("fabs", self)
        return self.k.select(self < 0, -self, self)

    def to(self, element: ValueType) -> Value:
        """Convert each lane, as C does. A float must be in the range of an integer `element`."""
        source, result = self.type, element.times(self.type.lanes)
        is_signed = source.kind == "signed"
        if result.kind == "pointer":
            opcode = "inttoptr"
        elif source.kind == "float" and result.kind == "float":
            opcode = "fpext" if result.bits > source.bits else "fptrunc"
        elif source.kind == "float":
            opcode = "fptosi" if result.kind == "signed" else "fptoui"
        elif result.kind == "float":
            opcode = "sitofp" if is_signed else "uitofp"
        else:
            opcode = "trunc" if result.bits < source.bits else "sext" if is_signed else "zext"
        if str(source) == str(result):
            return Value(self.k, result, self.name)
        return self.k.converted(opcode, self, result)

    def bits_as(self, element: ValueType) -> Value:
        return self.k.converted("bitcast", self, element.times(self.type.lanes))

    def regrouped(self, element: ValueType) -> Value:
        """The same bits, in as many lanes of `element` as they fill."""
        result = element.times(self.type.bits * self.type.lanes // element.bits)
        return self.k.value(result, f"bitcast {self} to {result}")

    def lane(self, index: int) -> Value:
        if self.type.lanes == 1:
            return self
        return self.k.value(self.type.times(1), f"extractelement {self}, i32 {index}")


# An index or a count, known now or at run time.
Int = int | Value
# A number as a schedule has it, or as its kernel does.
N = TypeVar("N", int, Value)
