"""What every primitive declares: its result type, pullback, batching rule and fusion kind."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property, lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from rushlight.ir.dtypes import DType, bool_
from rushlight.ir.errors import GradientError
from rushlight.ir.families import Family, form_of
from rushlight.ir.node import History, Node
from rushlight.ir.shapes import Shape

ResultType = tuple[Shape, DType]
Gradients = Sequence[Node | None]
T = TypeVar("T")


class Fusion(Enum):
    """How the compiler may combine a primitive with its neighbours."""

    SOURCE = auto()  # Has no inputs.
    IDENTITY = auto()  # Its value is its first input's; it matters only to the reverse pass.
    VIEW = auto()  # Only changes where elements are read.
    POINTWISE = auto()  # Joins any kernel.
    ASSEMBLY = auto()  # Writes pieces into one result; each piece joins its producer.
    GATHER = auto()  # Joins its consumers, but reads its table from memory.
    REDUCTION = auto()  # Joins producers and consumers in a row kernel.
    SEQUENTIAL = auto()  # Visits one axis in order; joins its producers.
    CONTRACTION = auto()  # Reads operands from memory; consumers become its epilogue.
    COMPOSITE = auto()  # Planned as the primitives that it expands to.
    OPAQUE = auto()  # Has a kernel of its own.
    HOST = auto()  # Runs in NumPy, between native segments.


class Saves(Enum):
    """Whose values a pullback reads, and so what is worth storing for it."""

    NOTHING = auto()
    RESULT = auto()
    INPUTS = auto()
    OTHER_INPUTS = auto()  # The gradient of each input reads only the other inputs.
    EVERYTHING = auto()


class _Interned(type):
    """Equal arguments give the same primitive, so plan keys hash and compare by identity.

    Forgetting one costs a plan-cache miss and nothing else. Types count too, so a device, whose
    name may come as a subclass, is passed through `str`.
    """

    if not TYPE_CHECKING:

        @lru_cache(maxsize=1 << 14, typed=True)  # noqa: B019
        def __call__(cls, *args, **kwargs):
            return super().__call__(*args, **kwargs)


class WeaklyInterned(_Interned):
    """For primitives that hold whole graphs, which only their users should keep alive."""

    _alive: ClassVar[WeakValueDictionary[Any, Any]] = WeakValueDictionary()

    if not TYPE_CHECKING:

        def __call__(cls, *args):
            if (found := cls._alive.get(key := (cls, *args))) is None:
                found = cls._alive[key] = type.__call__(cls, *args)
            return found


@dataclass_transform(eq_default=False, frozen_default=True)
def primitive(cls: type[T]) -> type[T]:
    """Declare a primitive whose parameters are its annotated, hashable fields."""
    return dataclass(frozen=True, eq=False)(cls)


class Primitive(metaclass=_Interned):
    """An operation that the back ends and the transforms know about. Calling it makes a node."""

    fusion: ClassVar[Fusion]
    starts_history: ClassVar[bool] = False
    # Roughly the machine instructions for each element. It decides between storing and recomputing.
    cost = 1000
    # Its parameters that follow from shapes. One plan can serve all values of the numbers in them.
    varying: ClassVar[tuple[str, ...]] = ()
    __match_args__: ClassVar[tuple[str, ...]]
    if TYPE_CHECKING:

        @property
        def differentiable(self) -> bool: ...
        @property
        def saves(self) -> Saves: ...
    else:
        differentiable = True
        saves = Saves.EVERYTHING

    @property
    def name(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    @cached_property
    def family(self) -> Family | Primitive:
        """What it is apart from its `extents`."""
        if not self.varying:
            return self
        extents: list[Any] = []
        given = ((name, getattr(self, name)) for name in self.__match_args__)
        form = tuple([form_of(x, extents) if name in self.varying else x for name, x in given])
        vars(self)["extents"] = tuple(extents)
        return Family(type(self), form)

    @cached_property
    def extents(self) -> tuple[Any, ...]:
        return () if self.family is self else self.extents

    @cached_property
    def may_raise(self) -> bool:
        """Whether it looks at values, or holds a graph that does: to check a range, say."""
        held = [x for x in [*vars(self).values()] if x is not self]
        return self.fusion is Fusion.HOST or any(getattr(x, "may_raise", False) for x in held)

    def __call__(self, *inputs: Node) -> Node:
        shape, dtype = self.result_type(*inputs)
        return Node(self, inputs, shape, dtype, inputs[0].device)

    def result_type(self, *inputs: Any, **_: Any) -> ResultType:
        """The result's shape and dtype. Raises if the inputs do not fit."""
        raise NotImplementedError

    def pullback(self, *grad_result_inputs: Any, **_: Any) -> Gradients:
        """`(grad, result, *inputs)`: the gradient of each input, or `None` where it is zero.

        The reverse pass sums each one down to its input's shape and casts it to its dtype. Rules
        are transposes, with no complex conjugate.
        """
        raise GradientError(f"{self.name} has no derivative", hint="Detach its input first.")

    def batched(self, *inputs: Any, **_: Any) -> Any:
        """The same operation on inputs that all have one more axis in front."""
        raise NotImplementedError(f"{self.name} has no batching rule")

    def saved(self, node: Node) -> Sequence[Node]:
        """The nodes whose values the pullback of `node` will read."""
        match self.saves:
            case Saves.NOTHING:
                return ()
            case Saves.RESULT:
                return (node,)
            case Saves.INPUTS:
                return node.inputs
            case Saves.OTHER_INPUTS:
                tracked = [source for source in node.inputs if source.tracked]
                return (
                    node.inputs if len(tracked) > 1 else [x for x in node.inputs if not x.tracked]
                )
        return (node, *node.inputs)


