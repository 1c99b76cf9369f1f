"""Metrics over many batches. Those for classification are defined as in scikit-learn.

They read a model's `output` by how its shape relates to the `target`'s:

| output | target | meaning |
|---|---|---|
| `(n, classes, ...)` | integers `(n, ...)` | a score for each class; the highest wins |
| floats `(n,)` or `(n, 1)` | 0 or 1, `(n,)` or `(n, 1)` | binary: positive above `threshold` |
| `(n, labels)` | 0 or 1, `(n, labels)` | multi-label: each one binary |
| integers `(n,)` | integers `(n,)` | the predicted classes themselves |

`threshold` is 0 for logits and 0.5 for probabilities. Targets equal to `ignore_index` are left out.
In a `Learner` both default to what the loss says. Otherwise `ignore_index` is -100, and scores are
logits; if they could all be probabilities, `compute` asks for a `threshold`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rushlight.data.collate import map_columns
from rushlight.data.datasets import positive
from rushlight.ir.errors import ShapeError
from rushlight.nn.functional.ledger import Ledger
from rushlight.tensors.tensor import Tensor
from rushlight.train.outcomes import BY_ITEMS, Reading, mean_of, padded_sum, sums_of, tensors_in

Array = NDArray[Any]
Averaging = Literal["binary", "micro", "macro", "weighted"] | None

IGNORED = -100
_ARE_LOGITS, _MAY_BE_PROBABILITIES = "are_logits", "may_be_probabilities"
# Probabilities in bfloat16 add up to 1 within this.
_PROBABILITY_SLACK = 0.01


class Metric(ABC):
    """A value that is built up batch by batch. Define `measure` and `finish`.

    >>> accuracy = rl.train.Accuracy()
    >>> accuracy.update(rl.tensor([[2.0, 1.0], [0.0, 3.0]]), rl.tensor([0, 0]))
    >>> accuracy.update(rl.tensor([[0.0, 1.0], [1.0, 0.0]]), rl.tensor([1, 0]))
    >>> accuracy.compute()
    0.75
    """

    higher_is_better: bool | None = True
    # A `Learner` sets this before each update.
    reading = Reading()
    # What the batches so far have shown about the meaning of the output.
    clues: frozenset[str] = frozenset()

    def __init__(self, name: str) -> None:
        self.name = name
        self.parts: list[Array] = []

    @abstractmethod
    def measure(self, output: Any, target: Any) -> Array:
        """Statistics of one batch, which add up over batches."""

    @abstractmethod
    def finish(self, total: Array) -> Any:
        """The metric, from the sum of the statistics."""

    def update(self, output: Any, target: Any) -> None:
        """Take in one batch."""
        self.merge([self.measure(output, target)])

    def merge(self, parts: Iterable[Array]) -> None:
        """Take in the `parts` of a like metric, which saw other batches."""
        for part in parts:
            self.parts = [padded_sum(self.parts[0], part) if self.parts else part]

    def compute(self) -> Any:
        """The value over all batches since `reset`, or NaN if there were none."""
        return self.finish(np.concatenate(self.parts)) if self.parts else math.nan

    def reset(self) -> None:
        self.parts, self.clues = [], frozenset()


class _Ratio(Metric):
    """A metric whose statistics are a sum and a count."""

    def finish(self, total: Array) -> float:
        return float(total[0] / total[1]) if total[1] else math.nan


class Mean(Metric):
    """The mean of `function(output, target)` over batches, each weighed by its length.

    A mean over labels, such as `cross_entropy` or `hits.sum() / mask.sum()`, weighs by those
    instead. So does any result, if you say which `ignore_index` it leaves out of its own mean.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        name: str | None = None,
        *,
        higher_is_better: bool | None = None,
        ignore_index: int | None = None,
    ) -> None:
        super().__init__(name or getattr(function, "__name__", type(function).__name__))
        self.function, self.higher_is_better = function, higher_is_better
        self.ignore_index = ignore_index

    def measure(self, output: Any, target: Any) -> Array:
        ledger = Ledger(tensors_in(target))
        with ledger.open(by_hand=self.ignore_index is None):
            result = ledger.with_quotients(self.function(output, target))
        if self.ignore_index is not None:
            count = int((_array(target) != np.int64(self.ignore_index)).sum())
            return sums_of(float(_array(result).mean(dtype=np.float64)) if count else 0, count, ())
        value = float(_array(result).mean(dtype=np.float64))
        lengths: list[int] = []
        map_columns(
            lambda column: lengths.append(len(column)), output if target is None else target
        )
        means = [mean for mean in ledger.means_in(result) if float(mean.slope)]
        return sums_of(value, lengths[0], [] if BY_ITEMS in self.clues else means)

    def finish(self, total: Array) -> float:
        return mean_of(total)


