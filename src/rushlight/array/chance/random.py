"""Random numbers. Each is a pure function of a key and a counter.

A draw reserves its counters when it is recorded, so neither the order of reads nor computing it
twice can change it, and it fuses into kernels like any other pointwise expression. The functions
of this module are the methods of `default_generator`.
"""

from __future__ import annotations

import operator
import os
import secrets
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from math import inf, prod
from typing import TYPE_CHECKING, Any, SupportsIndex

from rushlight.array.analysis.sorting import argsort, topk
from rushlight.array.arguments import require_room, required
from rushlight.array.chance import sampling
from rushlight.array.chance.draw_arguments import (
    Size,
    on_device,
    parameters,
    population,
    refuse_shapes,
    shape_of,
)
from rushlight.array.creation import asarray
from rushlight.compat.options import checked
from rushlight.compat.spellings import missing_function
from rushlight.ir.dtypes import (
    INTEGER_RANGES,
    DType,
    as_dtype,
    float64,
    int64,
    uint64,
)
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.modes import active_trace, setting
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.draws import Draw
from rushlight.ir.ops.identities import InRange
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import broadcast, reshape, transpose
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.ops.sources import iota, scalar
from rushlight.ir.shapes import Shape, with_extent
from rushlight.runtime import devices
from rushlight.tensors.operands import Operand, as_number, wrap
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor

__all__ = [
    "Generator",
    "bernoulli",
    "categorical",
    "choice",
    "default_generator",
    "drawing_from",
    "integers",
    "normal",
    "permutation",
    "seed",
    "uniform",
]


_WORDS = 1 << 64
# Up to this many values, one 64-bit word picks among them with a relative bias below 2**-32.
_ONE_WORD_SPAN = 1 << 32
# The 24 bits of a float32 uniform would miss a smaller probability by more than 0.1%.
_RARE = 2.0**-14

# One lock for all generators, so that they pickle and so that a fork cannot leave one locked.
_reserving = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A fork must not hold it while it waits for a compiled step, which may need it.
    os.register_at_fork(after_in_child=_reserving._at_fork_reinit)  # type: ignore[attr-defined]


