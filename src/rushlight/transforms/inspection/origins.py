"""Which line and which layer of the user's program made each node."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, MutableMapping
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from rushlight.ir.errors import user_line
from rushlight.ir.modes import GradientWatcher
from rushlight.ir.node import Node, ancestors, now

# `nn` lies above this package, so a call of one of its modules is known by its code's names.
_MODULE_CALL = "Module.__call__", "rushlight.nn.module"


class Origin(NamedTuple):
    """A gradient has the `line`, as `file:number`, and the `layer` of the forward operation."""

    line: str = ""
    layer: str = ""
    is_gradient: bool = False

    def __str__(self) -> str:
        words = "gradient of" * self.is_gradient, os.path.basename(self.line), self.layer
        return " ".join(filter(None, words))


UNKNOWN = Origin()
# Those of the nodes that were recorded in a profile.
profiled: WeakKeyDictionary[Node, Origin] = WeakKeyDictionary()


class OriginRecorder(GradientWatcher):
    """A watcher that fills in `origins`, and shows each node to the watcher `also`."""

    def __init__(
        self, origins: MutableMapping[Node, Origin], also: Callable[[Node], None] | None
    ) -> None:
        self._origins, self.also, self._start = origins, also, now()
        # For each outermost module that has been called: itself, and the paths of those in it.
        self._models: dict[int, tuple[Any, dict[int, str]]] = {}

    def __call__(self, node: Node) -> None:
        self._credit(node, Origin(user_line(), self._layer()))
        if self.also is not None:
            self.also(node)

    def see_gradient(self, node: Node, share: Node) -> None:
        if origin := self._origins.get(node):
            self._credit(share, origin._replace(is_gradient=True))

    def _credit(self, node: Node, origin: Origin) -> None:
        origins, start = self._origins, self._start
        for made in ancestors((node,), lambda x: x.serial > start and x not in origins):
            origins[made] = origin

    def _layer(self) -> str:
        """The innermost module that is running, as in `blocks.0.up (Linear)`."""
        running = []
        frame: FrameType | None = sys._getframe()
        while frame := frame and frame.f_back:
            if (frame.f_code.co_qualname, frame.f_globals.get("__name__")) == _MODULE_CALL:
                running.append(frame.f_locals["self"])
        if not running:
            return ""
        layer, model = running[0], running[-1]
        if id(model) not in self._models:
            self._models[id(model)] = model, {id(x): path for path, x in model.named_modules()}
        return f"{self._models[id(model)][1].get(id(layer), '')} ({type(layer).__name__})".lstrip()


def debugger_in(watch: Callable[[Node], None] | None) -> Callable[[Node], None] | None:
    """The part of `watch` that must see every operation, so that nothing may be replayed."""
    return watch.also if isinstance(watch, OriginRecorder) else watch
