"""The step of an optimizer, given its formula for one parameter.

A whole group is recorded as one fused call, whose numbers are run-time arguments. So a step costs
little Python time, and a new learning rate needs neither a new plan nor a new trace.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, groupby
from operator import is_
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from rushlight.array import api as rl
from rushlight.array.arithmetic.elementwise import from_parts
from rushlight.ir.dtypes import DType, real_of, widened
from rushlight.ir.errors import DTypeError, GradientError, ShapeError
from rushlight.ir.shapes import Shape
from rushlight.optim.optimizer import Closure, Group, Optimizer, Params, State
from rushlight.tensors import sparse
from rushlight.tensors.autograd import grad_parts
from rushlight.tensors.extension import Sealed, Trace, active_trace, sparing_modes
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import Update, deferred, live_number, uncollected

Moments: TypeAlias = dict[str, Tensor]
# By position in the group: a gradient, or the indices and values of a sparse one.
_Gradients: TypeAlias = dict[int, tuple[Any, ...]]

# A trace would compare these by value. But rates change, and state appears in the first step.
_GUARDED_BY_HAND = ("param_groups", "state", "_unused")


class Settings(SimpleNamespace):
    """A group's settings as a formula sees them.

    A flag is a bool and an option is as it was given. A number is a 0-d tensor, but an optional one
    is `None` while it is zero.
    """

    if TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Tensor: ...


class _Form(NamedTuple):
    """All about a group that decides which operations its step records."""

    kind: type[FusedOptimizer]
    flags: tuple[Any, ...]  # And options.
    numbers: tuple[str, ...]
    moments: tuple[str, ...]
    counts_steps: bool


class _Counter:
    """The step counts of a group: one vector, so that one kernel advances them all."""

    def __init__(self, length: int, device: str) -> None:
        self.vector = rl.zeros(length, dtype=rl.float64, device=device)
        self.views = [self.vector[position, ...] for position in range(length)]


class FusedOptimizer(Optimizer, Sealed):
    """An optimizer that is described by its settings, its moments and two pure functions."""

    # The names of the settings that the formulas use.
    _flags: ClassVar[tuple[str, ...]] = ("maximize",)
    _options: ClassVar[tuple[str, ...]] = ()
    _numbers: ClassVar[tuple[str, ...]]
    _optional_numbers: ClassVar[tuple[str, ...]] = ("weight_decay",)
    # The numbers that may be negative.
    _signed: ClassVar[tuple[str, ...]] = ()
    # The settings that are tuples, and the names that the formulas have for their items.
    _tuples: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    # Each tensor that may be in a parameter's state, and the setting that asks for it.
    _moments: ClassVar[Mapping[str, str | None]]
    # The moments that are one real number for each parameter.
    _scalars: ClassVar[tuple[str, ...]] = ()
    _takes_complex: ClassVar[bool] = True

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        self._counters: dict[tuple[int, str], _Counter] = {}
        # State that has not been used yet. It is lazy and takes no memory, but because it exists
        # before any trace, the first compiled step is like every other.
        self._unused: dict[Tensor, State] = {}
        # Steps that had to make state after all. A trace sees it change, and is not replayed.
        self._repairs = 0
        super().__init__(params, defaults)

    @staticmethod
    @abstractmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        """Further settings, derived in float64. `step` counts from 1."""

    @staticmethod
    @abstractmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        """The new parameter. The new moments replace the entries of `state`."""

    @classmethod
    def _shape_of(cls, moment: str, shape: Shape) -> Shape | None:
        """The shape of a moment of a parameter of `shape`, or `None` if that has no such moment."""
        return () if moment in cls._scalars else shape

    def _by_rows(self, group: Group, is_sparse: bool) -> bool:
        """Whether to update only the rows that a gradient names. It raises for the wrong kind."""
        if is_sparse:
            raise GradientError(
                f"{self._name} cannot take a sparse gradient, since it moves every row",
                hint="Give that table to SparseAdam, Adagrad or SGD, or drop sparse=True.",
            )
        return False

    def _refuse_sparse_decay(self, group: Group, is_sparse: bool) -> None:
        if is_sparse and group["weight_decay"]:
            raise GradientError(
                f"{self._name} cannot take a sparse gradient with weight_decay",
                hint="Put that table in a group with weight_decay=0, or drop sparse=True.",
            )

    def _setting(self, group: Group, name: str) -> Any:
        for key, names in self._tuples.items():
            if name in names:
                return group[key][names.index(name)]
        return group[name]

    def _number(self, group: Group, name: str) -> float:
        return float(self._setting(group, name))

    def _counts_steps(self, group: Group) -> bool:
        return True

    def _initial(self, group: Group, moment: str) -> float:
        return 0.0

    @sparing_modes
    def step(self, closure: Closure | None = None) -> Any:
        loss = None
        if closure is not None:
            with rl.enable_grad():
                loss = closure()
        if (trace := active_trace.get()) is not None:
            trace.watch(self, except_for=_GUARDED_BY_HAND)
        self._apply()
        if trace is not None:
            self._guard_step(trace)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        if (trace := active_trace.get()) is not None:
            params = self._parameters()  # Kept, so that their ids stay theirs.
            trace.watch(self, except_for=_GUARDED_BY_HAND)
            trace.guard(lambda: list(map(id, self._parameters())) == list(map(id, params)))
        super().zero_grad(set_to_none)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        self._prepare(len(self.param_groups) - 1)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._counters = {}
        for index in range(len(self.param_groups)):
            self._prepare(index)

    def __getstate__(self) -> dict[str, Any]:
        # Copies of views are views no more, so a copy starts from the state alone.
        return {**vars(self), "_counters": {}, "_unused": {}}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        for index in range(len(self.param_groups)):
            self._prepare(index)

    def _check_settings(self, group: Group) -> None:
        for key, names in self._tuples.items():
            fits = isinstance(group[key], tuple | list) and len(group[key]) == len(names)
            self._require(fits, f"{len(names)} numbers as {key}", group[key])
        for name in (*self._numbers, *self._optional_numbers):
            if name not in self._signed:
                self._require_range(name, self._number(group, name))

    def _check_parameters(self, params: Sequence[Any]) -> None:
        super()._check_parameters(params)
        if not self._takes_complex and any(param.dtype.is_complex for param in params):
            raise DTypeError(f"{self._name} cannot optimize complex parameters")

    def _form(self, group: Group) -> _Form:
        return _Form(
            type(self),
            (
                *[bool(group[x]) for x in self._flags],
                *[self._setting(group, x) for x in self._options],
            ),
            (*self._numbers, *[name for name in self._optional_numbers if group[name]]),
            tuple([name for name, flag in self._moments.items() if flag is None or group[flag]]),
            self._counts_steps(group),
        )

    def _forms(self) -> list[_Form]:
        return list(map(self._form, self.param_groups))

    def _objects(self) -> list[object]:
        """Every parameter and every entry of the state."""
        entries = chain.from_iterable(map(dict.values, self.state.values()))
        return [*self._parameters(), *entries]

    def _guard_step(self, trace: Trace) -> None:
        """Let a step be replayed while all but the values of its tensors and numbers stay."""
        forms, objects = self._forms(), self._objects()

        def is_same_setup() -> bool:
            now = self._objects()
            return (
                len(now) == len(objects) and all(map(is_, now, objects)) and self._forms() == forms
            )

        trace.guard(is_same_setup)

    @uncollected
    def _apply(self) -> None:
        update = Update()
        with rl.no_grad(), deferred():
            self._record_all(update)
        update.finish()

    def _record_all(self, update: Update) -> None:
        # First, since a gradient of the wrong kind must leave all state as it is.
        found = [self._gradients(group) for group in self.param_groups]
        for index, by_device in enumerate(found):
            for device, grads in by_device.items():
                self._record(index, device, grads, update)

    def _gradients(self, group: Group) -> dict[str, _Gradients]:
        """The gradients of a group, by device."""
        found: dict[str, _Gradients] = {}
        for position, param in enumerate(group["params"]):
            if grad_parts(param):
                rows = (
                    sparse.rows_of(param) if self._by_rows(group, sparse.is_sparse(param)) else None
                )
                found.setdefault(param.device, {})[position] = rows or (param.grad,)
        return found

    def _record(self, index: int, device: str, grads: _Gradients, update: Update) -> None:
        """Add the step of part of a group to `update`."""
        group = self.param_groups[index]
        form, counter = self._form(group), self._counter(index, device)
        written = [counter.vector] if form.counts_steps else []
        for position in grads:
            param = group["params"][position]
            written.append(param)
            if form.moments or form.counts_steps:
                state = self.state[param]
                if form.counts_steps and state.get("step") is not counter.views[position]:
                    self._count_in(counter.views[position], param)
                for name in _moments_of(form, param):
                    written.append(
                        state[name] if name in state else self._start(group, param, name)
                    )
        # With fresh state in memory too, the first step has the same plan as the others.
        rl.materialize(*written)
        getters = [partial(self._current_number, index, name) for name in form.numbers]
        numbers = [live_number(getter, device) for getter in getters]
        parts = tuple(zip(grads, map(len, grads.values()), strict=True))
        given = chain.from_iterable(grads.values())
        update.add(written, _step, form, parts, *numbers, *given, *written)

    def _current_number(self, index: int, name: str) -> float:
        return self._number(self.param_groups[index], name)

    def _counter(self, index: int, device: str) -> _Counter:
        length = len(self.param_groups[index]["params"])
        counter = self._counters.get((index, device))
        if counter is None or len(counter.views) != length:
            counter = self._counters[index, device] = _Counter(length, device)
        return counter

    def _unused_of(self, param: Tensor) -> State:
        return self._unused.get(param, {})

    def _prepare(self, index: int) -> None:
        """Make all the state that the parameters of a group lack, and may come to need."""
        group = self.param_groups[index]
        for position, param in enumerate(group["params"]):
            view = self._counter(index, param.device).views[position]
            names = [x for x in self._moments if self._shape_of(x, param.shape) is not None]
            self._unused[param] = {name: self._fresh(group, param, name) for name in names}
            self._unused[param]["step"] = view
            if "step" in self.state.get(param, {}):
                self._count_in(view, param)

    def _dtype_of(self, moment: str, param: Tensor) -> DType:
        dtype = widened(param.dtype) if param.dtype.is_inexact else rl.float32
        return real_of(dtype) if moment in self._scalars else dtype

    def _fresh(self, group: Group, param: Tensor, name: str) -> Tensor:
        dtype = self._dtype_of(name, param)
        value = self._initial(group, name) * (1 + 1j if dtype.is_complex else 1)
        return rl.full(
            self._shape_of(name, param.shape) or (), value, dtype=dtype, device=param.device
        )

    def _start(self, group: Group, param: Tensor, name: str) -> Tensor:
        """Add the moment `name` to the state of `param`."""
        moment: Tensor | None = self._unused_of(param).pop(name, None)
        wanted = self._shape_of(name, param.shape), self._dtype_of(name, param), param.device
        if moment is None or (moment.shape, moment.dtype, moment.device) != wanted:
            moment = self._fresh(group, param, name)
            self._repairs += 1
        self.state[param][name] = moment
        return moment

    def _count_in(self, view: Tensor, param: Tensor) -> None:
        """Count the steps of `param` in `view` from now on, continuing from its state."""
        state = self.state[param]
        never_written = self._unused_of(param).pop("step", None) is view
        if "step" in state or not never_written:
            view[...] = rl.asarray(state.get("step", 0), dtype=rl.float64, device=view.device)
            self._repairs += 1
        state["step"] = view

    def _restored_state(self, group: Group, param: Tensor, saved: State, key: object) -> State:
        # Old releases of PyTorch write `None` for a moment that has not started.
        saved = {name: value for name, value in saved.items() if value is not None}
        if unknown := sorted(saved.keys() - {"step", *self._moments}):
            raise ValueError(f"the state_dict is not from {self._name}: its state has {unknown}")
        state = super()._restored_state(group, param, saved, key)
        for name, value in state.items():
            shape = getattr(value, "shape", ())
            wanted = () if name == "step" else self._shape_of(name, param.shape)
            if shape != wanted:
                raise ShapeError(
                    f"the saved {name} of parameter {key} has the wrong shape",
                    got={"saved": shape, "needed": wanted},
                    hint="Give the optimizer the same parameters in the same order.",
                )
        for name in state.keys() & self._scalars:
            saved_number = rl.real(rl.asarray(state[name], device=param.device))
            state[name] = saved_number.astype(self._dtype_of(name, param))
        if state and self._counts_steps(group):
            state.setdefault("step", 1)  # PyTorch's SGD does not count, but it has begun.
        return state


def _moments_of(form: _Form, param: Tensor) -> list[str]:
    return [name for name in form.moments if form.kind._shape_of(name, param.shape) is not None]


@recorded_once
def _step(form: _Form, parts: tuple[tuple[int, int], ...], *tensors: Tensor) -> tuple[Tensor, ...]:
    """`(*numbers, *grads, *written) -> new written`.

    `parts` has each parameter's position, and how many of `grads` are its own.
    `written` is the step counts, if any, and then each parameter followed by its moments.
    """
    kind, given = form.kind, iter(tensors)
    settings: dict[str, Any] = dict.fromkeys(("maximize", *kind._optional_numbers))
    settings.update(zip((*kind._flags, *kind._options), form.flags, strict=True))
    settings.update({name: next(given) for name in form.numbers})
    positions = tuple([position for position, _ in parts])
    grads = [[next(given) for _ in range(count)] for _, count in parts]
    results = []
    if form.counts_steps:
        results.append(_advanced(next(given), positions))
    step = results[0] if results else rl.ones_like(tensors[0])
    settings.update(kind._coefficients(Settings(**settings), step))
    for position, grad in zip(positions, grads, strict=True):
        param = next(given)
        dtype = real_of(widened(param.dtype))
        h = {
            name: (x[position] if x.ndim else x).astype(dtype) if isinstance(x, Tensor) else x
            for name, x in settings.items()
        }
        state = {name: next(given) for name in _moments_of(form, param)}
        if len(grad) == 1:
            results += _updated(kind, param, grad[0], state, Settings(**h))
        else:
            results += _rows_updated(kind, param, sparse.Rows(*grad), state, Settings(**h))
    return tuple(results)


def _advanced(counts: Tensor, positions: tuple[int, ...]) -> Tensor:
    """`counts` with 1 added at `positions`, which come in few runs."""
    chosen = set(positions)
    runs = groupby(position in chosen for position in range(len(counts)))
    like: dict[str, Any] = {"dtype": counts.dtype, "device": counts.device}
    return counts + rl.concat([rl.full(len(list(run)), float(flag), **like) for flag, run in runs])


def _updated(
    kind: type[FusedOptimizer], param: Tensor, grad: Tensor, state: Moments, h: Settings
) -> Iterator[Tensor]:
    """The new parameter and moments. The formula sees float32 or float64 alone."""

    def widen(x: Tensor) -> Tensor:
        dtype = widened(param.dtype)
        x = x.astype(dtype if x.dtype.is_complex else real_of(dtype))
        return rl.stack([rl.real(x), rl.imag(x)]) if x.dtype.is_complex else x

    moments = {name: widen(x) for name, x in state.items()}
    new = kind._update(widen(param), widen(-grad if h.maximize else grad), moments, h)
    for old, x in zip((param, *state.values()), (new, *moments.values()), strict=True):
        yield (from_parts(x[0], x[1]) if old.dtype.is_complex else x).astype(old.dtype)


def _rows_updated(
    kind: type[FusedOptimizer], param: Tensor, grad: sparse.Rows, state: Moments, h: Settings
) -> Iterator[Tensor]:
    """`_updated` on the rows that `grad` names. Where an index repeats, so does its new row."""
    (indices, totals), _ = sparse.summed(
        sparse.Rows(grad.indices, grad.values.astype(widened(param.dtype)))
    )
    rows = {name: sparse.take_rows(x, indices) for name, x in state.items()}
    new = _updated(kind, sparse.take_rows(param, indices), totals, rows, h)
    for table, values in zip((param, *state.values()), new, strict=True):
        yield sparse.with_rows(table, indices, values)


def with_decay(grad: Tensor, param: Tensor, weight_decay: Tensor | None) -> Tensor:
    """The gradient with that of an L2 penalty."""
    return grad if weight_decay is None else grad + weight_decay * param


def flushed(moment: Tensor) -> Tensor:
    """`moment` with zero in place of subnormals, on which a CPU is many times slower."""
    return rl.where(rl.abs(moment) < rl.finfo(moment.dtype).smallest_normal, 0.0, moment)
