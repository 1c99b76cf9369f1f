import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rushlight as rl
from rushlight import nn
from rushlight.nn import init

FAN_IN, FAN_OUT = 20 * 5, 60 * 5


def uniform(bound):
    return stats.uniform(-bound, 2 * bound)


@pytest.mark.parametrize(
    ("fill", "options", "distribution"),
    [
        (init.uniform_, {"a": -1, "b": 3}, stats.uniform(-1, 4)),
        (init.normal_, {"mean": 2, "std": 3}, stats.norm(2, 3)),
        (init.trunc_normal_, {"mean": 1, "std": 2}, stats.truncnorm(-1.5, 0.5, 1, 2)),
        (init.xavier_uniform_, {"gain": 2}, uniform(2 * np.sqrt(6 / (FAN_IN + FAN_OUT)))),
        (init.xavier_normal_, {}, stats.norm(0, np.sqrt(2 / (FAN_IN + FAN_OUT)))),
        (init.kaiming_uniform_, {"a": 1}, uniform(np.sqrt(3 / FAN_IN))),
        (init.kaiming_normal_, {"mode": "fan_out"}, stats.norm(0, np.sqrt(2 / FAN_OUT))),
    ],
)
def test_draws_follow_their_distribution(fill, options, distribution):
    weight = nn.Parameter(rl.empty((60, 20, 5)))
    assert fill(weight, generator=rl.random.Generator(0), **options) is weight
    assert weight.is_materialized and weight.is_leaf and weight.requires_grad
    assert stats.kstest(weight.numpy().ravel(), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal_weights_have_equal_singular_values(shape, device):
    weight = init.orthogonal_(rl.empty(shape), gain=2).numpy()
    assert_allclose(np.linalg.svdvals(weight.reshape(shape[0], -1)), 2, rtol=1e-5)


def test_filling_a_view_fills_that_part_of_the_parameter(device):
    bias = nn.Parameter(rl.zeros(4))
    init.constant_(bias[1:3], 7)
    assert bias.tolist() == [0, 7, 7, 0] and bias.is_leaf


def test_impossible_requests_raise():
    with pytest.raises(ValueError, match="at least 2 axes"):
        init.xavier_uniform_(rl.empty(3))
    with pytest.raises(ValueError, match="a < b"):
        init.trunc_normal_(rl.empty(3), a=1, b=0)
    with pytest.raises(ValueError, match="nonlinearity"):
        init.calculate_gain("gelu")
