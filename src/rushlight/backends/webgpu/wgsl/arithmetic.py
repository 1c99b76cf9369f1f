"""LLVM's scalar instructions and control flow, as WGSL.

As in LLVM, an integer has no sign of its own. It is a `u32` with zeros above its bits, or a `u64`,
or without that feature a `vec2u`. Without `f64`, a float64 is such an integer too.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rushlight.backends.gpu.emulation import float64, int64, libm
from rushlight.backends.gpu.emulation.builder import EmulatingBuilder
from rushlight.codegen.builder import Local
from rushlight.codegen.machine import Machine
from rushlight.codegen.values import BOOL, F64, I32, U32, U64, Value, ValueType

_NAMES = "add sub mul div rem and or xor shl shr eq ne lt le gt ge"
_SYMBOLS = dict(zip(_NAMES.split(), "+ - * / % & | ^ << >> == != < <= > >=".split(), strict=True))  # noqa: SIM905
_SIGNED = {"sdiv", "srem", "ashr", "slt", "sle", "sgt", "sge"}


class Features(NamedTuple):
    int64: bool
    # It needs `int64`, through which its bits are reached.
    float64: bool
    # Whether the driver may cut a thread's loops short without a word, as llvmpipe does.
    cuts_loops: bool


class _Machine(Machine):
    """WGSL's `fma` may round twice, and its conversion to `f16` may round either way."""

    has_fma = converts_float16 = False


