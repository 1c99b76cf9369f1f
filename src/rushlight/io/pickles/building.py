"""From the graph of a pickle to values."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

from rushlight.io.pickles.parsing import Call, Name, Reference
from rushlight.io.stand_ins import StandIn

# It is given the stand-in of a call, and gives the real value, or the stand-in if it cannot.
Maker = Callable[[StandIn], Any]
# It yields each node that it needs, is sent that node's value, and returns its own.
_Steps = Generator[Any, Any, Any]

# Objects that are filled after they are made, and so may contain themselves.
_CONTAINERS: dict[str, type] = {
    "builtins.list": list,
    "collections.deque": list,
    "builtins.set": set,
    "builtins.dict": dict,
    "collections.OrderedDict": dict,
    "collections.Counter": dict,
    "collections.defaultdict": dict,
    "argparse.Namespace": dict,
    "types.SimpleNamespace": dict,
}
_NODES = (tuple, Name, Reference, Call)
_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
# Tuples that share tuples can have more parts than could ever be hashed. Real keys have a few.
_MOST_KEY_PARTS = 1000


def checked_key(key: object) -> Any:
    """`key`, if hashing it is sure to be quick."""
    parts = [key]
    for part in parts:
        if isinstance(part, tuple):
            parts += part
        if len(parts) > _MOST_KEY_PARTS:
            raise ValueError(f"it has a key of over {_MOST_KEY_PARTS} parts: not plain data")
    return key


def sequence(value: Any) -> Any:
    if type(value) not in (list, tuple):
        raise TypeError(f"a {type(value).__name__} is where a sequence belongs")
    return value


class Builder:
    """Gives each node of a graph one value, so that what was shared stays shared."""

    def __init__(
        self,
        makers: Mapping[str, Maker],
        constants: Mapping[str, Any] | None = None,
        fetch: Callable[[Any], Any] | None = None,
    ) -> None:
        self._makers, self._constants, self._fetch = makers, constants or {}, fetch
        self._built: dict[int, tuple[Any, Any]] = {}  # Holding a node keeps its id its own.

    def build(self, graph: Any) -> Any:
        """The value of `graph`. Objects may nest deeper than Python's calls, so none recurse."""
        pending, value = [self._value(graph)], None
        while pending:
            try:
                pending.append(self._value(pending[-1].send(value)))
                value = None
            except StopIteration as finished:
                pending.pop()
                value = finished.value
        return value

    def _value(self, node: Any) -> _Steps:
        if not isinstance(node, _NODES):
            return node
        if id(node) in self._built:
            return self._built[id(node)][1]
        value: Any
        if isinstance(node, tuple):
            value = tuple((yield from _each(node)))
        elif isinstance(node, Name):
            value = self._constants.get(node.path, StandIn(node.path))
        elif isinstance(node, Call):
            value = yield from self._object(node)
        elif self._fetch is None:
            raise ValueError("its pickle refers to data that is not in the file")
        else:
            value = self._fetch((yield node.key))
        self._built[id(node)] = node, value
        return value

    def _object(self, call: Call) -> _Steps:
        function = yield call.function
        name = function.name if isinstance(function, StandIn) else type(function).__name__
        kind = _CONTAINERS.get(name, dict if _is_only_entries(call) else None)
        made = StandIn(name)
        value = made if kind is None else kind()
        self._built[id(call)] = call, value
        made.args, made.state = yield from _each((call.args, call.state))
        made.items = yield from _each(call.items)
        for entry in call.entries:
            key, item = yield from _each(entry)
            made.entries[checked_key(key)] = item
        if kind is None:
            return self._makers[name](made) if name in self._makers else made
        _fill(value, made)
        return value


def _each(nodes: Iterable[Any]) -> _Steps:
    values = []
    for node in nodes:
        values.append((yield node) if isinstance(node, _NODES) else node)
    return values


def _is_only_entries(call: Call) -> bool:
    """Whether an object is a dict with nothing more to keep, as most subclasses of dict are."""
    if not call.entries or call.items or call.args:
        return False
    if not isinstance(call.state, Call):
        return call.state is None
    # Some repeat their entries as attributes, and a state_dict notes its layers' versions.
    known = {key for key, _ in call.entries if isinstance(key, str)} | {"_metadata"}
    return all(isinstance(key, str) and key in known for key, _ in call.state.entries)


def _fill(container: Any, made: StandIn) -> None:
    first = made.args[0] if made.args and made.name != "collections.defaultdict" else ()
    if isinstance(container, list):
        container += [*sequence(first), *made.items]
    elif isinstance(container, set):
        container.update(map(checked_key, [*sequence(first), *made.items]))
    else:
        pairs = first.items() if isinstance(first, dict) else sequence(first)
        container.update({checked_key(key): item for key, item in pairs})
        container.update(made.entries)
        if made.name in _NAMESPACES and made.state is not None:
            container.update(dict.items(made.state))
