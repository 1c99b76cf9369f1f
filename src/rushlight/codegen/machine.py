"""The processor that code is generated for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from rushlight.compiler.target import (
    BFLOAT16,
    INT8,
    INT8_UINT8,
    INT16,
    UINT8_INT8,
    MicroKernel,
    Target,
)
from rushlight.ir.dtypes import int32, int64
from rushlight.ir.errors import DeviceError
from rushlight.ir.ops.composites.attention import FlashAttention
from rushlight.ir.ops.composites.quantized import QuantizedLinear
from rushlight.ir.ops.host.sorting import Argsort

# What `RUSHLIGHT_TARGET` can narrow an x86-64 host to: LLVM's name for it, and its features.
_AVX2 = ("avx", "avx2", "fma", "f16c", "sse4.1")
NARROWER = {
    "avx-vnni": ("x86-64-v3", (*_AVX2, "avxvnni")),
    "avx2": ("x86-64-v3", _AVX2),
    "sse2": ("x86-64", ("sse2",)),
}
# Assumed where the system does not say: the smallest that current cores have.
_USUAL_L2_BYTES = 1 << 19


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: frozenset[str]
    # The features that the processor's name implies but that it lacks, as in a virtual machine.
    missing: frozenset[str] = frozenset()
    l2_bytes: int = _USUAL_L2_BYTES

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def has_masks(self) -> bool:
        """Whether a masked load or store of any element size costs no more than a plain one."""
        return {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= self.features

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or "fma" in self.features

    @property
    def converts_float16(self) -> bool:
        return not self.is_x86 or "f16c" in self.features

    @property
    def has_vnni(self) -> bool:
        return ("avx512vnni" if self.has_masks else "avxvnni") in self.features

    @property
    def micro_kernels(self) -> tuple[MicroKernel, ...]:
        mixed = self.has_vnni or "i8mm" in self.features
        present = {
            BFLOAT16: ("avx512bf16" if self.has_masks else "bf16") in self.features,
            UINT8_INT8: mixed,
            INT8_UINT8: mixed,
            INT8: "dotprod" in self.features,
            INT16: self.is_x86,
            MicroKernel.plain(int32): True,
            MicroKernel.plain(int64): True,
        }
        return tuple(micro for micro, is_present in present.items() if is_present)

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_masks else 32 if "avx2" in self.features else 16

    @property
    def lanes(self) -> int:
        return self.vector_bytes // 4

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has_masks else 32

    @property
    def feature_string(self) -> str:
        flags = [f"+{name}" for name in self.features] + [f"-{name}" for name in self.missing]
        return ",".join(sorted(flags))

    @property
    def target(self) -> Target:
        vectors = {64: "AVX-512", 32: "AVX2", 16: "SSE2" if self.is_x86 else "NEON"}
        name, panels = (
            f"{self.cpu} ({vectors[self.vector_bytes]})",
            range(self.registers // 8, 1, -1),
        )
        return Target(
            name,
            self.lanes,
            has_complex=True,
            has_depthwise=True,
            native=(FlashAttention, QuantizedLinear, Argsort),
            panel_vectors=tuple(panels),
            micro_kernels=self.micro_kernels,
        )


@cache
def host() -> Machine:
    """This processor, or the narrower one that `RUSHLIGHT_TARGET` names."""
    flags = llvm.get_host_cpu_features()
    present = frozenset(name for name, is_present in flags.items() if is_present)
    triple, narrower = llvm.get_process_triple(), os.environ.get("RUSHLIGHT_TARGET")
    if not narrower:
        return Machine(
            triple, llvm.get_host_cpu_name(), present, frozenset(flags) - present, _l2_bytes()
        )
    possible = [name for name, (_, needs) in NARROWER.items() if present.issuperset(needs)]
    if narrower not in possible:
        raise DeviceError(f"RUSHLIGHT_TARGET is {narrower!r}", hint=f"This CPU can run {possible}.")
    cpu, features = NARROWER[narrower]
    return Machine(triple, cpu, frozenset(features), l2_bytes=_l2_bytes())


def _l2_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return _USUAL_L2_BYTES