def _array(x: Any) -> Array:
    array = x.detach().numpy() if isinstance(x, Tensor) else np.asarray(x)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _aligned(name: str, output: Any, target: Any, ignored: int) -> tuple[Array, Array]:
    """One row of `output` and of integer `target` for each example that counts."""
    scores, truth = _array(output), _array(target)
    if scores.ndim == 2 and scores.shape[1] == 1:
        scores = scores[:, 0]
    if truth.ndim == 2 and truth.shape[1] == 1 and scores.ndim <= 2:
        truth = truth[:, 0]
    if scores.ndim > 1 and scores.shape[:1] + scores.shape[2:] == truth.shape:
        scores, truth = np.moveaxis(scores, 1, -1).reshape(-1, scores.shape[1]), truth.ravel()
        limit: float = scores.shape[1]
    elif scores.shape == truth.shape and truth.ndim:
        limit = math.inf if truth.ndim == 1 and scores.dtype.kind in "iu" else 2
        if truth.ndim > 2:
            scores, truth = (x.reshape(len(x), math.prod(x.shape[1:])) for x in (scores, truth))
    else:
        raise ShapeError(
            f"{name} needs an output of the target's shape, or with classes on an extra axis 1",
            got={"output": _array(output).shape, "target": _array(target).shape},
        )
    if truth.ndim == 1 and not (kept := truth != np.int64(ignored)).all():
        scores, truth = scores[kept], truth[kept]
    if (wrong := ~((truth >= 0) & (truth < limit) & (np.floor(truth) == truth))).any():
        raise ValueError(
            f"{name} needs targets that are whole numbers from 0 to {limit - 1}; "
            f"got {truth[wrong][0]}"
            + (". To leave such targets out, pass ignore_index." if truth.ndim == 1 else "")
        )
    return scores, truth.astype(np.int64)


class _OnLabels(Metric):
    """A metric of classification, which leaves out some targets."""

    def __init__(self, name: str, ignore_index: int | None) -> None:
        super().__init__(name)
        self.ignore_index = ignore_index

    def aligned(self, output: Any, target: Any) -> tuple[Array, Array]:
        choices = (self.ignore_index, self.reading.ignore_index, IGNORED)
        return _aligned(self.name, output, target, next(x for x in choices if x is not None))

    def require_logits(self, evidence_and_repair: str) -> None:
        """Judged over all batches, since a few logits may well look like probabilities."""
        if _MAY_BE_PROBABILITIES in self.clues and _ARE_LOGITS not in self.clues:
            raise ValueError(
                f"{self.name} cannot tell logits from probabilities: {evidence_and_repair}"
            )


class _OnDecisions(_OnLabels):
    """A metric of which classes were chosen, whatever the scores were."""

    def __init__(self, name: str, threshold: float | None, ignore_index: int | None) -> None:
        super().__init__(name, ignore_index)
        self.threshold = threshold

    def decide(self, output: Any, target: Any) -> tuple[Array, Array, int]:
        """The predicted and the true labels, and the number of classes."""
        scores, truth = self.aligned(output, target)
        if scores.ndim > truth.ndim:
            return scores.argmax(axis=1), truth, scores.shape[1]
        if truth.ndim == 1 and scores.dtype.kind in "iu":
            return scores.astype(np.int64), truth, 1 + int(np.max([scores, truth], initial=1))
        threshold = self.reading.threshold if self.threshold is None else self.threshold
        if threshold is None:
            threshold = 0.0
            if ((scores < 0) | (scores > 1)).any():
                self.clues |= {_ARE_LOGITS}
            elif ((scores > 0) & (scores <= 0.5)).any():
                self.clues |= {_MAY_BE_PROBABILITIES}
        return (scores > threshold).astype(np.int64), truth, 2

    def compute(self) -> Any:
        self.require_logits(
            "every score is from 0 to 1. "
            "Pass threshold=0.5 for probabilities, or threshold=0 for logits."
        )
        return super().compute()


