"""Host calls that are large enough to stay on the GPU."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.backends.cuda import routines
from rushlight.backends.gpu import host_calls
from tests.backends.agreement import assert_agrees


@pytest.fixture(autouse=True)
def _any_size(monkeypatch):
    monkeypatch.setattr(routines, "SMALLEST", 1)


@pytest.fixture
def _never_numpy(monkeypatch):
    monkeypatch.delattr(host_calls, "_through_numpy")


@pytest.mark.usefixtures("_never_numpy")
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_sorts_are_stable_with_nan_last(compiled, dtype, rng):
    def function(x):
        ways = [{"axis": axis, "descending": down} for axis in (0, 1) for down in (False, True)]
        sorts = (sort(x, **way) for way in ways for sort in (rl.sort, rl.argsort))
        return *sorts, rl.argsort(x.reshape(-1)), x.topk(3)[1]

    floats = [0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan, -np.nan, 1e-40, 1e-45, -1e-42]
    choices = [0, 1, -2] if dtype == "int64" else floats
    assert_agrees(compiled, function, rng.choice(choices, (7, 300)).astype(dtype))


@pytest.mark.usefixtures("_never_numpy")
@pytest.mark.parametrize("length", [16, 17])
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_fourier_transforms(compiled, length, norm, rng):
    x = rng.normal(size=(length, 9, 2)).astype(np.float32)
    z = x.view(np.complex64)[..., 0]
    for function, array in (
        (lambda z: rl.fft.fftn(z, norm=norm), z),
        (lambda z: rl.fft.ifft(z, axis=0, norm=norm), z),
        (lambda x: rl.fft.rfft(x, axis=0, norm=norm), x),
        (lambda x: rl.fft.rfft(x[1:], norm=norm), x.ravel()),
        (lambda z: rl.fft.irfft(z, n=length, norm=norm), z),
    ):
        ours, oracle = (function(rl.tensor(array, device=d)) for d in (compiled, "reference"))
        np.testing.assert_allclose(ours.numpy(), oracle.numpy(), atol=1e-4, strict=True)


@pytest.mark.usefixtures("_never_numpy")
@pytest.mark.parametrize("lead", [(), (2,)], ids=str)
def test_decompositions(compiled, lead, rng):
    def function(a, b):
        (q, r), (values, vectors) = rl.linalg.qr(b), rl.linalg.eigh(a)
        u, s, vh = rl.linalg.svd(b, full_matrices=False)
        return (
            *(rl.linalg.solve(a, b), rl.linalg.inv(a), rl.linalg.cholesky(a)),
            *(rl.linalg.eigvalsh(a), rl.linalg.svdvals(b), values, abs(vectors)),
            *(q @ r, u * s[..., None, :] @ vh),
        )

    # Its triangles differ, so reading the wrong one shows.
    a = rng.normal(size=(*lead, 6, 6)) + 9 * np.eye(6)
    assert_agrees(compiled, function, a, rng.normal(size=(6, 4)), atol=1e-9)


@pytest.mark.parametrize(
    ("function", "fill", "message"),
    [
        (rl.linalg.inv, 1.0, "invertible"),
        (rl.linalg.cholesky, -1.0, "positive definite"),
        (rl.linalg.svdvals, np.nan, "finite"),
    ],
)
def test_bad_matrices_raise_as_on_the_cpu(compiled, function, fill, message):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        function(rl.tensor(np.full((4, 4), fill), device=compiled)).numpy()
