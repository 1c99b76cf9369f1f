"""Object code for a module of IR, from the disk cache or from LLVM."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from rushlight.codegen.emitters import emitted, new_target_machine
from rushlight.codegen.machine import Machine

# The folder has 256 parts, each of at most this many entries of a few kilobytes.
ENTRIES_PER_PART = 128
# Part of every key. Change it with anything below that changes the code for the same IR.
_PIPELINE = "1"
_DIGEST_BYTES = 32


@dataclass
class Counters:
    """Where this process got its machine code."""

    compiled: int = 0
    read_from_disk: int = 0


counters = Counters()


def cache_directory() -> Path:
    if chosen := os.environ.get("RUSHLIGHT_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("rushlight", appauthor=False)


def object_codes(irs: Iterable[str], machine: Machine, threads: int = 1) -> list[bytes]:
    """The code for each module. What the cache lacks is compiled on `threads` threads."""
    codes: list[bytes] = []
    missing: list[tuple[int, str]] = []

    def modules() -> Iterator[Any]:
        for at, ir in enumerate(irs):
            codes.append(_read(key := _key(ir, machine)))
            if not codes[at]:
                missing.append((at, key))
                yield _optimized(ir, machine)

    for number, code in emitted(modules(), machine, threads):
        at, key = missing[number]
        codes[at] = _kept(key, code)
        counters.compiled += 1
    return codes


def cached_code(ir: str, machine: Machine, build: Callable[[str, Machine], bytes]) -> bytes:
    """Like `object_codes`, for one module and another compiler."""
    return _read(key := _key(ir, machine)) or _kept(key, build(ir, machine))


def _key(ir: str, machine: Machine) -> str:
    identity = (ir, machine.cpu, machine.feature_string, llvm.llvm_version_info, _PIPELINE)
    return hashlib.sha256(repr(identity).encode()).hexdigest()


def _path(key: str) -> Path:
    return cache_directory() / "kernels" / key[:2] / key[2:]


def _read(key: str) -> bytes:
    # A cache that cannot be read or written costs time and nothing else.
    with suppress(OSError):
        entry = _path(key).read_bytes()
        if entry[:_DIGEST_BYTES] == _checksum(key, entry[_DIGEST_BYTES:]):
            counters.read_from_disk += 1
            return entry[_DIGEST_BYTES:]
    return b""


def _kept(key: str, code: bytes) -> bytes:
    with suppress(OSError):
        _write(_path(key), _checksum(key, code) + code)
    return code


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _write(path: Path, entry: bytes) -> None:
    """Write by renaming, so that no process sees half an entry. The oldest ones make room."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    others = list(path.parent.iterdir())
    if len(others) >= ENTRIES_PER_PART:
        others.sort(key=lambda other: other.stat().st_mtime)
        for old in others[: len(others) - ENTRIES_PER_PART * 3 // 4]:
            old.unlink(missing_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


target_machine = cache(new_target_machine)


@cache
def _clean_ups() -> Any:
    """Made once, because llvmlite never frees a pass manager."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def _optimized(ir: str, machine: Machine) -> Any:
    """The templates emit the vectors and loops that they want, so a few clean-ups are enough."""
    module = llvm.parse_assembly(ir, llvm.create_context())
    module.data_layout = str(target_machine(machine).target_data)
    _clean_ups().run(
        module,
        llvm.create_pass_builder(target_machine(machine), llvm.create_pipeline_tuning_options(0)),
    )
    return module
