"""A small layered graph as SVG. Values flow from the top down."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise
from statistics import fmean

_FONT, _CHARACTER, _LINE = 12, 7.3, 15  # Sizes in pixels, of a monospaced font.
_PADDING, _GAP, _ROW_GAP = 8, 14, 34
# Each sweep moves boxes towards their neighbours. Little changes after a few.
_SWEEPS = 5


@dataclass(eq=False)
class Box:
    """Some lines of text, with an arrow from each of `sources`. With no text it is a bend."""

    lines: Sequence[str]
    colour: str = ""
    tip: str = ""
    sources: list[Box] = field(default_factory=list)
    row: int = 0
    x: float = 0  # Of its centre.

    @property
    def width(self) -> float:
        return _CHARACTER * max(map(len, self.lines)) + 2 * _PADDING if self.lines else 0

    @property
    def height(self) -> float:
        return _LINE * len(self.lines) + _PADDING if self.lines else 0


def draw(boxes: Sequence[Box]) -> str:
    """An SVG picture of `boxes`, each of which comes after its sources."""
    _choose_rows(boxes)
    routes = _routes(boxes)
    rows: list[list[Box]] = [[] for _ in range(max((box.row for box in boxes), default=0) + 1)]
    for box in dict.fromkeys([*boxes, *(bend for route in routes for bend in route)]):
        rows[box.row].append(box)
    _choose_columns(rows, routes)

    heights = [max((box.height for box in row), default=0) for row in rows]
    tops = [float(_GAP)]
    for height in heights:
        tops.append(tops[-1] + height + _ROW_GAP)
    width = max((box.x + box.width / 2 for row in rows for box in row), default=0) + _GAP
    size = f'width="{width:.0f}" height="{tops[-1] - _ROW_GAP + _GAP:.0f}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" '
            f'font-size="{_FONT}" text-anchor="middle">',
            f'<rect {size} fill="white"/>',
            *(_arrow(route, tops, heights) for route in routes),
            *(_box(box, tops[box.row]) for box in boxes),
            "</svg>",
        ]
    )


def _choose_rows(boxes: Sequence[Box]) -> None:
    """Each box goes under its sources, and one that has none just over its first reader."""
    first_reader: dict[Box, int] = {}
    for box in boxes:
        box.row = max((source.row + 1 for source in box.sources), default=0)
        for source in box.sources:
            first_reader[source] = min(first_reader.get(source, box.row), box.row)
    for box, row in first_reader.items():
        if not box.sources:
            box.row = row - 1


def _routes(boxes: Sequence[Box]) -> list[list[Box]]:
    """Each arrow as the boxes it visits, with a bend in each row so that it crosses no text."""
    bends: dict[tuple[Box, int], Box] = {}
    routes = []
    for box in boxes:
        for source in box.sources:
            rows = range(source.row + 1, box.row)
            passed = [bends.setdefault((source, row), Box((), row=row)) for row in rows]
            routes.append([source, *passed, box])
    return routes


def _choose_columns(rows: list[list[Box]], routes: list[list[Box]]) -> None:
    above: dict[Box, list[Box]] = {}
    below: dict[Box, list[Box]] = {}
    for route in routes:
        for upper, lower in pairwise(route):
            above.setdefault(lower, []).append(upper)
            below.setdefault(upper, []).append(lower)
    for sweep in range(_SWEEPS):
        neighbours, order = (below, rows[::-1]) if sweep % 2 else (above, rows)
        for row in filter(None, order):
            wanted = {box: fmean(x.x for x in neighbours.get(box, [box])) for box in row}
            row.sort(key=wanted.__getitem__)
            row[0].x = wanted[row[0]]
            for left, box in pairwise(row):
                box.x = max(wanted[box], left.x + (left.width + box.width) / 2 + _GAP)
            shift = fmean(box.x - wanted[box] for box in row)
            for box in row:
                box.x -= shift
    edge = min((box.x - box.width / 2 for row in rows for box in row), default=0)
    for row in rows:
        for box in row:
            box.x += _GAP - edge


def _arrow(route: list[Box], tops: list[float], heights: list[float]) -> str:
    path = [f"M{route[0].x:.0f} {tops[route[0].row] + route[0].height:.0f}"]
    for upper, lower in pairwise(route):
        # Arrows into one box arrive spread along its top.
        x = lower.x + max(-lower.width / 3, min(lower.width / 3, (upper.x - lower.x) / 3))
        start, end = tops[upper.row] + heights[upper.row], tops[lower.row] - 5 * bool(lower.lines)
        middle = (start + end) / 2
        path.append(
            f"V{start:.0f}C{upper.x:.0f} {middle:.0f} {x:.0f} {middle:.0f} {x:.0f} {end:.0f}"
        )
    head = f'<path d="M{x - 3.5:.1f} {end - 1:.0f}h7l-3.5 6z" fill="#667"/>'
    return f'<path d="{"".join(path)}" fill="none" stroke="#667"/>{head}'


def _box(box: Box, top: float) -> str:
    frame = (
        f'<rect x="{box.x - box.width / 2:.0f}" y="{top:.0f}" width="{box.width:.0f}" '
        f'height="{box.height:.0f}" rx="5" fill="{box.colour}" stroke="#667"/>'
    )
    texts = [
        f'<text x="{box.x:.0f}" y="{top + _LINE * number:.0f}">{escape(line)}</text>'
        for number, line in enumerate(box.lines, 1)
    ]
    return f"<g><title>{escape(box.tip)}</title>{frame}{''.join(texts)}</g>"
