import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn import metrics as oracle

import rushlight as rl
from rushlight import train

KINDS = ["classes", "absent class", "binary", "column", "labels", "predicted"]


def sample(kind, rng):
    """An output with many ties, its target, and the decisions that it stands for."""
    shape = {"binary": (60,), "column": (60, 1)}.get(kind, (60, 5))
    output = rng.integers(-4, 5, shape).astype(np.float32) / 2
    if kind in ("binary", "column", "labels"):
        target = rng.integers(2, size=shape).astype(np.float32)
        return output, target, (output > 0).squeeze()
    target = np.sort(rng.integers(5, size=60))
    if kind == "absent class":
        output[:, 2], target[target == 2] = -9, 1
    if kind == "predicted":  # The first batches do not show how many classes there are.
        output = np.sort(output.argmax(axis=1))
        return output, target, output
    return output, target, output.argmax(axis=1)


def in_batches(metric, output, target):
    for rows in np.split(np.arange(len(target)), [1, 1, 25]):
        metric.update(rl.tensor(output[rows]), rl.tensor(target[rows]))
    return metric.compute()


@pytest.mark.parametrize("kind", KINDS)
def test_accuracy_and_hamming_loss(kind, rng):
    output, target, chosen = sample(kind, rng)
    for ours, theirs in (
        (train.Accuracy, oracle.accuracy_score),
        (train.HammingLoss, oracle.hamming_loss),
    ):
        assert_allclose(in_batches(ours(), output, target), theirs(target.squeeze(), chosen))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("average", ["binary", "micro", "macro", "weighted", None])
def test_precision_recall_and_f_beta(kind, average, rng):
    output, target, chosen = sample(kind, rng)
    ours = [
        train.Precision(average=average),
        train.Recall(average=average),
        train.FBeta(0.5, average=average),
    ]
    if average == "binary" and kind not in ("binary", "column"):
        with pytest.raises(ValueError, match="more than two classes"):
            in_batches(ours[0], output, target)
        return
    labels = range(5) if (kind, average) == ("absent class", None) else None
    expected = oracle.precision_recall_fscore_support(
        target.squeeze(), chosen, beta=0.5, average=average, labels=labels, zero_division=0
    )
    assert_allclose([in_batches(metric, output, target) for metric in ours], expected[:3])


@pytest.mark.parametrize("kind", ["classes", "binary", "predicted"])
def test_confusion_matrix(kind, rng):
    output, target, chosen = sample(kind, rng)
    expected = oracle.confusion_matrix(target, chosen)
    assert_allclose(in_batches(train.ConfusionMatrix(), output, target), expected)


@pytest.mark.parametrize("k", [1, 2, 4])
def test_top_k(k, rng):
    output, target, _ = sample("classes", rng)
    expected = oracle.top_k_accuracy_score(target, output, k=k)
    assert_allclose(in_batches(train.TopKAccuracy(k), output, target), expected)


@pytest.mark.parametrize("kind", ["binary", "column", "labels"])
def test_auroc_with_ties(kind, rng):
    output, target, _ = sample(kind, rng)
    assert_allclose(in_batches(train.AUROC(), output, target), oracle.roc_auc_score(target, output))


def test_auroc_of_classes(rng):
    logits, target = rng.normal(size=(60, 4)), rng.integers(4, size=60)
    chances = softmax(logits, axis=1)
    expected = oracle.roc_auc_score(target, chances, multi_class="ovr")
    assert_allclose(in_batches(train.AUROC(), logits, target), expected)
    assert_allclose(in_batches(train.AUROC(from_logits=False), chances, target), expected)
    with pytest.raises(ValueError, match="from_logits=False"):
        in_batches(train.AUROC(), chances, target)
    assert math.isnan(in_batches(train.AUROC(), logits, np.minimum(target, 2)))


def test_positions_count_and_ignored_targets_do_not(rng):
    output, target = rng.normal(size=(30, 4, 7)), rng.integers(4, size=(30, 7))
    target[:, 5:] = -100
    expected = np.mean(output.argmax(axis=1)[:, :5] == target[:, :5])
    assert_allclose(in_batches(train.Accuracy(), output, target), expected)


def test_probabilities_take_a_threshold_and_reset_forgets():
    metric = train.Accuracy(threshold=0.5)
    metric.update([0.2, 0.7, 0.6], [0, 1, 0])
    assert metric.compute() == 2 / 3
    metric.reset()
    assert math.isnan(metric.compute())


@pytest.mark.parametrize(
    ("output", "target", "message"),
    [
        (np.zeros((3, 4)), [0, 1], "extra axis"),
        (np.zeros((2, 4)), [0, 4], "from 0 to 3; got 4"),
        (np.zeros(2), [1, -1], "from 0 to 1; got -1"),
        (np.zeros((1, 2)), [[0.9, 0.1]], "whole numbers"),
    ],
)
def test_unfit_targets_raise(output, target, message):
    with pytest.raises(ValueError, match=message):
        train.Accuracy().update(output, target)


@pytest.mark.parametrize(
    "kind",
    [
        train.Accuracy,
        train.HammingLoss,
        train.ConfusionMatrix,
        train.AUROC,
        partial(train.TopKAccuracy, 2),
        partial(train.Precision, average="macro"),
        partial(train.Recall, average="macro"),
        partial(train.FBeta, average="macro"),
    ],
)
def test_ignore_index_leaves_targets_out(kind, rng):
    output, target = rng.normal(size=(60, 3)), rng.integers(3, size=60).astype(np.uint8)
    target[::4] = 255
    expected = kind()
    expected.update(output[target < 3], target[target < 3])
    assert_allclose(in_batches(kind(ignore_index=255), output, target), expected.compute())
    with pytest.raises(ValueError, match="pass ignore_index"):
        kind().update(output, target)


def test_scores_that_could_all_be_probabilities_need_a_threshold():
    metric = train.Accuracy()
    metric.update([0.0, 1.0, 0.8], [0, 1, 1])
    assert metric.compute() == 1  # Either reading gives this.
    metric.update([0.3], [0])
    with pytest.raises(ValueError, match="threshold=0.5 for probabilities"):
        metric.compute()
    metric.update([-2.0], [0])
    assert metric.compute() == 4 / 5
