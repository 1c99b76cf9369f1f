"""What is added up over an epoch: the loss, the metrics, and the cost."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.distributed.collectives import all_gather, world_size
from rushlight.train.metrics import Metric
from rushlight.train.outcomes import BY_ITEMS, Outcome, mean_of, padded_sum, sums_of
from rushlight.train.reporting.system import peak_memory_bytes


class Tally:
    """The loss and `metrics` over the items that this process has seen."""

    def __init__(self, metrics: Iterable[Metric]) -> None:
        self.metrics = [copy.copy(metric) for metric in metrics]
        for metric in self.metrics:
            metric.reset()
        self._sums = np.zeros(2)  # Of the loss, as `sums_of` gives them.
        self._clues: set[str] = set()

    @property
    def loss(self) -> float:
        return mean_of(self._sums)

    def add(self, size: int, outcome: Outcome) -> None:
        """Take in a batch of `size` items."""
        if size:
            with rl.no_grad():
                for metric in self.metrics:
                    metric.reading = outcome.reading
                    metric.update(outcome.output, outcome.target)
            means = [] if BY_ITEMS in self._clues else outcome.means
            self._sums = padded_sum(self._sums, sums_of(float(outcome.loss), size, means))

    def state_dict(self) -> dict[str, Any]:
        parts = {m.name: np.concatenate(m.parts) for m in self.metrics if m.parts}
        loss_sum, items, *label_sums = self._sums.tolist()
        return {
            "loss_sum": loss_sum,
            "items": int(items),
            "label_sums": label_sums,
            "metrics": parts,
            "clues": {
                "loss": sorted(self._clues),
                **{m.name: sorted(m.clues) for m in self.metrics},
            },
        }

    def merge(self, state: Mapping[str, Any]) -> None:
        """Take in the `state_dict` of another tally."""
        sums = [state["loss_sum"], state["items"], *state["label_sums"]]
        self._sums = padded_sum(self._sums, np.array(sums))
        self._clues.update(state["clues"].get("loss", ()))
        for metric in self.metrics:
            metric.clues |= frozenset(state["clues"].get(metric.name, ()))
            if metric.name in state["metrics"]:
                metric.merge([np.array(state["metrics"][metric.name])])

    def results(self) -> dict[str, Any]:
        """The values over all processes, each of which must call this."""
        whole = self
        if world_size() > 1:
            whole = Tally(self.metrics)
            for state in all_gather(self.state_dict()):
                whole.merge(state)
        if not whole._sums[1]:
            raise ValueError(
                "the data gave no batches. It may be empty, shorter than one batch with "
                "drop_last=True, or an iterator that has been used up."
            )
        return {"loss": whole.loss, **{metric.name: metric.compute() for metric in whole.metrics}}


class Meter:
    """The speed of this process, and its use of processor and memory, from now on."""

    def __init__(self) -> None:
        self.items = 0
        self._wall, self._processor = time.perf_counter(), time.process_time()

    @property
    def items_per_second(self) -> float:
        return self.items / (time.perf_counter() - self._wall)

    def costs(self) -> dict[str, float | None]:
        seconds = time.perf_counter() - self._wall
        return {
            "seconds": seconds,
            "cpu_percent": 100 * (time.process_time() - self._processor) / seconds,
            "peak_memory_bytes": peak_memory_bytes(),
        }
