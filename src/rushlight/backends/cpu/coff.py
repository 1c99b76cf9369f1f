"""Windows objects, rewritten so that a kernel's constants are loaded as part of its code."""

from __future__ import annotations

from struct import Struct, pack_into, unpack_from

_FILE_HEADER_BYTES = 20
# A section's size, where its bytes are, its number of relocations and its flags.
_SECTION = Struct("<16xII8xH2xI")
# A symbol's offset, its section's number, its storage class and how many records follow it.
_SYMBOL = Struct("<8xIh2xBB")
_IS_CODE, _IS_DATA, _ALIGNMENT_FIELD, _STATIC = 0x20, 0x40, 0xF << 20, 3
# The widest vector, and the flag that asks for it.
_ALIGNMENT, _ALIGNED = 64, 7 << 20


def in_one_section(code: bytes) -> bytes:
    """`code` with its constants after its instructions, which are themselves unchanged.

    Relocations name symbols, so moving the symbols is all that it takes.
    """
    result = bytearray(code)
    section_count, first_symbol, symbol_count = unpack_from("<2xH4xII", code)
    headers = {n + 1: _FILE_HEADER_BYTES + n * _SECTION.size for n in range(section_count)}
    sections = {number: _SECTION.unpack_from(code, at) for number, at in headers.items()}
    (text,) = (number for number, (*_, flags) in sections.items() if flags & _IS_CODE)

    merged, starts = bytearray(), {}
    for number in sorted(sections, key=lambda number: number != text):
        size, at, relocations, flags = sections[number]
        if flags & (_IS_CODE | _IS_DATA):
            assert number == text or not relocations, "a kernel's constants hold no addresses"
            merged += bytes(-len(merged) % _ALIGNMENT)
            starts[number] = len(merged)
            merged += code[at : at + size]
    pack_into("<II", result, headers[text] + 16, len(merged), len(code))
    pack_into("<I", result, headers[text] + 36, sections[text][-1] & ~_ALIGNMENT_FIELD | _ALIGNED)

    at = first_symbol
    while at < first_symbol + symbol_count * _SYMBOL.size:
        offset, number, _, extra_records = _SYMBOL.unpack_from(code, at)
        if number != text and number in starts:
            pack_into("<IhHB", result, at + 8, starts[number] + offset, text, 0, _STATIC)
        at += (1 + extra_records) * _SYMBOL.size
    return bytes(result + merged)
