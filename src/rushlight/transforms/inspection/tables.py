"""Reports as plain text and as HTML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from html import escape

Rows = Sequence[Sequence[str]]

# A kernel may hold dozens of kinds of operation, and a table should fit a terminal.
_OPERATIONS_SHOWN = 5


def summary(operations: Sequence[str]) -> str:
    """Such as `multiply x2, add, exp`."""
    counts = list(Counter(operations).items())
    shown = [name if count == 1 else f"{name} x{count}" for name, count in counts]
    if len(shown) > _OPERATIONS_SHOWN:
        shown[_OPERATIONS_SHOWN - 1 :] = [f"{len(shown) - _OPERATIONS_SHOWN + 1} more"]
    return ", ".join(shown) or "copy"


def extents(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "1"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def as_text(header: Sequence[str], rows: Rows, numeric: Collection[str]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        cells = zip(row, widths, header, strict=True)
        return "  ".join(x.rjust(n) if name in numeric else x.ljust(n) for x, n, name in cells)

    return "\n".join(line(row).rstrip() for row in (header, *rows))


def as_html(header: Sequence[str], rows: Rows, numeric: Collection[str]) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        sides = ["right" if name in numeric else "left" for name in header]
        cells = zip(row, sides, strict=True)
        return "".join(f'<{tag} style="text-align:{s}">{escape(x)}</{tag}>' for x, s in cells)

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    return f"<table><tr>{line('th', header)}</tr>{body}</table>"
