"""Weights that do not change are packed for the register tile once, not in every run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

from rushlight.backends.host import HostBuffer
from rushlight.backends.protocol import Commit, Executable
from rushlight.compiler import Job
from rushlight.compiler.passes.prepack import Packing
from rushlight.ir.dtypes import DType, Number
from rushlight.ir.node import Buffer

# A buffer counts as unchanging once this many runs have rearranged it. A training step reads its
# weights once or twice before it replaces them.
_STEADY_AFTER = 4
# A buffer that would take the packed copies past this total is streamed as it is.
MAX_PACKED_BYTES = 1 << 28
# Which arguments are steady rarely changes, so a job keeps few plans.
_VARIANTS = 4
# A buffer drops its copies once they cover it this many times. Many may each be of a small part.
_COVERINGS = 4
# So many plans that pack are kept, since accumulating gradients packs each weight at every step.
_PACKERS = 128

# The bytes set aside for each steady buffer. Its copies go when it does.
_reserved: WeakKeyDictionary[HostBuffer, int] = WeakKeyDictionary()


class WithPackedWeights(Executable):
    """Runs a job with a plan that suits whichever of its arguments have proved steady.

    All such plans form every sum in the same order, so they give the same bits.
    """

    def __init__(self, job: Job, usual: Executable, prepare: Callable[[Job], Executable]) -> None:
        assert usual.plan is not None
        self.plan, self._packable = usual.plan, usual.plan.packable
        self._job, self._usual, self._prepare = job, usual, prepare
        self._variants: dict[tuple[int, ...], Executable] = {}

    def run(self, arguments: Sequence[Buffer | Number], commit: Commit) -> None:
        given: Sequence[Any] = arguments
        steady = tuple(
            [at for at in self._packable if given[at].packed is not None or _settle(given[at])]
        )
        if not steady:
            self._usual.run(arguments, commit)
            return
        variant = self._variants.get(steady)
        if variant is None:
            if len(self._variants) >= _VARIANTS:
                del self._variants[next(iter(self._variants))]
            variant = self._prepare(replace(self._job, steady=frozenset(steady)))
            self._variants[steady] = variant
        assert variant.plan is not None
        copies = [
            given[packing.argument].packed.get(packing[1:])
            or self._pack(given[packing.argument], packing)
            for packing in variant.plan.packings
        ]
        variant.run([*arguments, *copies], commit)

    def _pack(self, source: HostBuffer, packing: Packing) -> HostBuffer:
        dtype = source.layout[1]
        made: list[Buffer] = []
        address = source.address + packing.offset * dtype.itemsize
        view = HostBuffer((packing.shape, dtype, packing.strides), source.owner, address)
        _packer(self._prepare, packing._replace(argument=0), dtype).run([view], made.extend)
        (copy,) = set(made)
        assert isinstance(copy, HostBuffer) and source.packed is not None
        covered = sum(prod(shape) for shape, *_ in source.packed)
        if covered >= _COVERINGS * prod(source.layout[0]):
            source.packed.clear()
        source.packed[packing[1:]] = copy
        _reserved[source] = sum(map(_nbytes, source.packed.values()))
        return copy


@lru_cache(_PACKERS)
def _packer(prepare: Callable[[Job], Executable], packing: Packing, dtype: DType) -> Executable:
    return prepare(Job(packing.graph(dtype, "cpu"), (packing.strides,), fresh_outputs=True))


def _settle(buffer: HostBuffer) -> bool:
    """Count one more use of `buffer`, and say whether it has now earned packed copies."""
    buffer.reuses += 1
    if (
        buffer.reuses != _STEADY_AFTER
        or sum(_reserved.values()) + _nbytes(buffer) > MAX_PACKED_BYTES
    ):
        return False
    buffer.packed, _reserved[buffer] = {}, _nbytes(buffer)
    return True


def _nbytes(buffer: HostBuffer) -> int:
    return prod(buffer.layout[0]) * buffer.layout[1].itemsize
