"""The undefined symbols of 64-bit Mach-O and COFF objects, by the names that C gives them."""

from struct import iter_unpack, unpack_from


def _text(data, at):
    return data[at : data.index(0, at)].decode()


def _mach_o(data):
    at = 32
    while (command := unpack_from("<6I", data, at))[0] != 2:  # LC_SYMTAB
        at += command[1]
    _, _, first, count, names, _ = command
    for name, kind in iter_unpack("<IB11x", data[first : first + 16 * count]):
        if kind == 1:  # N_EXT, in no section.
            yield _text(data, names + name).removeprefix("_")


def _coff(data):
    at, count = unpack_from("<II", data, 8)
    names = at + 18 * count
    while at < names:
        name, section, kind, extra_records = unpack_from("<8s4xh2xBB", data, at)
        if kind == 2 and not section:  # IMAGE_SYM_CLASS_EXTERNAL
            is_short, offset = unpack_from("<II", name)
            yield name.rstrip(b"\0").decode() if is_short else _text(data, names + offset)
        at += 18 * (1 + extra_records)


def undefined_symbols(data):
    reader = {b"\xcf\xfa": _mach_o, b"\x64\x86": _coff, b"\x64\xaa": _coff}[data[:2]]
    return set(reader(data))


def sections_referred_to(data):
    """The sections of a COFF object that the linker has to find the distance to."""
    count, symbols = unpack_from("<2xH4xI", data)
    found = set()
    for number in range(1, count + 1):
        first, relocations = unpack_from("<24xI4xH", data, 20 + 40 * (number - 1))
        for (symbol,) in iter_unpack("<4xI2x", data[first : first + 10 * relocations]):
            found |= {*unpack_from("<12xh", data, symbols + 18 * symbol)}
    return found - {0}