class Composite(Primitive):
    """A primitive that is recorded as one node but computed as the primitives it expands to.

    That lets it have a better derivative than theirs, and makes it quick to record.
    """

    fusion = Fusion.COMPOSITE

    def expand(self, *inputs: Any, **_: Any) -> Node | Sequence[Node]:
        """Its definition. With `MultiPrimitive` mixed in, a node for each result."""
        raise NotImplementedError

    def suits_a_kernel(self, *inputs: Any, **_: Any) -> bool:
        """Whether a target that has a kernel for its kind should use that for these inputs."""
        return True

    def definition(self, *inputs: Node) -> Sequence[Node]:
        """The results of `expand`, even if there is only one."""
        results = self.expand(*inputs)
        return (results,) if isinstance(results, Node) else results


class MultiPrimitive(Primitive):
    """A primitive with several results: its node is a *tuple*, which only `GetItem` reads.

    Its pullback takes `(grads, results, *inputs)`, where a gradient that is zero is `None`, and
    its batching rule returns the batched results.
    """

    # The results that do not inherit the tuple's history, and what they have instead.
    own_histories: Mapping[int, History | None] = MappingProxyType({})

    def result_types(self, *inputs: Any, **_: Any) -> Sequence[ResultType]:
        raise NotImplementedError

    def result_type(self, *inputs: Node) -> ResultType:
        return (), bool_

    def results(self, *inputs: Node) -> tuple[Node, ...]:
        """Apply the primitive."""
        return untuple(self(*inputs))


@primitive
class GetItem(Primitive):
    """One result of a tuple. It is stored as soon as its tuple is."""

    index: int
    fusion = Fusion.VIEW
    saves = Saves.NOTHING
    cost = 0

    def __call__(self, *inputs: Node) -> Node:
        return untuple(inputs[0], (self.index,))[0]


_get_item = cache(GetItem)


def untuple(whole: Node, indices: Sequence[int] | None = None) -> tuple[Node, ...]:
    """The results of a tuple, or those at `indices`. Integers and booleans carry no gradient."""
    op, inputs, data = whole.op, whole.inputs, whole.data
    assert isinstance(op, MultiPrimitive)
    types = op.result_types(*inputs) if data is None else [x.layout[:2] for x in data]
    results, own = [], op.own_histories
    for index in range(len(types)) if indices is None else indices:
        shape, dtype = types[index]
        # Each has inputs of its own, so that references to `whole` count those who may read it.
        result = Node(_get_item(index), (whole,), shape, dtype, whole.device)
        if index in own or not (dtype.is_float or dtype.is_complex):
            result.history = own.get(index)
        if data is not None:
            result.store(data[index])
        results.append(result)
    return tuple(results)


def types_of(node: Node) -> Sequence[ResultType]:
    """The shape and dtype of each result of a pending node."""
    op = node.op
    return (
        op.result_types(*node.inputs)
        if isinstance(op, MultiPrimitive)
        else [(node.shape, node.dtype)]
    )


def flattened(
    values: Sequence[Node | Sequence[Node]],
) -> tuple[list[Node], tuple[int | slice, ...]]:
    """`values` with the items of each tuple in its place, and where in that list each one is."""
    items: list[Node] = []
    nesting: list[int | slice] = []
    for value in values:
        if isinstance(value, Node) and not isinstance(value.op, MultiPrimitive):
            nesting.append(len(items))
            items.append(value)
        else:
            results = untuple(value) if isinstance(value, Node) else value
            nesting.append(slice(len(items), len(items) + len(results)))
            items += results
    return items, tuple(nesting)


class HostCall(Primitive):
    """A primitive that back ends hand to NumPy. Mix in `MultiPrimitive` for several results."""

    fusion = Fusion.HOST

    def compute(self, *arrays: Any, **_: Any) -> NDArray[Any] | Sequence[NDArray[Any]]:
        """The result, from read-only arrays. It is cast to the declared dtype."""
        raise NotImplementedError


class Check(HostCall):
    """Its input, unless `compute` raises because some element is a violation.

    Traces use checks, since they cannot look at values while they record. Kernels look for
    violations, and `compute` is called only to word the error.
    """

    differentiable = False

    def result_type(self, x: Node) -> ResultType:
        return x.shape, x.dtype

    def violations(self, x: Node) -> Node:
        """Which elements of `x` are not allowed."""
        raise NotImplementedError

    def batched(self, x: Node) -> Node:
        return self(x)
