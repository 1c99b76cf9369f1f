"""What the losses tell a training loop about the batch that it has given them.

Most losses are means over items. `cross_entropy` and `nll_loss` divide by a count of labels, which
differs from batch to batch, so a loop that joins batches must know which part of the loss they are.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from rushlight.array import api as rl
from rushlight.tensors import autograd
from rushlight.tensors.extension import (
    Quotients,
    active_trace,
    grad_enabled,
    selected_axes,
    setting,
    share_base,
)
from rushlight.tensors.recording import NeedsEachStep
from rushlight.tensors.tensor import Tensor


class LabelMean(NamedTuple):
    """A mean over labels, as a part of a loss: `loss = rest + slope * factor * value`."""

    value: Tensor | float
    total_weight: Tensor | float  # Of its labels. Where that is 0, `value` was divided by 1.
    slope: Tensor | float = 1.0
    factor: Tensor | float = 1.0


class Ledger:
    """The calls of the losses on one batch of `columns`.

    Its `k`-th mean over labels is multiplied by `factors[k]`. With `probing`, the slope of each is
    found even where gradients are off.
    """

    def __init__(
        self, columns: Iterable[Tensor] = (), factors: Tensor | None = None, probing: bool = False
    ) -> None:
        self._columns, self._factors, self._probing = list(columns), factors, probing
        self._trace = active_trace.get()
        self._quotients = Quotients(self._columns)
        self._means: list[tuple[LabelMean, Tensor, Tensor | None]] = []
        # The labels and the `ignore_index` of each loss over classes.
        self.labels: list[tuple[Tensor, int]] = []
        # The input of each binary loss, and the value above which it says "yes".
        self.scores: list[tuple[Tensor, float]] = []

    @contextmanager
    def open(self, *, by_hand: bool) -> Iterator[None]:
        """Hear the losses, and with `by_hand` also watch for divisions by a count."""
        watching = self._quotients.watching() if by_hand else nullcontext()
        with setting(_ledger, self), setting(grad_enabled, grad_enabled.get()), watching:
            yield

    def with_quotients(self, loss: Any) -> Any:
        """`loss`, with those of its terms entered that are means written by hand."""
        enter = partial(self.add_mean, probing=True)
        return self._quotients.replaced(loss, enter) if isinstance(loss, Tensor) else loss

    def spans_batch(self, labels: Tensor) -> bool:
        """False for one item's labels, as in `target[i]`, whose mean is that item's own loss."""
        taken = selected_axes(labels)
        for column in self._columns:
            if taken is not None and column.ndim and share_base(column, labels):
                whole = selected_axes(column)
                items = 0 if whole is None else whole[0]
                if items is not None and items not in taken:
                    return False
        return True

    def add_mean(self, value: Tensor, total_weight: Tensor, probing: bool = False) -> Tensor:
        """Enter a mean over labels, and give what the loss goes on with."""
        entry, result = LabelMean(value.detach().copy(), total_weight), value
        if self._factors is not None and len(self._means) < len(self._factors):
            factor = self._factors[len(self._means)]
            entry, result = entry._replace(factor=factor), value * factor.astype(value.dtype)
        probe = None
        if probing or self._probing or value.requires_grad:
            grad_enabled.set(True)  # Until `open` ends, so the model before this has no history.
            # A leaf, unlike the mean itself, can be differentiated for from outside `checkpoint`.
            probe = rl.zeros_like(entry.value).requires_grad_()
            result = result + probe
        self._means.append((entry, result, probe))
        return result

    def means_in(self, loss: object) -> list[LabelMean]:
        """Each mean that was entered, with the slope of `loss` along it."""
        probes = [probe for _, _, probe in self._means if probe is not None]
        slopes = {}
        if probes and isinstance(loss, Tensor) and loss.requires_grad:
            slopes = dict(zip(probes, autograd.grad(loss, probes, allow_unused=True), strict=True))
        found = []
        for entry, result, probe in self._means:
            slope = None if probe is None else slopes.get(probe)
            found.append(entry._replace(slope=float(loss is result) if slope is None else slope))
        return found


_ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


def unheard() -> setting[Ledger | None]:
    """A context in which the losses write to no ledger."""
    return setting(_ledger, None)


def _is_unheard() -> bool:
    return _ledger.get() is None


def open_ledger(*, for_mean: bool = False) -> Ledger | None:
    """The ledger that a loss writes to, if there is one."""
    ledger, trace = _ledger.get(), active_trace.get()
    if ledger is not None and trace is ledger._trace:
        return ledger
    if for_mean and trace is not None and trace.transform == "compile":
        # A replay would write nothing, so it may stand in only for calls that no ledger hears.
        trace.guard(_is_unheard)
        if ledger is not None:
            trace.forbid_replay(
                "it takes a mean over labels, which a Learner must count "
                "(leave it plain, and pass compile=True to the Learner)"
            )
            return ledger
    if for_mean and ledger is not None and trace is not None and trace.transform == "scan":
        raise NeedsEachStep  # Each step has a count of its own.
    return None  # Under `vmap` the tensors are stand-ins for one example.
