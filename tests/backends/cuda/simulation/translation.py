"""A GPU kernel as host code. Each thread is a coroutine, which pauses at barriers and shuffles."""

import re
from functools import cache
from itertools import count

import llvmlite.binding as llvm

from rushlight.backends.cuda.codegen.builder import LIBDEVICE_PREFIX
from rushlight.codegen.machine import host
from rushlight.codegen.objects import cached_code, target_machine

# A thread's record has these int64 fields, and from `FRAME` on the coroutine's own state.
THREAD, BLOCK, PAUSE, OFFERED, LANE, RECEIVED, VOTES, CHECK, CONTEXT = range(9)
FRAME = 16
RECORD_BYTES = 1 << 14
# What `PAUSE` holds. A pause of a warp is positive and odd, and one of a block positive and even.
DONE, FRESH, TOO_LARGE = 0, -2, -4

_FIELDS = "\n".join(f"%f{n} = getelementptr i64, ptr %me, i64 {n}" for n in range(FRAME + 1))
_START = f"""define internal ptr @thread(ptr %a0, ptr %me) presplitcoroutine {{
{_FIELDS}
ALLOCATIONS
%id = call token @llvm.coro.id(i32 64, ptr null, ptr null, ptr null)
%handle = call ptr @llvm.coro.begin(token %id, ptr %f{FRAME})
%size = call i64 @llvm.coro.size.i64()
%fits = icmp ule i64 %size, {RECORD_BYTES - 8 * FRAME}
br i1 %fits, label %body, label %large
large:
store i64 {TOO_LARGE}, ptr %f{PAUSE}
br label %leave
body:"""
_END = f"""store i64 {DONE}, ptr %f{PAUSE}
br label %leave
leave:
call void @llvm.coro.end(ptr %handle, i1 false, token none)
ret ptr %handle
}}
define void @entry(ptr %words, ptr %me) {{
{_FIELDS}
%pause = load i64, ptr %f{PAUSE}
%fresh = icmp eq i64 %pause, {FRESH}
br i1 %fresh, label %start, label %resume
start:
call ptr @thread(ptr %words, ptr %me)
ret void
resume:
call void @llvm.coro.resume(ptr %f{FRAME})
ret void
}}"""

_REGISTER = re.compile(r"(%\w+) = call i32 @llvm.nvvm.read.ptx.sreg.(tid|ctaid).x\(\)")
_SHUFFLE = re.compile(
    r"(%\w+) = call i32 @llvm.nvvm.shfl.sync.idx.i32\(i32 -1, (.+), (.+), i32 31\)"
)
_BALLOT = re.compile(r"(%\w+) = call i32 @llvm.nvvm.vote.ballot.sync\(i32 -1, (.+)\)")
_ACCESS = re.compile(r"ptr addrspace\(1\) (%\w+), (?:align (\d+)|i(\d+))")


def _pause(code):
    return f"""store i64 {code}, ptr %f{PAUSE}
%why{code} = call i8 @llvm.coro.suspend(token none, i1 false)
switch i8 %why{code}, label %leave [i8 0, label %resumed{code}]
resumed{code}:"""


def _translated(line, n):
    if found := _REGISTER.fullmatch(line):
        return f"{found[1]} = load i32, ptr %f{THREAD if found[2] == 'tid' else BLOCK}"
    if found := _SHUFFLE.fullmatch(line):
        offer = f"store {found[2]}, ptr %f{OFFERED}\nstore {found[3]}, ptr %f{LANE}"
        return f"{offer}\n{_pause(2 * n + 1)}\n{found[1]} = load i32, ptr %f{RECEIVED}"
    if found := _BALLOT.fullmatch(line):
        offer = f"%vote{n} = zext {found[2]} to i32\nstore i32 %vote{n}, ptr %f{OFFERED}"
        return f"{offer}\n{_pause(2 * n + 1)}\n{found[1]} = load i32, ptr %f{VOTES}"
    if line == "call void @llvm.nvvm.barrier0()":
        return _pause(2 * n + 2)
    if found := _ACCESS.search(line):
        size = found[2] or int(found[3]) // 8
        return f"""%check{n} = load ptr, ptr %f{CHECK}
%context{n} = load ptr, ptr %f{CONTEXT}
call void %check{n}(ptr %context{n}, ptr {found[1]}, i64 {size})
%safe{n} = load ptr, ptr %context{n}
{line.replace(f"addrspace(1) {found[1]}", f"%safe{n}")}"""
    return line


def host_ir(ir):
    head, body = re.fullmatch(r"target .*?\n(.*?)define .*?\n(.*)\nret void\n.*", ir, re.S).groups()
    lines = body.split("\n")
    start = _START.replace("ALLOCATIONS", "\n".join(x for x in lines if " alloca " in x))
    text = "\n".join([
        f'target triple = "{host().triple}"',
        *(line for line in head.split("\n") if "nvvm" not in line),
        start,
        *(_translated(line, n) for n, line in enumerate(lines) if " alloca " not in line),
        _END,
    ])  # fmt: skip
    return re.sub(r" addrspace\(\d\)", "", text).replace(f"@{LIBDEVICE_PREFIX}", "@")


@cache
def _quick_machine():
    """It optimises nothing, because most kernels run only once."""
    target_machine(host())
    return llvm.Target.from_triple(host().triple).create_target_machine(
        cpu=host().cpu, features=host().feature_string, opt=0, reloc="pic", codemodel="small"
    )


def _compile(ir, _):
    module, machine = llvm.parse_assembly(ir, llvm.create_context()), _quick_machine()
    module.data_layout = str(machine.target_data)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_object(module)


@cache
def _linker():
    return llvm.create_lljit_compiler(
        target_machine(host()), use_jit_link=True, suppress_errors=True
    )


_numbers = count()


def load(ir):
    """A library whose `entry(words, record)` runs one thread up to its next pause."""
    library = llvm.JITLibraryBuilder().add_object_img(cached_code(host_ir(ir), host(), _compile))
    library.add_current_process().export_symbol("entry")
    return library.link(_linker(), f"thread{next(_numbers)}")
