"""Which buffers count as constant, and the prepacked copies that are kept of them."""

from __future__ import annotations

from collections.abc import Hashable
from weakref import WeakKeyDictionary

from rushlight.ir.buffer import Buffer

# A buffer counts as constant once this many runs have rearranged it. A training step reads its
# weights once or twice before it replaces them.
_CONSTANT_AFTER = 4
# A buffer that would take the prepacked copies past this total is streamed as it is.
MAX_PACKED_BYTES = 1 << 28
# A buffer drops its copies once they cover it this many times. Many may each be of a small part.
_COVERINGS = 4

# The bytes set aside for each buffer that has been constant. Its copies go when it does.
_reserved: WeakKeyDictionary[Buffer, int] = WeakKeyDictionary()


def count_use(buffer: Buffer) -> None:
    """Note that a run has to rearrange `buffer`. Later ones may get a program that need not."""
    buffer.uses += 1
    if buffer.uses == _CONSTANT_AFTER:
        in_use = sum(n for other, n in _reserved.copy().items() if other.layout.is_constant)
        if in_use + buffer.layout.nbytes <= MAX_PACKED_BYTES:
            _reserved[buffer] = buffer.layout.nbytes
            buffer.layout = buffer.layout._replace(is_constant=True)


def expect_constant(buffer: Buffer) -> None:
    """Let the first run that rearranges `buffer` be enough, which spares its model some plans."""
    if not buffer.is_volatile:
        buffer.uses = max(buffer.uses, _CONSTANT_AFTER - 1)


def keep_copy(source: Buffer, key: Hashable, copy: Buffer) -> None:
    copies = source.copies or {}
    if sum(x.layout.nbytes for x in copies.values()) >= _COVERINGS * source.layout.nbytes:
        copies = {}
    source.copies = copies = {**copies, key: copy}  # Other threads may be reading the old one.
    _reserved[source] = sum(x.layout.nbytes for x in copies.values())
