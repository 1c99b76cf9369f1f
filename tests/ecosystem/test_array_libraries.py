"""Libraries that are written for the Array API take tensors and give tensors back."""

import array_api_extra as xpx
import einops
import numpy as np
import pytest
from einops import array_api
from numpy.testing import assert_allclose
from scipy import cluster, fft, integrate, signal, special, stats

import rushlight as rl

CALLS = {
    "scipy.special.logsumexp": lambda x: special.logsumexp(x, axis=1),
    "scipy.special.softmax": lambda x: special.softmax(x, axis=0),
    "scipy.special.erf": special.erf,
    "scipy.special.gammaln": special.gammaln,
    "scipy.fft.rfft": fft.rfft,
    "scipy.fft.dct": fft.dct,
    "scipy.stats.zscore": stats.zscore,
    "scipy.stats.skew": stats.skew,
    "scipy.stats.entropy": lambda x: stats.entropy(abs(x)),
    "scipy.stats.pearsonr": lambda x: stats.pearsonr(x[0, :], x[1, :]).pvalue,
    "scipy.stats.ttest_1samp": lambda x: stats.ttest_1samp(x, 0.5).statistic,
    "scipy.integrate.trapezoid": integrate.trapezoid,
    "scipy.signal.fftconvolve": lambda x: signal.fftconvolve(x, x[:2, :3]),
    "scipy.cluster.vq.whiten": cluster.vq.whiten,
    "extra.at": lambda x: xpx.at(x)[1, ...].add(2.0, copy=True),
    "extra.at-mask": lambda x: xpx.at(x)[x > 0].set(0.0, copy=True),
    "extra.apply_where": lambda x: xpx.apply_where(x > 0, (x,), lambda x: x**0.5, fill_value=0.0),
    "extra.atleast_nd": lambda x: xpx.atleast_nd(x, ndim=4),
    "extra.cov": xpx.cov,
    "extra.create_diagonal": lambda x: xpx.create_diagonal(x[0, :], offset=1),
    "extra.isclose": lambda x: xpx.isclose(x, x[:1, :]),
    "extra.kron": lambda x: xpx.kron(x, x[:2, :2]),
    "extra.nunique": xpx.nunique,
    "extra.pad": lambda x: xpx.pad(x, 1),
    "extra.sinc": xpx.sinc,
    "einops.rearrange": lambda x: array_api.rearrange(x, "(a b) c -> b (c a)", a=2),
    "einops.reduce": lambda x: array_api.reduce(x, "a (b c) -> c a", "max", c=2),
    "einops.repeat": lambda x: array_api.repeat(x, "a b -> a (n b)", n=2),
    "einops.pack": lambda x: array_api.pack([x, x[:, 0]], "a *")[0],
}


@pytest.mark.parametrize("name", CALLS)
def test_gives_what_it_gives_on_numpy(name, device, rng):
    array = rng.normal(size=(4, 6))
    result = CALLS[name](rl.tensor(array))
    assert isinstance(result, rl.Tensor) and result.device == device
    assert_allclose(result.numpy(), CALLS[name](array), atol=1e-12, strict=True)


def test_gradients_pass_through_einops(device, rng):
    x = rl.tensor(rng.normal(size=(2, 6)), requires_grad=True)
    weights = np.arange(4.0).reshape(2, 2)
    (array_api.reduce(x, "a (b c) -> b a", "sum", c=3) * weights).backward()
    assert_allclose(x.grad.numpy(), einops.repeat(weights, "b a -> a (b c)", c=3))