class _Variable(Local):
    def __init__(self, k: Arithmetic, initial: Value) -> None:
        self._k, self._type, self._name = k, initial.type, k.declare(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self._k.value(self._type, self._name)

    def set(self, value: Value | float) -> None:
        self._k.emit(f"{self._name} = {self._k.as_type(value, self._type).name};")


def _unsigned(type: ValueType) -> ValueType:
    return ValueType("unsigned", type.bits)


class Arithmetic(EmulatingBuilder):
    """`words[0].y` and `words[0].z` must be zeros that the shader's compiler cannot know of."""

    def __init__(self, features: Features) -> None:
        super().__init__(_Machine("wgsl", "", frozenset()), [])
        self.features, self.has_loops = features, False
        self._routines: dict[Any, tuple[str, ValueType]] = {}
        self._constants: dict[str, str] = {}
        self._halves: dict[str, tuple[Value, Value]] = {}

    def spelled(self, type: ValueType) -> str:
        if type.kind == "float" and not self._is_emulated(type):
            return f"f{type.bits}"
        if type.bits == 64:
            return "u64" if self.features.int64 else "vec2u"
        return "bool" if type == BOOL else "u32"

    def _is_emulated(self, type: ValueType) -> bool:
        return type.bits == 64 and not (
            self.features.float64 if type == F64 else self.features.int64
        )

    def value(self, type: ValueType, instruction: str) -> Value:
        self.emit(f"let {(name := self._fresh('v'))} = {instruction};")
        return Value(self, type, name)

    def constant(self, type: ValueType, number: float) -> Value:
        """It is named, since an overflow or an infinity in a constant expression is an error."""
        if type.kind == "float":
            held = (ctypes.c_float if type.bits == 32 else ctypes.c_double)(number)
            text = self.constant(_unsigned(type), int.from_bytes(bytes(held), "little")).name
            text = text if self._is_emulated(type) else f"bitcast<f{type.bits}>({text})"
        else:
            n = int(number) % (1 << type.bits)
            spellings = {"bool": str(n == 1).lower(), "u32": f"{n}u", "u64": f"{n}lu"}
            text = spellings.get(self.spelled(type), f"vec2u({n & 0xFFFF_FFFF}u, {n >> 32}u)")
        if text not in self._constants:
            self._constants[text] = self._fresh("c")
            self._allocations.append(f"let {self._constants[text]} = {text};")
        return Value(self, type, self._constants[text])

    def halves(self, x: Value) -> tuple[Value, Value]:
        if x.name in self._halves:
            return self._halves[x.name]
        forms = ("u32({})", "u32({} >> 32u)") if self.features.int64 else ("{}.x", "{}.y")
        low, high = (self.value(U32, form.format(x.name)) for form in forms)
        return low, high

    def joined(self, low: Value, high: Value, type: ValueType = U64) -> Value:
        form = "u64({}) | (u64({}) << 32u)" if self.features.int64 else "vec2u({}, {})"
        whole = self.value(U64, form.format(low.name, high.name))
        self._halves[whole.name] = low.to(U32), high.to(U32)
        return whole.bits_as(type)

    def binary(self, opcode: str, a: Value, b: Value, result: ValueType) -> Value:
        type, name = a.type, opcode.split()[-1]
        symbol = _SYMBOLS.get(name) or _SYMBOLS[name[1:]]
        if name == "une":
            if a is b:  # Compilers may take it that nothing is NaN.
                infinity = self.constant(type, math.inf).bits_as(_unsigned(type))
                return abs(a).bits_as(infinity.type) > infinity
            return ~a.equals(b)
        if self._is_emulated(type):
            emulation = float64 if type == F64 else int64
            return self.routine(emulation.OPERATIONS[name], a, b).bits_as(result)
        if type.kind == "float":
            return self.value(result, f"{self._hidden(a, 'y')} {symbol} {self._hidden(b, 'z')}")
        if type == BOOL and name in ("and", "or", "xor"):
            return self.value(BOOL, f"{a.name} {symbol.replace('^', '!=')} {b.name}")
        if type == BOOL:
            return self.binary(opcode, a.to(U32), b.to(U32), BOOL if "cmp" in opcode else U32).to(
                BOOL
            )
        x, y = map(self._signed, (a, b)) if name in _SIGNED else (a.name, b.name)
        text = f"{x} {symbol} {b.to(U32).name if 'sh' in name else y}"
        return (
            self.value(BOOL, text)
            if result == BOOL
            else self._wrapped(result, text, name in _SIGNED)
        )

    def _hidden(self, x: Value, zero: str) -> str:
        """`x`, in a form that the compiler can neither fold, reassociate nor contract."""
        float_, bits = f"f{x.type.bits}", f"u{x.type.bits}"
        return f"bitcast<{float_}>(bitcast<{bits}>({x.name}) ^ {bits}(words[0].{zero}))"

    def _signed(self, x: Value) -> str:
        if (spare := 32 - x.type.bits) > 0:
            return f"(bitcast<i32>({x.name} << {spare}u) >> {spare}u)"
        return f"bitcast<i{x.type.bits}>({x.name})"

    def _wrapped(self, type: ValueType, text: str, is_signed: bool) -> Value:
        text = f"bitcast<{self.spelled(type)}>({text})" if is_signed else text
        return self.value(type, f"({text}) & {(1 << type.bits) - 1}u" if type.bits < 32 else text)

    def negated(self, x: Value) -> Value:
        return (x.bits_as(_unsigned(x.type)) ^ 1 << x.type.bits - 1).bits_as(x.type)

    def converted(self, opcode: str, x: Value, result: ValueType) -> Value:
        source, spelled = x.type, self.spelled(result)
        if opcode == "bitcast":
            if self.spelled(source) == spelled:
                return Value(self, result, x.name)
            return self.value(result, f"bitcast<{spelled}>({x.name})")
        if opcode in ("trunc", "zext", "sext"):
            return self._resized(x, result, is_signed=opcode == "sext")
        if self._is_emulated(source) or self._is_emulated(result):
            return self.routine(float64.converted, x, result)
        if opcode == "fptosi":
            return self._wrapped(result, f"i{max(result.bits, 32)}({self._hidden(x, 'y')})", True)
        if source.kind == "float":
            return self.value(result, f"{spelled}({self._hidden(x, 'y')})")
        integer = x.to(U32) if source == BOOL else x
        return self.value(
            result, f"{spelled}({self._signed(x) if opcode == 'sitofp' else integer.name})"
        )

    def _resized(self, x: Value, result: ValueType, *, is_signed: bool) -> Value:
        if x.type == BOOL:
            x = self.value(U32, f"u32({x.name})")
        elif x.type.bits == 64:
            x = self.halves(x)[0]
        elif is_signed and x.type.bits < 32:
            x = self._wrapped(U32, self._signed(x), True)
        word = Value(self, I32, x.name)
        if result.bits == 64:
            return self.joined(word, word >> 31 if is_signed else self.constant(U32, 0), result)
        if result == BOOL:
            return (word & 1).differs(0)
        return self._wrapped(result, word.name, False) if result.bits < 32 else word.to(result)

    def select(self, condition: Value, a: Value | float, b: Value | float) -> Value:
        a, b = self.alike(a, b)
        return self.value(a.type, f"select({b.name}, {a.name}, {condition.name})")

    def intrinsic(self, name: str, *operands: Value | float) -> Value:
        x, *others = values = self.alike(*operands)
        bits, sign = _unsigned(x.type), 1 << x.type.bits - 1
        if name in ("fabs", "copysign"):
            size = x.bits_as(bits) & sign - 1
            return (size | others[0].bits_as(bits) & sign if others else size).bits_as(x.type)
        if name == "fshl":
            return x << others[1] | others[0] >> 1 >> (x.type.bits - 1 - others[1])
        if self._is_emulated(x.type):
            return self.routine(float64.OPERATIONS[name], *values)
        if name == "fma":
            return self.value(x.type, f"fma({', '.join(y.name for y in values)})")
        result = self.value(x.type, f"{name.replace('rint', 'round')}({self._hidden(x, 'y')})")
        return self.intrinsic("copysign", result, x)

    def leading_zeros(self, x: Value) -> Value:
        low, high = (self.value(I32, f"countLeadingZeros({y.name})") for y in self.halves(x))
        return self.select(high.equals(32), low + 32, high)

    def call(self, function: str | Value, result: ValueType, *arguments: Value | str) -> Value:
        """A function of the C library."""
        return self.routine(libm.FUNCTIONS[str(function)], *arguments)

    def routine(self, function: Callable[..., Value], *arguments: Any) -> Value:
        key = function, *((x.type,) if isinstance(x, Value) else x for x in arguments)
        values = [x for x in arguments if isinstance(x, Value)]
        if key not in self._routines:
            outside = self._lines, self._allocations, self._constants
            self._lines, self._allocations, self._constants = [], [], {}
            inside = [
                Value(self, x.type, self._fresh("a")) if isinstance(x, Value) else x
                for x in arguments
            ]
            result, name = function(*inside), self._fresh("routine")
            listed = (f"{x.name}: {self.spelled(x.type)}" for x in inside if isinstance(x, Value))
            head = f"fn {name}({', '.join(listed)}) -> {self.spelled(result.type)} {{"
            lines = head, *self._allocations, *self._lines, f"return {result.name};", "}"
            self._globals[name], self._routines[key] = "\n".join(lines), (name, result.type)
            self._lines, self._allocations, self._constants = outside
        name, type = self._routines[key]
        return self.value(type, f"{name}({', '.join(x.name for x in values)})")

    def declare(self, type: ValueType) -> str:
        self._allocations.append(f"var {(name := self._fresh('s'))}: {self.spelled(type)};")
        return name

    def variable(self, initial: Value | int) -> Local:
        return _Variable(self, *self.alike(initial))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        self.emit(f"if {condition.name} {{")
        yield
        self.emit("}")

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        self.has_loops = True
        self.emit("loop {")
        yield lambda condition: self.emit(f"if {condition.name} {{ break; }}")
        self.emit("}")
