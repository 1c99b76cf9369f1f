import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.optim import clip_grad_norm_, clip_grad_value_
from rushlight.runtime.execution import counters


def with_gradients(*grads):
    params = [rl.zeros_like(rl.tensor(grad)).requires_grad_() for grad in grads]
    for param, grad in zip(params, grads, strict=True):
        param.grad = rl.tensor(grad)
    return params


@pytest.mark.parametrize("order", [1, 2, 3.5, np.inf])
@pytest.mark.parametrize("limit", [0.5, 100])
def test_the_norm_is_that_of_all_gradients_together(order, limit, device, rng):
    grads = [rng.normal(size=(2, 3)), rng.normal(size=4)]
    params = with_gradients(*grads)
    run = counters.plans_run
    norm = clip_grad_norm_(iter([*params, rl.ones(1, requires_grad=True)]), limit, order)
    assert counters.plans_run == run
    expected = np.linalg.norm(np.concatenate([grad.ravel() for grad in grads]), order)
    assert_allclose(norm.item(), expected)
    for param, grad in zip(params, grads, strict=True):
        assert_allclose(param.grad.numpy(), grad * min(1, limit / expected), rtol=1e-5)


def test_a_half_precision_norm_does_not_overflow(device):
    (param,) = with_gradients(np.array([30000, 40000], np.float16))
    assert clip_grad_norm_(param, 5).item() == 50000
    assert param.grad.tolist() == [3, 4]


def test_a_norm_that_is_not_finite_can_raise_before_any_change():
    (param,) = with_gradients([1.0, np.inf])
    with pytest.raises(RuntimeError, match="inf"):
        clip_grad_norm_(param, 1, error_if_nonfinite=True)
    assert param.grad.tolist() == [1, np.inf]


def test_values_are_clipped_in_place(device):
    (param,) = with_gradients([-3.0, 0.5, 3.0])
    grad = param.grad
    clip_grad_value_([param], 1)
    assert grad.tolist() == [-1, 0.5, 1]
