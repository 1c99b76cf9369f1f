"""A GPU's threads, memories and shuffles, in LLVM's NVPTX dialect."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.backends.gpu.builder import Address, GpuBuilder, SharedArray
from rushlight.codegen.builder import ENTRY
from rushlight.codegen.machine import Machine
from rushlight.codegen.values import BOOL, I32, I64, POINTER, U8, U32, U64, Value, ValueType

# The driver compiles PTX for whichever GPU it has, so it is written for the oldest of CUDA 13.
# PTX 8.1 is the first that takes more than 4 KiB of parameters.
MACHINE = Machine("nvptx64-nvidia-cuda", "sm_75", frozenset({"ptx81"}))
# How the names of libdevice, the GPU's maths library, begin.
LIBDEVICE_PREFIX = "__nv_"
LARGEST_BLOCK = 1024
_SHUFFLE = "llvm.nvvm.shfl.sync.idx.i32"


class PtxBuilder(GpuBuilder):
    """The kernel's one parameter is an array of 64-bit words."""

    address_type = I64

    def __init__(self, threads: int) -> None:
        super().__init__(MACHINE, [POINTER])
        self.threads = threads
        self._word_count = 0
        self._tables: dict[tuple[ValueType, tuple[float, ...]], Value] = {}

    def text(self) -> str:
        words = f"ptr byval([{self._word_count} x i64]) align 8 {self.arguments[0].name}"
        return "\n".join([
            f'target triple = "{MACHINE.triple}"',
            *self._globals.values(),
            f"define ptx_kernel void @{ENTRY}({words}) convergent nounwind {{",
            *self._allocations,
            *self._lines,
            "ret void",
            "}",
            "!nvvm.annotations = !{!0}",
            f'!0 = !{{ptr @{ENTRY}, !"maxntidx", i32 {self.threads}}}',
        ])  # fmt: skip

    def call(self, function: str | Value, result: ValueType, *arguments: Value | str) -> Value:
        """As on the CPU, except that the C library's functions are libdevice's."""
        if isinstance(function, str) and not function.startswith("llvm."):
            function = LIBDEVICE_PREFIX + function
        return super().call(function, result, *arguments)

    def table(self, element: ValueType, numbers: Sequence[float]) -> Value:
        # A body is emitted once for each element that a thread has, and they can share these.
        key = element, tuple(numbers)
        if key not in self._tables:
            self._tables[key] = super().table(element, numbers)
        return self._tables[key]

    def starts(self, count: int) -> list[Value]:
        """A table's address, then each offset, then each base's entry. With no table, the address
        is zero, and the bases have been added to the offsets."""
        table = self.word()
        offsets, entries = ([self.word() for _ in range(count)] for _ in range(2))
        starts = [self.variable(offset) for offset in offsets]
        with self.when(table.differs(0)):
            for start, offset, entry in zip(starts, offsets, entries, strict=True):
                start.set(offset + self.load(Address(0, table + entry), I64)[0])
        return [start.get() for start in starts]

    def word(self) -> Value:
        place = self.value(
            POINTER, f"getelementptr i64, {self.arguments[0]}, i64 {self._word_count}"
        )
        self._word_count += 1
        return self.value(I64, f"load i64, {place}, align 8")

    # Threads.

    def thread(self) -> Value:
        return self.call("llvm.nvvm.read.ptx.sreg.tid.x", U32)

    def block(self) -> Value:
        return self.call("llvm.nvvm.read.ptx.sreg.ctaid.x", U32)

    def barrier(self) -> None:
        self.run("llvm.nvvm.barrier0")

    def from_lane(self, x: Value, lane: Value) -> Value:

        def exchanged(part: Value) -> Value:
            return self.call(_SHUFFLE, U32, "i32 -1", part.to(I32), lane, "i32 31")

        unsigned = ValueType("unsigned", x.type.bits)
        bits = x.bits_as(unsigned)
        result = exchanged(bits)
        if x.type.bits == 64:
            result = result.to(U64) | exchanged(bits >> 32).to(U64) << 32
        return result.to(unsigned).bits_as(x.type)

    def ballot(self, x: Value) -> Value:
        return self.call("llvm.nvvm.vote.ballot.sync", U32, "i32 -1", x)

    def trailing_zeros(self, bits: Value) -> Value:
        return self.call("llvm.cttz.i32", U32, bits, "i1 true")

    # Memory.

    def load(self, address: Address, element: ValueType, count: int = 1) -> list[Value]:
        type, place = self._global(address, element, count)
        whole = self.value(type, f"load {type}, {place}")
        lanes = [whole.lane(lane) for lane in range(count)]
        return [x.differs(0) for x in lanes] if element == BOOL else lanes

    def store(self, address: Address, values: Sequence[Value]) -> None:
        type, place = self._global(address, values[0].type, len(values))
        lanes = [x.to(type.times(1)) for x in values]
        self.emit(f"store {self.gather_lanes(lanes) if len(lanes) > 1 else lanes[0]}, {place}")

    def add_atomically(self, address: Address, integer: Value) -> None:
        pointer = self.value(POINTER, f"inttoptr {address.byte} to ptr addrspace(1)")
        self.emit(f"atomicrmw add ptr addrspace(1) {pointer.name}, {integer} monotonic")

    def _global(self, address: Address, element: ValueType, count: int) -> tuple[ValueType, str]:
        type = (U8 if element == BOOL else element).times(count)
        pointer = self.value(POINTER, f"inttoptr {address.byte} to ptr addrspace(1)")
        return type, f"ptr addrspace(1) {pointer.name}, align {count * type.bits // 8}"

    def shared(self, count: int, bits: int = 64) -> SharedArray:
        name = self._fresh("@shared")
        self._globals[name] = f"{name} = internal addrspace(3) global [{count} x i{bits}] undef"
        return _PtxSharedArray(self, name, bits)


class _PtxSharedArray(SharedArray):
    def __init__(self, k: PtxBuilder, name: str, bits: int) -> None:
        self._k, self._name, self._bits = k, name, bits

    def _slot(self, index: Value) -> str:
        moved = f"getelementptr i{self._bits}, ptr addrspace(3) {self._name}, {index}"
        return f"ptr addrspace(3) {self._k.value(POINTER, moved).name}, align {self._bits // 8}"

    def get(self, index: Value, type: ValueType) -> Value:
        return self._k.value(type, f"load {type}, {self._slot(index)}")

    def set(self, index: Value, value: Value) -> None:
        self._k.emit(f"store {value}, {self._slot(index)}")
