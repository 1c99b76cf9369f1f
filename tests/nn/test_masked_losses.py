"""A class that is impossible costs nothing where it has no share, and sends back no NaN."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.nn import functional as F

T = rl.tensor
MASKED = [[-np.inf, 0.5, -1.0], [-np.inf, 2.0, 0.0]]
SHARES = [[0, 0.25, 0.75], [0, 1.0, 0]]
LOG_SHARES = [[-np.inf, -1.0, -0.5], [-np.inf, 0.0, -np.inf]]


def logs(x):
    return F.log_softmax(x, axis=1)


LOSSES = {
    "shares": lambda x: F.cross_entropy(x, T(SHARES)),
    "weighted shares": lambda x: F.cross_entropy(x, T([[0.5, 0.5, 0]] * 2), T([0.0, 1, 2])),
    "labels": lambda x: F.cross_entropy(x, T([1, -100]), T([1.0, 2, 3])),
    "weightless label": lambda x: F.cross_entropy(x, T([0, 2]), T([0.0, 1, 2])),
    "smoothing": lambda x: F.cross_entropy(x, T([1, 2]), T([0.0, 1, 2]), label_smoothing=0.1),
    "nll": lambda x: F.nll_loss(logs(x), T([0, 2]), T([0.0, 1, 2])),
    "kl": lambda x: F.kl_div(logs(x), T(SHARES)),
    "log kl": lambda x: F.kl_div(logs(x), T(LOG_SHARES), log_target=True),
    "kl to itself": lambda x: F.kl_div(logs(x * 0.5), logs(x), log_target=True),
    "kl to a softmax": lambda x: F.kl_div(logs(x * 0.5), F.softmax(x, axis=1)),
    "shares that learn": lambda x: F.cross_entropy(x * 0.5, F.softmax(x, axis=1)),
    "binary no": lambda x: F.binary_cross_entropy_with_logits(x, T(SHARES)),
    "binary yes": lambda x: F.binary_cross_entropy_with_logits(
        -x, 1 - T(SHARES), pos_weight=T([1.0, 2, 3])
    ),
    "binary weightless": lambda x: F.binary_cross_entropy_with_logits(
        x, rl.ones((2, 3)), T([0.0, 1, 2])
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_an_infinite_logit_is_the_limit_of_finite_ones(name, device):
    masked, far = T(MASKED), T(np.maximum(MASKED, -120).astype(np.float32))
    for function in (LOSSES[name], rl.grad(LOSSES[name])):
        expected = function(far).numpy()
        assert_allclose(function(masked).numpy(), expected, atol=1e-6, equal_nan=False)


def test_an_impossible_class_with_a_share_costs_infinity():
    x = T(MASKED)
    assert F.cross_entropy(x, rl.full((2, 3), 1 / 3)).item() == np.inf
    assert F.cross_entropy(x, T([0, 1]), label_smoothing=1.0).item() == np.inf
    assert F.binary_cross_entropy_with_logits(x, rl.ones((2, 3))).item() == np.inf


def test_nan_is_not_hidden_by_a_share_of_zero():
    assert np.isnan(F.binary_cross_entropy_with_logits(T([np.nan]), T([0.0]), T([0.0])).item())