class Accuracy(_OnDecisions, _Ratio):
    """The share of examples that are right. With several labels, all must be."""

    def __init__(
        self,
        *,
        threshold: float | None = None,
        ignore_index: int | None = None,
        name: str = "accuracy",
    ) -> None:
        super().__init__(name, threshold, ignore_index)

    def measure(self, output: Any, target: Any) -> Array:
        predicted, truth, _ = self.decide(output, target)
        right = (predicted == truth).all(axis=tuple(range(1, truth.ndim)))
        return np.array([right.sum(), right.size])


class HammingLoss(_OnDecisions, _Ratio):
    """The share of labels that are wrong."""

    higher_is_better = False

    def __init__(
        self,
        *,
        threshold: float | None = None,
        ignore_index: int | None = None,
        name: str = "hamming_loss",
    ) -> None:
        super().__init__(name, threshold, ignore_index)

    def measure(self, output: Any, target: Any) -> Array:
        predicted, truth, _ = self.decide(output, target)
        return np.array([(predicted != truth).sum(), truth.size])


class TopKAccuracy(_OnLabels, _Ratio):
    """The share of examples whose class is among the `k` best. Of equals, the later is better."""

    def __init__(
        self, k: int = 5, *, ignore_index: int | None = None, name: str | None = None
    ) -> None:
        super().__init__(name or f"top_{k}", ignore_index)
        self.k = positive("k", k)

    def measure(self, output: Any, target: Any) -> Array:
        scores, truth = self.aligned(output, target)
        if scores.ndim == truth.ndim:
            raise ShapeError(
                f"{self.name} needs a score for each class, and one class for each example",
                got={"output": scores.shape, "target": truth.shape},
            )
        own = np.take_along_axis(scores, truth[:, None], axis=1)
        later = np.arange(scores.shape[1]) > truth[:, None]
        ahead = ~np.where(later, scores < own, scores <= own)  # So NaN is never a hit.
        return np.array([(ahead.sum(axis=1) < self.k).sum(), len(truth)])


class ConfusionMatrix(_OnDecisions):
    """Counts, with a row for each true class and a column for each predicted one."""

    higher_is_better = None

    def __init__(
        self,
        *,
        threshold: float | None = None,
        ignore_index: int | None = None,
        name: str = "confusion",
    ) -> None:
        super().__init__(name, threshold, ignore_index)

    def measure(self, output: Any, target: Any) -> Array:
        predicted, truth, classes = self.decide(output, target)
        if truth.ndim > 1:
            raise ShapeError(
                f"{self.name} needs one class for each example", got={"target": truth.shape}
            )
        counts = np.bincount(truth * classes + predicted, minlength=classes**2)
        return counts.reshape(classes, classes)

    def finish(self, total: Array) -> Array:
        return total


