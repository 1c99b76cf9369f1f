"""A pytest plugin under which the CPU back end generates Arm code and runs it in `qemu-aarch64`.

Python and LLVM stay native. The runner, the workers and the kernels run in a small Arm process with
its own C library. That process calls whatever function it is asked to, and sees all tensors at the
same addresses as this one does.
"""

import ctypes
import mmap
import os
import struct
import subprocess
import tempfile
from itertools import count
from pathlib import Path
from threading import Lock
from types import SimpleNamespace

import llvmlite.binding as llvm

from rushlight.backends import host
from rushlight.runtime import devices

TRIPLE = "aarch64-unknown-linux-gnu"
# Debian's binutils-aarch64-linux-gnu and libc6-arm64-cross.
LINKER, SYSTEM = "aarch64-linux-gnu-ld", Path("/usr/aarch64-linux-gnu")
# An address that is free in both processes. Only pages that are touched take memory.
SHARED_AT, SHARED_BYTES = 1 << 40, 1 << 34
# The emulator has them all. The tests of narrow products also run the forms that need none.
FEATURES = ("neon", "dotprod", "i8mm", "bf16")
_ARGUMENTS, _RTLD_NOW = 4, 2

# Reads a function's address (0 for `dlsym`) and four arguments, and writes the result, for ever.
_SERVER = f"""
target triple = "{TRIPLE}"
declare ptr @mmap(i64, i64, i32, i32, i32, i64)
declare ptr @dlsym(ptr, ptr)
declare i64 @read(i32, ptr, i64)
declare i64 @write(i32, ptr, i64)
declare void @_exit(i32)
define void @entry() {{
  %words = alloca [5 x i64]
  call ptr @mmap(i64 {SHARED_AT}, i64 {SHARED_BYTES}, i32 3, i32 1, i32 DESCRIPTOR, i64 0)
  br label %wait
wait:
  %length = call i64 @read(i32 0, ptr %words, i64 40)
  %is_request = icmp eq i64 %length, 40
  br i1 %is_request, label %serve, label %end
serve:
  %request = load {{ptr, [4 x i64]}}, ptr %words
  %given = extractvalue {{ptr, [4 x i64]}} %request, 0
  %arguments = extractvalue {{ptr, [4 x i64]}} %request, 1
  %is_lookup = icmp eq ptr %given, null
  %function = select i1 %is_lookup, ptr @dlsym, ptr %given
  %result = call i64 %function([4 x i64] %arguments)
  store i64 %result, ptr %words
  call i64 @write(i32 1, ptr %words, i64 8)
  br label %wait
end:
  call void @_exit(i32 0)
  unreachable
}}
"""


class SharedMemory:
    def __init__(self):
        self.descriptor, self._next = os.memfd_create("tensors"), SHARED_AT
        self._lock = Lock()
        os.ftruncate(self.descriptor, SHARED_BYTES)
        place = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 7)(("mmap", ctypes.CDLL(None)))
        access = mmap.PROT_READ | mmap.PROT_WRITE
        found = place(SHARED_AT, SHARED_BYTES, access, mmap.MAP_SHARED, self.descriptor, 0)
        assert found == SHARED_AT

    def allocate(self, nbytes):
        with self._lock:
            address = self._next
            self._next += nbytes + host.ALIGNMENT & -host.ALIGNMENT
        return None, address

    def holding(self, text):
        _, address = self.allocate(len(encoded := os.fsencode(text)) + 1)
        ctypes.memmove(address, encoded, len(encoded))
        return address


class ArmProcess:
    def __init__(self, memory, compiled):
        self._memory, self._turn = memory, Lock()
        self._folder, self._numbers = tempfile.TemporaryDirectory(), count()
        source = _SERVER.replace("DESCRIPTOR", str(memory.descriptor))
        server = self._link(
            compiled(source), "-e", "entry", "-dynamic-linker", "/lib/ld-linux-aarch64.so.1"
        )
        self._process = subprocess.Popen(
            ["qemu-aarch64", "-L", SYSTEM, server],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[memory.descriptor],
            bufsize=0,
        )

    def _link(self, code, *options):
        path = Path(self._folder.name, str(next(self._numbers)))
        path.with_suffix(".o").write_bytes(code)
        libraries = [SYSTEM / "lib" / name for name in ("libm.so.6", "libc.so.6")]
        search = "-rpath-link", SYSTEM / "lib"
        command = [LINKER, *options, *search, "-o", path, path.with_suffix(".o"), *libraries]
        subprocess.run(command, check=True)
        return path

    def call(self, function, *arguments):
        address = self.find(function) if isinstance(function, str) else function
        padding = [0] * (_ARGUMENTS - len(arguments))
        with self._turn:  # All threads share the pipe, and each must get its own answer.
            self._process.stdin.write(struct.pack("5q", address, *arguments, *padding))
            answer = self._process.stdout.read(8)
        assert answer, f"the Arm process ended with status {self._process.wait()}"
        return struct.unpack("q", answer)[0]

    def find(self, name, library=0):
        address = self.call(0, library, self._memory.holding(name))
        assert address, f"{name} is missing"
        return address

    def load(self, code):
        """The address of the function in `code`."""
        path = self._link(code, "-shared", "--no-undefined")
        return self.find("entry", self.call("dlopen", self._memory.holding(path), _RTLD_NOW))

    def close(self):
        self._process.communicate()
        self._folder.cleanup()


def pytest_report_header():
    return f"emulated: {devices.backend('cpu').target.name}"


def pytest_configure(config):
    llvm.get_process_triple = lambda: TRIPLE
    llvm.get_host_cpu_name = lambda: "cortex-a72"
    llvm.get_host_cpu_features = lambda: dict.fromkeys(FEATURES, True)
    memory = SharedMemory()
    host.allocate, host.can_share = memory.allocate, lambda array: False
    # Only now, since the back end takes `allocate` and makes its pool when it is imported.
    from rushlight.backends.cpu import backend, jit, threads
    from rushlight.codegen import machine, objects

    arm = ArmProcess(memory, lambda ir: objects.object_codes([ir], machine.host())[0])
    config.add_cleanup(arm.close)

    class Function:
        def __init__(self, code):
            self.address = arm.load(code)

        def callable(self, arguments):
            return lambda *given: arm.call(self.address, *given)

    class SharedWords:
        def __mul__(self, length):
            def from_buffer_copy(words):
                address = ctypes.memmove(memory.allocate(8 * length)[1], bytes(words), 8 * length)
                return (ctypes.c_int64 * length).from_address(address)

            return SimpleNamespace(from_buffer_copy=from_buffer_copy)

    def start_worker(pool, number):
        line = threads._FIRST_THREAD + number * threads._LINE
        (_, semaphore), (_, thread) = memory.allocate(32), memory.allocate(8)
        arm.call("sem_init", semaphore, 0, 0)
        pool.state[line + threads._NUMBER], pool.state[line + threads._LOCK] = number, semaphore
        pool.state[threads._ACQUIRE] = arm.find("sem_wait")
        pool.state[threads._RELEASE] = arm.find("sem_post")
        worker = jit.function(threads._emit_worker, (threads.POINTER,))
        failure = arm.call("pthread_create", thread, 0, worker.address, pool.address + 8 * line)
        assert ctypes.c_int(failure).value == 0

    jit.Function, threads.Pool._start = Function, start_worker
    backend.ctypes = SimpleNamespace(c_int64=SharedWords(), addressof=ctypes.addressof)