class Generator:
    """A stream of random numbers. With no `seed`, the operating system picks one.

    It serves every device, so PyTorch's `device` changes nothing.

    >>> generator = rl.random.Generator(7)
    >>> state = generator.get_state()
    >>> first = generator.normal(size=3)
    >>> generator.set_state(state)
    >>> generator.normal(size=3).tolist() == first.tolist()
    True
    """

    def __init__(self, seed: SupportsIndex | None = None, *, device: str | None = None) -> None:
        self.seed(seed)

    def seed(self, seed: SupportsIndex | None = None) -> None:
        """Start the stream of `seed`, an integer in `[0, 2**64)`, from its beginning."""
        self._move_to(secrets.randbits(64) if seed is None else _word("seed", seed), 0)

    def manual_seed(self, seed: SupportsIndex) -> Generator:
        """PyTorch's spelling of `seed`, which takes a negative one too and gives the generator."""
        self.seed(number + _WORDS if (number := operator.index(seed)) < 0 else number)
        return self

    def get_state(self) -> dict[str, int]:
        """Two plain integers, `key` and `counter`, from which `set_state` resumes the stream."""
        with _reserving:
            return {"key": self._key, "counter": self._counter}

    def set_state(self, state: Mapping[str, int]) -> None:
        """Continue from where `get_state` was called."""
        if not isinstance(state, Mapping) or set(state) != {"key", "counter"}:
            raise ValueError(f"a generator's state has a key and a counter; got {state!r}")
        self._move_to(_word("key", state["key"]), _word("counter", state["counter"]))

    def _move_to(self, key: int, counter: int) -> None:
        if (trace := active_trace.get()) is not None:
            trace.before_seed()
        with _reserving:
            self._key, self._counter = key, counter

    def __repr__(self) -> str:
        return f"Generator(key={self._key}, counter={self._counter})"

    def _advance(self, count: int) -> tuple[int, int]:
        """The key, and the first of `count` counters that nobody else will get."""
        stream = self._stream()
        with _reserving:
            first, stream._counter = stream._counter, (stream._counter + count) % _WORDS
            return stream._key, first

    def _give_back(self, first: int, count: int) -> None:
        """Undo the `_advance` of a draw that was refused, unless another has followed it."""
        stream = self._stream()
        with _reserving:
            if stream._counter == (first + count) % _WORDS:
                stream._counter = first

    def _stream(self) -> Generator:
        return (_substitute.get() or self) if self is default_generator else self

    def _reserve(self, count: int, device: str) -> tuple[Node, Node]:
        """`_advance` as 0-d uint64 nodes. A trace may supply them, to vary or to repeat draws."""
        trace = active_trace.get()
        if trace is not None and (given := trace.reserve_random(self, count, device)) is not None:
            return given
        key_value, first_value = self._advance(count)
        return scalar(key_value, uint64, device), scalar(first_value, uint64, device)

    def _words(self, shape: Shape, device: str) -> Node:
        """Fresh random uint64."""
        return _words_from(*self._reserve(prod(shape), device), shape)

    def uniform(
        self,
        low: Operand = 0.0,
        high: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DType | None = None,
        device: str | None = None,
    ) -> Tensor:
        """Draws from `[low, high)`. Tensor bounds broadcast to `size` and receive gradients."""
        (start, stop), shape, dtype = parameters("uniform", (low, high), size, dtype, device)
        is_plain = isinstance(start.data, float) and isinstance(stop.data, float)
        if is_plain and not 0 <= stop.data - start.data <= sampling.largest(start.dtype):
            raise ValueError(f"uniform needs a finite range with low <= high; got {low} and {high}")
        if not is_plain:
            span = stop - start
            holds = pw.less_equal(0, span) & pw.less(span, inf)
            start = required(holds, "uniform needs a finite range with low <= high", start)
        unit = sampling.unit_interval(self._words(shape, start.device), start.dtype)
        draws = cast(start + (stop - start) * unit, dtype)
        # Rounding can reach the bound that is excluded.
        return wrap(pw.where(pw.equal(draws, cast(stop, dtype)), cast(start, dtype), draws))

    def normal(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Size = None,
        *,
        dtype: DType | None = None,
        device: str | None = None,
    ) -> Tensor:
        """`loc + scale * N(0, 1)`. Tensor parameters broadcast to `size` and receive gradients."""
        (mean, deviation), shape, dtype = parameters("normal", (loc, scale), size, dtype, device)
        rule = "normal needs a scale that is not negative"
        if not isinstance(deviation.data, float):
            deviation = required(pw.less_equal(0, deviation), rule, deviation)
        elif not deviation.data >= 0:
            raise ValueError(f"{rule}; got {scale}")
        words = [self._words(shape, mean.device) for _ in range(2 if dtype is float64 else 1)]
        return wrap(cast(mean + deviation * sampling.standard_normal(mean.dtype, *words), dtype))

    def bernoulli(
        self, p: Operand = 0.5, size: Size = None, *, device: str | None = None
    ) -> Tensor:
        """Booleans that are true with probability `p`, which broadcasts to `size`."""
        (chance,), shape, _ = parameters("bernoulli", (p,), size, None, device)
        rule = "bernoulli needs a probability between 0 and 1"
        if not isinstance(chance.data, float):
            chance = required(pw.less_equal(0, chance) & pw.less_equal(chance, 1), rule, chance)
        elif not 0 <= chance.data <= 1:
            raise ValueError(f"{rule}; got {p}")
        words = self._words(shape, chance.device)

        def hits(chance: Node) -> Node:
            return pw.less(sampling.unit_interval(words, chance.dtype), chance)

        if (number := as_number(p)) is None:
            return wrap(pw.where(pw.less(chance, _RARE), hits(cast(chance, float64)), hits(chance)))
        is_rare = min(number.real, 1 - number.real) < _RARE
        return wrap(hits(scalar(number.real, float64, chance.device) if is_rare else chance))

    @checked
    def integers(
        self,
        low: SupportsIndex,
        high: SupportsIndex | None = None,
        size: Size = None,
        *,
        dtype: DType | None = None,
        endpoint: bool = False,
        device: str | None = None,
    ) -> Tensor:
        """Integers from `[low, high)`, or from `[0, low)`. With `endpoint`, the end is included."""
        refuse_shapes("integers", (low, high), takes_tensors=False)
        start, stop = map(operator.index, (0, low) if high is None else (low, high))
        stop += bool(endpoint)
        dtype = int64 if dtype is None else as_dtype(dtype)
        if not dtype.is_integer:
            raise DTypeError("integers needs an integer dtype", got={"dtype": dtype})
        least, greatest = INTEGER_RANGES[dtype]
        if not least <= start < stop <= greatest + 1:
            raise ValueError(
                f"integers needs a range that is not empty and fits {dtype}; got [{start}, {stop})"
            )
        shape, device, span = shape_of("integers", size), devices.resolve(device), stop - start
        require_room("integers", shape, dtype, device)
        words = [self._words(shape, device) for _ in range(1 + (_ONE_WORD_SPAN < span < _WORDS))]
        draws = cast(sampling.below(span, *words) + scalar(start % _WORDS, uint64, device), dtype)
        return wrap(InRange(stop)(draws) if start >= 0 else draws)

    def categorical(
        self, *, probs: Operand | None = None, logits: Operand | None = None, size: Size = None
    ) -> Tensor:
        """Class indices: `(*batch, classes) -> size`, which must end in `batch` and defaults to it.

        `probs` need not sum to 1. They, or the `logits`, are evaluated and checked by this call.

        >>> rl.random.categorical(probs=rl.tensor([[0.0, 1.0], [3.0, 0.0]]), size=(2, 2)).tolist()
        [[1, 0], [1, 0]]
        """
        if (probs is None) == (logits is None):
            raise TypeError("categorical takes exactly one of probs= and logits=")
        table = logits if probs is None else probs
        table = table if isinstance(table, Tensor) else asarray(table)
        given = table._node
        if given.dtype.is_complex:
            raise DTypeError("categorical needs real numbers", got={"dtype": given.dtype})
        batch = given.shape[:-1]
        shape = batch if size is None else shape_of("categorical", size)
        repeats = shape[: max(len(shape) - len(batch), 0)]
        if not given.shape or given.shape[-1] == 0 or shape != repeats + batch:
            raise ShapeError(
                "categorical needs classes on the last axis, and a size that ends in the others",
                got={"logits" if probs is None else "probs": given.shape, "size": size},
            )
        key, first = self._reserve(prod(shape), given.device)
        draws = _classes(table, wrap(key), wrap(broadcast(first, shape)), probs is None)
        try:
            draws.materialize()  # One plan checks the weights and draws.
        except ValueError:
            self._give_back(first.data, prod(shape))
            raise
        return wrap(InRange(given.shape[-1])(draws._node))

    def _by_rejection(self, law: Any, *parameters: Node) -> Node:
        """A `Draw` for each element of the parameters."""
        return Draw(law)(self._words((), parameters[0].device), *parameters)

    def permutation(
        self, x: Operand | Sequence[Any], axis: int = 0, *, device: str | None = None
    ) -> Tensor:
        """`arange(x)` in random order, or a copy of tensor `x` shuffled along `axis`."""
        source, count, device = population("permutation", x, axis, device)
        order = argsort(wrap(self._words((count,), device)))._node
        return _members(source, count, order, axis)

    @checked
    def choice(
        self,
        a: Operand | Sequence[Any],
        size: Size = None,
        replace: bool = True,
        p: Operand | Sequence[float] | None = None,
        axis: int = 0,
        *,
        device: str | None = None,
    ) -> Tensor:
        """Draws from `arange(a)`, or from tensor `a` along `axis`, in proportion to weights `p`."""
        if device is None and isinstance(p, Tensor):
            device = p.device
        source, count, device = population("choice", a, axis, device)
        shape = shape_of("choice", size)
        wanted = prod(shape)
        if wanted > count and (count == 0 or not replace):
            raise ValueError(f"choice cannot take {wanted} of {count} with replace={replace}")
        weights = None if p is None else on_device("choice", p, device)
        if weights is not None and weights.shape != (count,):
            raise ShapeError(
                "choice needs one weight for each member",
                got={"members": count, "p": weights.shape},
            )
        if wanted == 0:
            picks = iota(0, device)
        elif not replace:
            picks = self._first_to_arrive("choice", wanted, (count,), weights, device)
        elif weights is None:
            picks = self.integers(count, size=wanted, device=device)._node
        else:
            weights = sampling.valid_weights("choice", reshape(weights, (1, count)))
            picks = sampling.category(weights, self._words((1, wanted), device))
        return _members(source, count, reshape(picks, shape), axis)

    def _first_to_arrive(
        self, operation: str, wanted: int, shape: Shape, weights: Node | None, device: str
    ) -> Node:
        """Draws without replacement from the last axis of `shape`."""
        if weights is None:
            times = self._words(shape, device)
        else:
            weights = sampling.valid_weights(operation, weights)
            possible = Sum((len(shape) - 1,))(cast(pw.less(0, weights), int64))
            rule = f"{operation} without replacement needs {wanted} weights that are not zero"
            weights = required(pw.less_equal(wanted, possible), rule, weights)
            times = sampling.arrival_times(weights, self._words(shape, device))
        return topk(wrap(times), wanted, largest=False).indices._node