class FBeta(_OnDecisions):
    """The harmonic mean of precision and recall, in which recall weighs `beta**2` times as much.

    `average` is "binary" for class 1 of two, "macro" for the mean over the classes that occur,
    "weighted" for that mean by their frequency, "micro" for pooled counts, or `None` for an array
    by class. A score of 0 / 0 is 0.
    """

    def __init__(
        self,
        beta: float = 1.0,
        *,
        average: Averaging = "binary",
        threshold: float | None = None,
        ignore_index: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name or f"f{beta:g}", threshold, ignore_index)
        if not beta >= 0:
            raise ValueError(f"{self.name} needs a beta of at least 0; got {beta}")
        if average not in ("binary", "micro", "macro", "weighted", None):
            raise ValueError(
                f'average must be "binary", "micro", "macro", "weighted" or None; got {average!r}'
            )
        self.beta, self.average = beta, average

    def measure(self, output: Any, target: Any) -> Array:
        """For each class: its hits, predictions and examples, and whether it counts in a mean."""
        predicted, truth, classes = self.decide(output, target)
        if self.average == "binary" and (classes > 2 or truth.ndim > 1):
            raise ValueError(
                f"{self.name} got more than two classes. "
                'Choose average="macro", "weighted", "micro" or None.'
            )
        if truth.ndim > 1:
            flags = (predicted & truth, predicted, truth, np.ones_like(truth))
            return np.stack([x.sum(axis=0) for x in flags])
        labels = (truth[predicted == truth], predicted, truth, np.concatenate([predicted, truth]))
        return np.stack([np.bincount(x, minlength=classes) for x in labels])

    def finish(self, total: Array) -> float | Array:
        hits, predicted, actual, occurs = (
            total.sum(1, keepdims=True) if self.average == "micro" else total
        )
        share = 1 / (1 + self.beta**2)
        expected = share * predicted + (1 - share) * actual
        scores = np.divide(hits, expected, out=np.zeros(len(hits)), where=expected > 0)
        if self.average is None:
            return scores  # type: ignore[no-any-return]
        if self.average == "binary":
            return float(scores[1])
        weights = actual if self.average == "weighted" else occurs > 0
        return float(np.average(scores, weights=weights)) if weights.any() else 0.0


class Precision(FBeta):
    """The share of a class's predictions that are right. `average` is as for `FBeta`."""

    def __init__(
        self,
        *,
        average: Averaging = "binary",
        threshold: float | None = None,
        ignore_index: int | None = None,
        name: str = "precision",
    ) -> None:
        super().__init__(
            0, average=average, threshold=threshold, ignore_index=ignore_index, name=name
        )


class Recall(FBeta):
    """The share of a class's examples that are found. `average` is as for `FBeta`."""

    def __init__(
        self,
        *,
        average: Averaging = "binary",
        threshold: float | None = None,
        ignore_index: int | None = None,
        name: str = "recall",
    ) -> None:
        super().__init__(
            math.inf, average=average, threshold=threshold, ignore_index=ignore_index, name=name
        )


class AUROC(_OnLabels):
    """The area under the ROC curve. It keeps every score, so it is exact.

    With several classes or labels it is the mean over each against the rest; class scores go
    through a softmax first unless `from_logits` is off. It is NaN while a class has no example.
    """

    def __init__(
        self,
        *,
        from_logits: bool | None = None,
        ignore_index: int | None = None,
        name: str = "auroc",
    ) -> None:
        super().__init__(name, ignore_index)
        self.from_logits = from_logits

    def measure(self, output: Any, target: Any) -> Array:
        """Scores and flags, as `(examples, 2, labels)`."""
        scores, truth = self.aligned(output, target)
        scores = scores.astype(np.float64)
        if scores.ndim > truth.ndim:
            if self.from_logits is None and len(scores):
                is_whole = abs(scores.sum(axis=1) - 1) < _PROBABILITY_SLACK
                are_chances = (scores >= 0).all() and is_whole.all()
                self.clues |= {_MAY_BE_PROBABILITIES if are_chances else _ARE_LOGITS}
            if self.from_logits is not False:
                scores = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
            truth = truth[:, None] == np.arange(scores.shape[1])
        elif truth.max(initial=0) > 1:
            raise ValueError(f"{self.name} needs scores, not predicted classes")
        pairs = np.stack([scores, truth], axis=1)
        return pairs if pairs.ndim == 3 else pairs[..., None]

    def merge(self, parts: Iterable[Array]) -> None:
        self.parts += parts

    def compute(self) -> Any:
        self.require_logits(
            "each example's scores add up to 1. "
            "Pass from_logits=False for probabilities, or from_logits=True for logits."
        )
        return super().compute()

    def finish(self, total: Array) -> float:
        return float(
            np.mean([_area(scores, flags > 0) for scores, flags in total.transpose(2, 1, 0)])
        )


def _area(scores: Array, flags: Array) -> float:
    """The chance that a positive outscores a negative, where a tie counts half."""
    positives, negatives = scores[flags], np.sort(scores[~flags])
    if not (positives.size and negatives.size) or np.isnan(scores).any():
        return math.nan
    beaten = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    return float(beaten.sum() / (2 * positives.size * negatives.size))
