"""Which line of the user's program made each node."""

from __future__ import annotations

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from rushlight.ir.errors import user_line
from rushlight.ir.node import Node, ancestors, now

source_lines: WeakKeyDictionary[Node, str] = WeakKeyDictionary()


class LineRecorder:
    """A watcher that fills in `source_lines`."""

    def __init__(self) -> None:
        self._start = now()

    def __call__(self, node: Node) -> None:
        line, start = user_line(), self._start
        for made in ancestors((node,), lambda x: x.serial > start and x not in source_lines):
            source_lines[made] = line


def spread(lines: Mapping[Node, str], start: int) -> dict[Node, str]:
    """Give each node newer than `start` the line of the first of `lines` that needed it."""
    found: dict[Node, str] = {}
    for node, line in lines.items():
        made = ancestors((node,), lambda x: x.serial > start and x not in found)
        found.update(dict.fromkeys(made, line))
    return found
