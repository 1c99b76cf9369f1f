"""The composite functions plan a few times for any number of shapes, and draw as they should."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.nn import functional as F


def drawn(*shape):
    return rl.tensor(np.random.default_rng(0).normal(size=shape).astype(np.float32))


def ctc(n):
    targets = rl.tensor(np.ones((3, n // 4), int))
    return drawn(n, 3, 5), lambda x: F.ctc_loss(x, targets, [n, n - 1, n], [2, 1, n // 4])


def warp(n):
    image = drawn(2, 3, n, n + 3)
    return drawn(2, 2, 3), lambda x: F.grid_sample(image, F.affine_grid(x, image.shape)).sum()


def pool(n):
    return drawn(2, 3, n, 2 * n + 1), lambda x: (F.adaptive_avg_pool2d(x, 17) ** 2).sum()


@pytest.mark.parametrize("problem", [ctc, warp, pool])
def test_new_shapes_take_few_plans(problem, counting):
    def run(sizes):
        for n in sizes:
            x, loss = problem(n)
            rl.grad(loss)(x).materialize()

    run(range(19, 23))
    with counting() as work:
        run(range(23, 34))
    assert work.plans_made <= 2


@pytest.mark.parametrize(("length", "count"), [(30, 7), (5, 13), (10, 4), (1, 3)])
def test_uneven_bins_have_their_means_and_second_derivatives(length, count):
    means = np.zeros((count, length))
    for row, edges in zip(means, np.arange(count)[:, None] + [0, 1], strict=True):
        start, stop = edges * length / count
        row[int(start) : int(np.ceil(stop))] = 1 / (np.ceil(stop) - int(start))
    x = drawn(1, length).to("reference")
    assert_allclose(F.adaptive_avg_pool1d(x, count).numpy(), x.numpy() @ means.T, atol=1e-6)
    curvature = rl.hessian(lambda x: (F.adaptive_avg_pool1d(x, count) ** 2).sum() / 2)(x)
    assert_allclose(curvature[0, :, 0].numpy(), means.T @ means, atol=1e-6)


def test_an_infinity_stays_in_its_own_bin_and_inside_its_image():
    x = rl.tensor([[[[np.inf, 1.0, 2.0, 3.0, 5.0]]]])
    assert F.adaptive_avg_pool2d(x, (1, 3)).tolist() == [[[[np.inf, 2.0, 4.0]]]]
    assert F.grid_sample(x, rl.tensor([[[[-3.0, 0.0], [1e30, 0.0]]]])).tolist() == [[[[0, 0]]]]


def test_ctc_ignores_padding_and_an_impossible_target_spoils_no_gradient():
    x = F.log_softmax(drawn(4, 2, 3), 2).to("reference")
    x[3, 0] = np.nan
    targets = rl.tensor([[1, 2, -7], [1, 1, 1]], device="reference")
    losses = F.ctc_loss(x.requires_grad_(), targets, [3, 4], [2, 3], reduction="none")
    losses.sum().backward()
    assert losses.tolist() == [F.ctc_loss(x[:3, 0], targets[0, :2], 3, 2, 0, "sum").item(), np.inf]
    assert rl.isfinite(x.grad).all() and not x.grad[:, 1].any()


def test_random_layers_have_their_distributions():
    rl.random.seed(0)
    x = rl.random.normal(size=(40, 50, 20), device="reference")
    for y in (F.alpha_dropout(x, 0.3, True), F.feature_alpha_dropout(x, 0.3, True)):
        assert_allclose([y.mean().item(), y.std(correction=0).item()], [0, 1], atol=0.05)
    kept = (F.dropout1d(x, 0.25) != 0).astype(rl.float32).mean(axis=2).numpy()
    assert set(kept.flat) == {0, 1} and kept.mean() == pytest.approx(0.75, abs=0.04)
    slopes = (F.rrelu(-abs(x), 0.1, 0.3, True) / -abs(x)).numpy()
    assert_allclose(np.quantile(slopes, [0, 0.5, 1]), [0.1, 0.2, 0.3], atol=0.01)
    shares = rl.tensor([[0.1, 0.2, 0.7]] * 5000, device="reference")
    picks = F.gumbel_softmax(rl.log(shares), tau=0.3, hard=True).numpy()
    assert set(picks.flat) == {0, 1}
    assert_allclose(picks.mean(axis=0), [0.1, 0.2, 0.7], atol=0.03)
