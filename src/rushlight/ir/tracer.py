"""Running a function on stand-ins, to learn what it records."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from inspect import unwrap
from types import MappingProxyType
from typing import Any, TypeVar, cast

from rushlight.ir.dtypes import DType, Number
from rushlight.ir.graph import Subgraph, Type, cut
from rushlight.ir.modes import active_trace, grad_enabled, setting, watcher
from rushlight.ir.node import LIVE, Node, now
from rushlight.ir.ops.sources import argument, scalar
from rushlight.ir.shapes import Shape

Function = TypeVar("Function", bound=Callable[..., Any])


class Trace:
    """A run of a function during which nothing is evaluated. Its nodes are newer than `start`.

    The layers above report to the active trace what the function does besides computing. This
    base class hands each report to the trace around it, and otherwise ignores it.
    """

    # What it calls in the place of `substitutable` functions, by their undecorated selves. Traces
    # inside it do not inherit these, since their recordings may be kept for other callers.
    substitutes: Mapping[Callable[..., Any], Callable[..., Any]] = MappingProxyType({})

    def __init__(self, transform: str) -> None:
        self.transform, self.start = transform, now()
        self.outer: Trace | None = active_trace.get()

    @contextmanager
    def running(self, watch: Callable[[Node], None] | None = None) -> Iterator[None]:
        """Be the active trace. `watch` is shown each node that becomes a tensor's value."""
        with setting(active_trace, self), setting(watcher, watch):
            yield

    def before_write(self, cell: Any) -> None:
        """`cell` is about to get a new value."""
        if self.outer is not None:
            self.outer.before_write(cell)

    def before_change(self, cell: Any) -> None:
        """`cell` is about to get an alias, pass a write to its aliases, or switch its tracking."""
        if self.outer is not None:
            self.outer.before_change(cell)

    def before_grad(self, cell: Any, *, writing: bool) -> None:
        """The `.grad` of `cell` is about to be read or assigned."""
        if self.outer is not None:
            self.outer.before_grad(cell, writing=writing)

    def before_reverse(self, outputs: Collection[Node], targets: Collection[Node]) -> None:
        """Gradients are about to go from `outputs` to `targets`, or with none to every leaf."""
        if self.outer is not None:
            self.outer.before_reverse(outputs, targets)

    def before_last_reverse(self, visited: Collection[Node]) -> None:
        """A `backward` without `retain_graph` is about to go through `visited`."""
        if self.outer is not None:
            self.outer.before_last_reverse(visited)

    def before_seed(self) -> None:
        """A random generator is about to be made, seeded or given a state."""
        if self.outer is not None:
            self.outer.before_seed()

    def guard(self, getter: Callable[[], object]) -> None:
        """What is being recorded holds only while `getter()` stays equal to what it is now."""
        if self.outer is not None:
            self.outer.guard(getter)

    def may_differ(self, node: Node) -> bool:
        """Whether a replay may have another value in the place of `node`, made in another way."""
        return self.outer is not None and self.outer.may_differ(node)

    def forbid_replay(self, reason: str) -> None:
        """What is being recorded holds for this call alone."""
        if self.outer is not None:
            self.outer.forbid_replay(reason)

    def watch(self, obj: object, except_for: Collection[str] = ()) -> None:
        """What is being recorded depends on the attributes of `obj`, other than those named."""
        if self.outer is not None:
            self.outer.watch(obj, except_for)

    def number(self, getter: Callable[[], Number], dtype: DType, device: str) -> Node:
        """A 0-d node for a Python number that each replay asks `getter` for again."""
        if self.outer is not None:
            return self.outer.number(getter, dtype, device)
        return scalar(getter(), dtype, device)

    def reserve_random(self, generator: Any, count: int, device: str) -> tuple[Node, Node] | None:
        """The key and the first counter for `count` draws, or `None` to reserve them as usual."""
        return None if self.outer is None else self.outer.reserve_random(generator, count, device)


def substitutable(function: Function) -> Function:
    """Let a trace record a call in its own way, as an exporter does to keep an operation whole.

    A substitute takes the same arguments, and declines by giving `NotImplemented`.
    """
    original = unwrap(function)

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if (trace := active_trace.get()) is not None and original in trace.substitutes:
            result = trace.substitutes[original](*args, **options)
            if result is not NotImplemented:
                return result
        return function(*args, **options)

    return cast(Function, call)


def tracked_type(shape: Shape, dtype: DType, device: str) -> Type:
    """The type of a stand-in that gradients can reach, if its dtype has any."""
    return Type(shape, dtype, device, LIVE if dtype.is_inexact else None)


def stand_ins_for(nodes: Sequence[Node]) -> list[Node]:
    """Tracked stand-ins in the shapes of `nodes`, as for their gradients."""
    return [argument(*tracked_type(x.shape, x.dtype, x.device)) for x in nodes]


def traced(
    trace: Trace, function: Callable[..., Sequence[Node]], types: Sequence[Type]
) -> Subgraph:
    """What `function` records on stand-ins of `types`, with gradients enabled."""
    arguments = [argument(*declared) for declared in types]
    with trace.running(), setting(grad_enabled, True):
        return cut(function(*arguments), arguments)
