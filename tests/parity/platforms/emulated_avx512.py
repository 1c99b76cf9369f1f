"""A pytest plugin under which the templates write their AVX-512 code for a narrower processor.

LLVM splits the wide vectors and their masks. Only a few instructions have to be spelled out.
"""

import re

from rushlight.backends.cpu import jit
from rushlight.codegen import machine

FLOATS, DOUBLES, INTS, LONGS = (f"<16 x {name}>" for name in ("float", "double", "i32", "i64"))


def in_halves(name, lanes, element, wide):
    """A stand-in that multiplies adjacent pairs by calling `name` on each half."""
    whole, half = (f"<{n} x {element}>" for n in (lanes, lanes // 2))
    result, part = (f"<{n} x {wide}>" for n in (lanes // 2, lanes // 4))

    def picks(first, count):
        return f"<{count} x i32> <{', '.join(f'i32 {first + n}' for n in range(count))}>"

    lines = [f"declare {part} @{name}({half}, {half})"]
    lines += [f"define internal {result} @NAME({whole} %a, {whole} %b) {{"]
    for n in (0, 1):
        for x in "ab":
            lines += [f"%{x}{n} = shufflevector {whole} %{x}, {whole} poison, "]
            lines += [picks(n * lanes // 2, lanes // 2)]
        lines += [f"%r{n} = call {part} @{name}({half} %a{n}, {half} %b{n})"]
    lines += [f"%r = shufflevector {part} %r0, {part} %r1, {picks(0, lanes // 2)}"]
    return "\n".join([*lines, f"ret {result} %r", "}"])


STAND_INS = {
    "llvm.x86.avx512.pmaddw.d.512": in_halves("llvm.x86.avx2.pmadd.wd", 32, "i16", "i32"),
    "llvm.x86.avx512.pmaddubs.w.512": in_halves("llvm.x86.avx2.pmadd.ub.sw", 64, "i8", "i16"),
    "llvm.x86.avx512.mask.scalef.ps.512": f"""
define internal {FLOATS} @NAME({FLOATS} %x, {FLOATS} %n, {FLOATS} %other, i16 %mask, i32 %mode) {{
  %whole = call {INTS} @llvm.fptosi.sat.v16i32.v16f32({FLOATS} %n)
  %long = sext {INTS} %whole to {LONGS}
  %biased = add {LONGS} %long, splat (i64 1023)
  %bits = shl {LONGS} %biased, splat (i64 52)
  %power = bitcast {LONGS} %bits to {DOUBLES}
  %wide = fpext {FLOATS} %x to {DOUBLES}
  %product = fmul {DOUBLES} %wide, %power
  %result = fptrunc {DOUBLES} %product to {FLOATS}
  ret {FLOATS} %result
}}""",
    "llvm.x86.avx512.permvar.sf.512": f"""
define internal {FLOATS} @NAME({FLOATS} %table, {INTS} %index) {{
  %memory = alloca {FLOATS}
  store {FLOATS} %table, ptr %memory
  %low = and {INTS} %index, splat (i32 15)
  %places = getelementptr float, ptr %memory, {INTS} %low
  %result = call {FLOATS} @llvm.masked.gather.v16f32.v16p0(
    <16 x ptr> %places, i32 4, <16 x i1> splat (i1 1), {FLOATS} poison)
  ret {FLOATS} %result
}}""",
}


def pytest_report_header():
    return f"emulated: {machine.host().target.name}"


def pytest_configure(config):
    usual = jit.ir_for

    def ir_for(*arguments):
        ir = usual(*arguments)
        for number, (name, definition) in enumerate(STAND_INS.items()):
            ir = re.sub(f"declare .*@{name}.*", definition.replace("NAME", name), ir)
            ir = ir.replace(name, f"stand_in{number}")
        return ir

    machine.Machine.has_masks, jit.ir_for = True, ir_for
