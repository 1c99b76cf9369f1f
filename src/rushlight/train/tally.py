"""What is added up over an epoch: the loss, the metrics, and the cost."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.distributed.collectives import all_gather, world_size
from rushlight.train.metrics import Metric
from rushlight.train.system import peak_memory_bytes


class Tally:
    """The loss and `metrics` over the items that this process has seen."""

    def __init__(self, metrics: Iterable[Metric]) -> None:
        self.metrics = [copy.copy(metric) for metric in metrics]
        for metric in self.metrics:
            metric.reset()
        self.loss_sum, self.items = 0.0, 0

    @property
    def loss(self) -> float:
        return self.loss_sum / self.items if self.items else math.nan

    def add(self, size: int, loss: float, output: Any, target: Any) -> None:
        """Take in a batch of `size` items."""
        if size:
            with rl.no_grad():
                for metric in self.metrics:
                    metric.update(output, target)
            self.loss_sum, self.items = self.loss_sum + loss * size, self.items + size

    def state_dict(self) -> dict[str, Any]:
        parts = {m.name: np.concatenate(m.parts) for m in self.metrics if m.parts}
        return {"loss_sum": self.loss_sum, "items": self.items, "metrics": parts}

    def merge(self, state: Mapping[str, Any]) -> None:
        """Take in the `state_dict` of another tally."""
        self.loss_sum, self.items = self.loss_sum + state["loss_sum"], self.items + state["items"]
        for metric in self.metrics:
            if metric.name in state["metrics"]:
                metric.merge([np.array(state["metrics"][metric.name])])

    def results(self) -> dict[str, Any]:
        """The values over all processes, each of which must call this."""
        whole = self
        if world_size() > 1:
            whole = Tally(self.metrics)
            for state in all_gather(self.state_dict()):
                whole.merge(state)
        if not whole.items:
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
