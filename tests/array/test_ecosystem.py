"""Libraries that are written for the array standard run on tensors unchanged."""

import os
import subprocess
import sys

import array_api_extra as xpx
import numpy as np
import pytest
from einops import array_api as einops
from numpy.testing import assert_allclose

import rushlight as rl


def assert_same(function, *arrays):
    """`function` gives tensors for tensors, with the values that it gives for arrays."""
    found = function(*map(rl.tensor, arrays))
    assert isinstance(found, rl.Tensor), type(found)
    assert_allclose(found.numpy(), function(*arrays), rtol=1e-7, atol=1e-9, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: einops.rearrange(x, "a (b c) -> c (a b)", c=2),
        lambda x: einops.reduce(x, "a (b c) -> a c", "max", c=2),
        lambda x: einops.repeat(x, "a b -> a (b n)", n=2),
        lambda x: einops.pack([x, x[:, 0]], "a *")[0],
        lambda x: xpx.at(x)[x > 0].set(0.0, copy=True),
        lambda x: xpx.at(x)[1:, 0].add(2.0, copy=True),
        lambda x: xpx.apply_where(x > 0, x, lambda v: v * 2, fill_value=0.0),
        lambda x: xpx.create_diagonal(x[0], offset=1),
        lambda x: xpx.kron(x, x[:2, :2]),
        lambda x: xpx.pad(x, 1),
        lambda x: xpx.setdiff1d(x[0], x[0, :2]),
        xpx.cov,
        xpx.nunique,
        xpx.sinc,
    ],
)
def test_einops_and_array_api_extra(function, device, rng):
    assert_same(function, rng.normal(size=(3, 4)))


def test_a_gradient_flows_through_such_a_library(device):
    x = rl.tensor([[1.0, 5.0], [3.0, 2.0]], requires_grad=True)
    einops.reduce(x, "a b -> a", "max").backward()
    assert x.grad.tolist() == [[0, 1], [1, 0]]


def check_scipy_and_scikit_learn():
    import sklearn
    from scipy import cluster, fft, integrate, special, stats
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.linear_model import Ridge
    from sklearn.metrics import r2_score

    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    x = rng.normal(size=(60, 5)) + labels[:, None] * rng.normal(size=5)
    y = x @ rng.normal(size=5) + rng.normal(size=60)

    assert_same(lambda x: special.logsumexp(x, axis=1), x)
    assert_same(lambda x: special.softmax(x, axis=0), x)
    assert_same(stats.zscore, x)
    assert_same(stats.skew, x)
    assert_same(lambda x, y: stats.pearsonr(x[:, 0], y).statistic, x, y)
    assert_same(integrate.trapezoid, x)
    assert_same(fft.rfft, x)
    assert_same(cluster.vq.whiten, x)

    sklearn.set_config(array_api_dispatch=True)
    assert_same(lambda x: PCA(2, svd_solver="full").fit_transform(x), x)
    assert_same(lambda x: PCA(2, svd_solver="covariance_eigh").fit_transform(x), x)
    assert_same(lambda x, c: LinearDiscriminantAnalysis().fit(x, c).predict_proba(x), x, labels)
    assert_same(lambda x, y: Ridge(solver="svd").fit(x, y).predict(x), x, y)
    assert r2_score(rl.tensor(y), rl.tensor(y + 1)) == pytest.approx(r2_score(y, y + 1))


def test_scipy_and_scikit_learn():
    # SciPy reads its switch once, when it is imported, so this needs a process of its own.
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}
    run = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


if __name__ == "__main__":
    check_scipy_and_scikit_learn()
