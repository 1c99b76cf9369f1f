"""A GPU's threads and memories, in WGSL. Every buffer is an array of 32-bit words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from rushlight.backends.gpu.builder import WARP, Address, GpuBuilder, SharedArray
from rushlight.backends.webgpu.wgsl.arithmetic import Arithmetic, Features
from rushlight.codegen.builder import ENTRY
from rushlight.codegen.values import BOOL, I64, U8, U32, U64, Value, ValueType

# The parameters begin with the number of blocks and with zeros, in so many 64-bit words.
HEADER_WORDS = 2
# This takes two turns, unless the thread has used up all that its driver allows.
_CANARY = """var turns = 0u;
loop { turns = 3u * turns + 1u; if turns > words[0].y + 1u { break; } }
if turns != 4u { was_cut_short = 1u; }"""


@dataclass
class Binding:
    """How a kernel uses a buffer, which decides the type of its array."""

    is_written: bool = False
    is_atomic: bool = False
    is_all_vectors: bool = True

    def declarations(self, n: int) -> Iterator[str]:
        element = "atomic<u32>" if self.is_atomic else "vec4u" if self.is_all_vectors else "u32"
        access = "read_write" if self.is_written else "read"
        yield f"@group(0) @binding({n}) var<storage, {access}> buffer{n}: array<{element}>;"
        if self.is_all_vectors:
            load, store = f"buffer{n}[at / 4u]", f"buffer{n}[at / 4u] = x;"
        else:
            load, store = f"buffer{n}[at]", f"buffer{n}[at] = x;"
            if self.is_atomic:
                load, store = f"atomicLoad(&{load})", f"atomicStore(&{load}, x);"
            yield f"fn load{n}(at: u32) -> u32 {{ return {load}; }}"
            yield f"fn store{n}(at: u32, x: u32) {{ {store if self.is_written else ''} }}"
            load = f"vec4u({', '.join(f'load{n}(at + {i}u)' for i in range(4))})"
            store = " ".join(f"store{n}(at + {i}u, x[{i}]);" for i in range(4))
        yield f"fn load_vector{n}(at: u32) -> vec4u {{ return {load}; }}"
        yield f"fn store_vector{n}(at: u32, x: vec4u) {{ {store if self.is_written else ''} }}"


class WgslBuilder(Arithmetic, GpuBuilder):
    """`bindings` has the number of each place's buffer, or `None` where there is no memory."""

    address_type = U32

    def __init__(self, features: Features, bindings: Sequence[int | None], threads: int) -> None:
        super().__init__(features)
        self.threads, self._numbers, self._word_count = threads, bindings, HEADER_WORDS
        self.bindings = [Binding() for _ in set(bindings) - {None}]
        self.written: set[int] = set()
        self._exchange: SharedArray | None = None

    def text(self) -> str:
        is_watched = self.features.cuts_loops and self.has_loops
        vectors = (self._word_count + 1) // 2
        return "\n".join([
            *(line for n, x in enumerate(self.bindings) for line in x.declarations(n)),
            f"@group(1) @binding(0) var<uniform> words: array<vec4u, {vectors}>;",
            *["@group(1) @binding(1) var<storage, read_write> was_cut_short: u32;"] * is_watched,
            *self._globals.values(),
            f"@compute @workgroup_size({self.threads})",
            f"fn {ENTRY}(@builtin(local_invocation_index) thread: u32,",
            "@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {",
            "let block = id.y * grid.x + id.x;",
            "if block >= words[0].x { return; }",
            *self._allocations,
            *self._lines,
            *[_CANARY] * is_watched,
            "}",
        ])  # fmt: skip

    def starts(self, count: int) -> list[Value]:
        return [self.word() for _ in range(count)]

    def word(self) -> Value:
        vector, is_second = divmod(self._word_count, 2)
        self._word_count += 1
        low, high = (self.value(U32, f"words[{vector}].{x}") for x in ("zw" if is_second else "xy"))
        return self.joined(low, high, I64)

    # Threads.

    def thread(self) -> Value:
        return Value(self, U32, "thread")

    def block(self) -> Value:
        return Value(self, U32, "block")

    def barrier(self) -> None:
        self.emit("workgroupBarrier();")

    def from_lane(self, x: Value, lane: Value) -> Value:
        """Through shared memory: subgroups are optional, and vary in their size and members."""
        self._exchange = self._exchange or self.shared(self.threads)
        self._exchange.set(self.thread(), x)
        self.barrier()
        found = self._exchange.get(self.thread() & -WARP | lane & WARP - 1, x.type)
        self.barrier()
        return found

    # Memory.

    def words_of(self, values: Sequence[Value]) -> list[Value]:
        """The 32-bit words that hold `values` in memory."""
        bits = max(values[0].type.bits, 8)
        if bits == 64:
            return [word for x in values for word in self.halves(x.bits_as(U64))]
        if bits == 32:
            return [x.bits_as(U32) for x in values]
        parts, count = [x.to(ValueType("unsigned", bits)).to(U32) for x in values], 32 // bits
        groups = (parts[first:][:count] for first in range(0, len(parts), count))
        return [reduce(or_, (x << n * bits for n, x in enumerate(group))) for group in groups]

    def held_in(self, words: Sequence[Value], element: ValueType, count: int) -> list[Value]:
        """The reverse of `words_of`."""
        if element == BOOL:
            return [x.differs(0) for x in self.held_in(words, U8, count)]
        if (bits := element.bits) == 64:
            return [self.joined(words[2 * n], words[2 * n + 1], element) for n in range(count)]
        if bits == 32:
            return [word.bits_as(element) for word in words]
        return [(words[n * bits // 32] >> n * bits % 32).to(element) for n in range(count)]

    def _use(self, address: Address, nbytes: int, *, writes: bool) -> tuple[int, Value]:
        """The number of the buffer, and of the first word in it."""
        number = self._numbers[address.place]
        assert number is not None
        binding = self.bindings[number]
        self.written.update([address.place] * writes)
        binding.is_written |= writes
        binding.is_atomic |= writes and nbytes < 4
        binding.is_all_vectors &= nbytes == 16
        return number, address.byte >> 2

    def load(self, address: Address, element: ValueType, count: int = 1) -> list[Value]:
        nbytes = max(element.bits // 8, 1) * count
        n, first = self._use(address, nbytes, writes=False)
        if nbytes == 16:
            vector = self.value(U32, f"load_vector{n}({first.name})")
            words = [self.value(U32, f"{vector.name}[{i}]") for i in range(4)]
        else:
            words = [
                self.value(U32, f"load{n}({(first + i).name})") for i in range(-(-nbytes // 4))
            ]
        if nbytes < 4:
            words = [words[0] >> (address.byte & 3) * 8]
        return self.held_in(words, element, count)

    def store(self, address: Address, values: Sequence[Value]) -> None:
        nbytes, words = max(values[0].type.bits // 8, 1) * len(values), self.words_of(values)
        n, first = self._use(address, nbytes, writes=True)
        if nbytes == 16:
            self.emit(f"store_vector{n}({first.name}, vec4u({', '.join(x.name for x in words)}));")
        elif nbytes >= 4:
            for i, word in enumerate(words):
                self.emit(f"store{n}({(first + i).name}, {word.name});")
        else:  # Other threads are writing the rest of this word.
            shift = (address.byte & 3) * 8
            rest = ~(self.constant(U32, (1 << 8 * nbytes) - 1) << shift)
            self.emit(f"atomicAnd(&buffer{n}[{first.name}], {rest.name});")
            self.emit(f"atomicOr(&buffer{n}[{first.name}], {(words[0] << shift).name});")

    def add_atomically(self, address: Address, integer: Value) -> None:
        """A word at a time. Whoever makes the low word overflow adds the carry to the high one."""
        (n, first), (low, *high) = self._use(address, 1, writes=True), self.words_of([integer])
        before = self.value(U32, f"atomicAdd(&buffer{n}[{first.name}], {low.name})")
        if high:
            carried = high[0] + (before + low < low).to(U32)
            self.emit(f"atomicAdd(&buffer{n}[{(first + 1).name}], {carried.name});")

    def shared(self, count: int, bits: int = 64) -> SharedArray:
        name = self._fresh("shared")
        self._globals[name] = f"var<workgroup> {name}: array<u32, {count * bits // 32}>;"
        return _WgslSharedArray(self, name, bits // 32)


class _WgslSharedArray(SharedArray):
    def __init__(self, k: WgslBuilder, name: str, words: int) -> None:
        self._k, self._name, self._words = k, name, words

    def _slots(self, index: Value, type: ValueType) -> list[str]:
        first = index.to(U32) * self._words
        return [f"{self._name}[{(first + n).name}]" for n in range(1 + (type.bits == 64))]

    def get(self, index: Value, type: ValueType) -> Value:
        words = [self._k.value(U32, slot) for slot in self._slots(index, type)]
        return self._k.held_in(words, type, 1)[0]

    def set(self, index: Value, value: Value) -> None:
        words = self._k.words_of([value])
        for slot, word in zip(self._slots(index, value.type), words, strict=True):
            self._k.emit(f"{slot} = {word.name};")
