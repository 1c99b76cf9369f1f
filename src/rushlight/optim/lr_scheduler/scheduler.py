"""What all schedules share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar
from weakref import WeakKeyDictionary

from rushlight.ir.errors import DTypeError, TraceError
from rushlight.optim.optimizer import Optimizer
from rushlight.tensors.extension import active_trace

T = TypeVar("T")


@dataclass
class _Trail:
    """What schedules have done to an optimizer's rates since it was loaded or set by hand."""

    state: object  # The optimizer's, which loading replaces.
    rates: list[float]  # As a schedule last set them.
    loaded: list[float] | None  # Those of a checkpoint, which making a schedule has overwritten.


# Not an attribute of the optimizer, where each change would make a compiled step trace again.
_trails: WeakKeyDictionary[Optimizer, _Trail] = WeakKeyDictionary()


class LRScheduler(ABC):
    """Sets each group's `"lr"` when it is made, and again at each `step`.

    A subclass sets its attributes, calls this constructor last, and implements `get_lr`.
    `last_epoch` counts the calls of `step`, whether they come once an epoch or once a batch.
    Passing one other than -1 continues from there, on an optimizer that was scheduled before.
    """

    # Attributes that are not data.
    _not_saved: ClassVar[tuple[str, ...]] = ("optimizer",)
    _last_lr: list[float]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        groups = optimizer.param_groups
        if last_epoch != -1 and any("initial_lr" not in group for group in groups):
            raise ValueError(
                f'{type(self).__name__} cannot resume at {last_epoch} without "initial_lr". '
                "Load the optimizer's state_dict first."
            )
        for group in groups:
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs: list[float] = [group["initial_lr"] for group in groups]
        self.last_epoch = last_epoch + 1
        self._begin()

    @abstractmethod
    def get_lr(self) -> list[float]:
        """The rate of each group at `last_epoch`. The groups still have the rates from before."""

    def get_last_lr(self) -> list[float]:
        """The rates that this schedule last set."""
        return list(self._last_lr)

    def step(self) -> None:
        """Move on by one. Call it after the optimizer's `step`."""
        self._before_step()
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule stands. The rates themselves are in the optimizer's `state_dict`."""
        return deepcopy({k: v for k, v in vars(self).items() if k not in self._not_saved})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`. The optimizer's may be loaded before or after."""
        names = [name for name in vars(self) if name not in self._not_saved]
        if missing := [name for name in names if name not in state_dict]:
            raise ValueError(
                f"the state_dict is not from {type(self).__name__}: it has no {missing}"
            )
        saved, groups = len(state_dict["_last_lr"]), len(self.optimizer.param_groups)
        if saved != groups:
            raise ValueError(f"the state_dict is for {saved} parameter groups, not {groups}")
        vars(self).update({name: deepcopy(state_dict[name]) for name in names})
        self._resume()

    def _resume(self) -> None:
        """Give the groups the rates that were saved.

        The optimizer's own go first, since a second schedule or the user may have changed them.
        """
        if (trail := self._trail()) is not None:
            reported = self._last_lr
            self._set_rates(trail.loaded or reported)
            self._last_lr = reported

    def _trail(self) -> _Trail | None:
        """The optimizer's trail, if its rates are still as a schedule left them."""
        trail = _trails.get(self.optimizer)
        if trail is None or trail.state is not self.optimizer.state or trail.rates != self._rates():
            return None
        return trail

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise DTypeError(
                f"{type(self).__name__} schedules an optimizer, not {type(optimizer).__name__}"
            )
        self.optimizer = optimizer
        if self._trail() is None:
            rates = self._rates()
            was_scheduled = all("initial_lr" in group for group in optimizer.param_groups)
            _trails[optimizer] = _Trail(optimizer.state, rates, rates if was_scheduled else None)

    def _begin(self) -> None:
        """Set the rates for `last_epoch`, where the schedule starts or resumes."""
        self._set_rates(self.get_lr())

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        groups = self.optimizer.param_groups
        if len(rates) != len(groups):
            raise ValueError(
                f"{type(self).__name__} has rates for {len(rates)} parameter groups, not "
                f"{len(groups)}. Make the schedule after adding the last group."
            )
        trail = self._trail()
        _trails[self.optimizer] = _Trail(
            self.optimizer.state, list(rates), None if trail is None else trail.loaded
        )
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate
        self._last_lr = list(rates)

    def _before_step(self) -> None:
        if (trace := active_trace.get()) is not None:
            raise TraceError(
                f"a schedule cannot be stepped inside {trace.transform}, which runs Python once",
                hint="Step it outside. The compiled optimizer step follows the new rate.",
            )
        _trails.pop(self.optimizer, None)

    def _require(self, condition: bool, rule: str, value: object) -> None:
        if not condition:
            raise ValueError(f"{type(self).__name__} needs {rule}, not {value!r}")

    def _for_each_group(self, name: str, value: T | Sequence[T]) -> list[T]:
        count = len(self.optimizer.param_groups)
        values: list[Any] = list(value) if isinstance(value, list | tuple) else [value] * count
        self._require(len(values) == count, f"one {name}, or one for each of {count} groups", value)
        return values


class MomentumSchedule(LRScheduler):
    """A schedule that can also set each group's momentum, which for Adam is the first beta."""

    @abstractmethod
    def _momenta(self) -> list[float]:
        """The momentum of each group at `last_epoch`."""

    def _cycle_momentum(self, flag: bool) -> None:
        if flag and not {"momentum", "betas"} & self.optimizer.defaults.keys():
            name = type(self.optimizer).__name__
            raise ValueError(f"{name} has no momentum to cycle. Pass cycle_momentum=False.")
        self.cycle_momentum = flag

    def _set_rates(self, rates: Sequence[float]) -> None:
        super()._set_rates(rates)
        if self.cycle_momentum:
            for group, value in zip(self.optimizer.param_groups, self._momenta(), strict=True):
                if "betas" in group:
                    group["betas"] = (value, *group["betas"][1:])
                else:
                    group["momentum"] = value


class RelativeSchedule(LRScheduler):
    """A schedule that changes whatever rate it finds, so that several can act on one optimizer."""

    @abstractmethod
    def _next_rate(self, rate: float, base: float) -> float:
        """The rate at `last_epoch`, from the one before it and the initial one."""

    def get_lr(self) -> list[float]:
        # A group that was added later joins in from its own rate.
        groups = self.optimizer.param_groups
        return [self._next_rate(g["lr"], g.get("initial_lr") or g["lr"]) for g in groups]

    def _begin(self) -> None:
        # When resuming, the optimizer has the rates of `last_epoch` already.
        self._set_rates(self._rates() if self.last_epoch else self.get_lr())