def _words_from(key: Node, first: Node, shape: Shape) -> Node:
    counters = reshape(iota(prod(shape), key.device), shape)
    return pw.random_bits(key, cast(counters, uint64) + first)


@recorded_once
def _classes(given: Tensor, key: Tensor, first: Tensor, are_logits: bool) -> Tensor:
    """`categorical`. The first counter comes in the shape of the draws."""
    repeats = first.shape[: first.ndim + 1 - given.ndim]
    layout = prod(given.shape[:-1]), prod(repeats)
    rows = reshape(given._node, (layout[0], given.shape[-1]))
    weights = sampling.weights_of_logits(rows) if are_logits else rows
    weights = sampling.valid_weights("categorical", weights)
    words = _words_from(key._node, reshape(first._node, layout), layout)
    return wrap(reshape(transpose(sampling.category(weights, words)), first.shape))


def _word(name: str, value: SupportsIndex) -> int:
    number = operator.index(value)
    if not 0 <= number < _WORDS:
        raise ValueError(f"a generator's {name} must be in [0, 2**64); got {number}")
    return number


def _members(source: Node | None, count: int, picks: Node, axis: int) -> Tensor:
    if source is None:
        return wrap(InRange(count)(picks))
    axis %= source.ndim
    taken = Gather(axis)(source, reshape(picks, with_extent((1,) * source.ndim, axis, picks.size)))
    return wrap(reshape(taken, (*source.shape[:axis], *picks.shape, *source.shape[axis + 1 :])))


def drawing_from(generator: Generator) -> AbstractContextManager[None]:
    """A context in which this thread's draws from `default_generator` come from `generator`.

    Threads that share a generator take turns in no fixed order, so their runs would not repeat.
    """
    if not isinstance(generator, Generator):
        raise TypeError(f"drawing_from takes a Generator, not {type(generator).__name__}")
    return setting(_substitute, generator)


_substitute: ContextVar[Generator | None] = ContextVar("substitute", default=None)
# This module may first be imported inside a trace, which has no say in the first seed.
with setting(active_trace, None):
    default_generator = Generator()

seed = default_generator.seed
uniform = default_generator.uniform
normal = default_generator.normal
bernoulli = default_generator.bernoulli
integers = default_generator.integers
categorical = default_generator.categorical
permutation = default_generator.permutation
choice = default_generator.choice


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing_function(name, "random")
