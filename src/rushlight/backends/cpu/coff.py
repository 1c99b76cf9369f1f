"""Windows objects, rewritten so that a kernel's constants are loaded as part of its code."""

from __future__ import annotations

from struct import Struct, pack_into, unpack_from
from typing import NamedTuple

# The processor, the number of sections, and the place and number of the symbols.
_FILE_HEADER = Struct("<HH4xII4x")
_SECTION = Struct("<16sIIIIHHI")
# A symbol's offset, its section's number, its storage class and how many records follow it.
_SYMBOL = Struct("<8xIh2xBB")
# A place in the code, the symbol that it refers to, and how.
_RELOCATION = Struct("<IIH")
_IS_CODE, _IS_DATA, _STATIC = 0x20, 0x40, 3
# Four bits of a section's flags hold one more than the logarithm of its alignment.
_ALIGNMENT_SHIFT = 20
# A processor and its kind of relocation: 32 bits of distance from the end of those bits.
_X86_DISTANCE = 0x8664, 4


class _Section(NamedTuple):
    name_and_address: bytes
    size: int
    start: int
    first_relocation: int
    first_line: int
    relocation_count: int
    line_count: int
    flags: int

    @property
    def alignment_code(self) -> int:
        return self.flags >> _ALIGNMENT_SHIFT & 0xF


def in_one_section(code: bytes) -> bytes:
    """`code` with its constants after its instructions, in the same section."""
    result = bytearray(code)
    processor, section_count, first_symbol, symbol_count = _FILE_HEADER.unpack_from(code)
    headers = {n + 1: _FILE_HEADER.size + n * _SECTION.size for n in range(section_count)}
    sections = {n: _Section(*_SECTION.unpack_from(code, at)) for n, at in headers.items()}
    (home,) = (n for n, section in sections.items() if section.flags & _IS_CODE)
    parts = [home, *(n for n, section in sections.items() if section.flags & _IS_DATA)]

    merged, starts = bytearray(), {}
    for number in parts:
        part = sections[number]
        assert number == home or not part.relocation_count, "constants hold no addresses"
        merged += bytes(-len(merged) % (1 << part.alignment_code - 1))
        starts[number] = len(merged)
        merged += code[part.start : part.start + part.size]

    symbol, moved = 0, {}
    while symbol < symbol_count:
        at = first_symbol + symbol * _SYMBOL.size
        offset, number, _, extra_records = _SYMBOL.unpack_from(code, at)
        if number != home and number in starts:
            moved[symbol] = starts[number] + offset
            pack_into("<IhHB", result, at + 8, moved[symbol], home, 0, _STATIC)
        symbol += 1 + extra_records

    text, left_to_link = sections[home], []
    for n in range(text.relocation_count):
        place, symbol, kind = _RELOCATION.unpack_from(
            code, text.first_relocation + n * _RELOCATION.size
        )
        if symbol in moved and (processor, kind) == _X86_DISTANCE:
            # The linker would take a negative addend, as a comparison has, for 4 GiB, and abort.
            (addend,) = unpack_from("<i", merged, place)
            pack_into("<i", merged, place, moved[symbol] + addend - (place + 4))
        else:
            left_to_link.append(_RELOCATION.pack(place, symbol, kind))

    more_aligned = max(sections[n].alignment_code for n in parts) - text.alignment_code
    text = text._replace(
        size=len(merged),
        start=len(code),
        first_relocation=len(code) + len(merged),
        relocation_count=len(left_to_link),
        flags=text.flags + (more_aligned << _ALIGNMENT_SHIFT),
    )
    _SECTION.pack_into(result, headers[home], *text)
    return b"".join([result, merged, *left_to_link])
