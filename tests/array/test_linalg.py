"""What the table of operation cases leaves out: failures, degenerate matrices and batching."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.array import linalg
from tests.array.cases.maths import CASES

SINGULAR = [[1.0, 2.0], [2.0, 4.0]]


def gradient(function, array):
    x = rl.tensor(np.array(array, float), requires_grad=True)
    function(x).backward()
    return x.grad.numpy()


@pytest.mark.parametrize("case", [case for case in CASES if case.inputs], ids=str)
def test_vmap_agrees_with_a_loop(case, rng):
    stacks = [
        rl.tensor(np.stack([x.sample(rng, rl.float64, x.shape) for _ in "ab"]), device="reference")
        for x in case.inputs
    ]

    def listed(*inputs):
        results = case.ours(*inputs)
        return list(results) if isinstance(results, tuple) else [results]

    mapped = rl.vmap(listed)(*stacks)
    for index in range(2):
        for together, alone in zip(mapped, listed(*(x[index] for x in stacks)), strict=True):
            assert_allclose(together.numpy()[index], alone.numpy(), atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: linalg.solve(x, rl.ones(2)), "solve needs an invertible"),
        (lambda x: linalg.inv(rl.stack([rl.eye(2), x])), r"singular one at \(1,\)"),
        (lambda x: linalg.matrix_power(x, -1), "singular"),
        (lambda x: linalg.cholesky(-x), "positive definite"),
        *(
            (lambda x, name=name: getattr(linalg, name)(x * rl.inf), "finite")
            for name in ("svd", "svdvals", "eig", "eigvals", "eigh", "eigvalsh", "pinv")
        ),
    ],
)
def test_failures_raise_at_the_call_and_spoil_nothing(call, message, device):
    x = rl.tensor(SINGULAR) + 0
    with pytest.raises(linalg.LinAlgError, match=message):
        call(x)
    x += 1
    assert x.tolist() == [[2, 3], [3, 5]]


def test_a_compiled_solve_fails_when_it_runs(device):
    solve = rl.compile(lambda a: linalg.solve(a, rl.ones(2)))
    assert solve(rl.eye(2) * 2).tolist() == [0.5, 0.5]
    with pytest.raises(linalg.LinAlgError, match="singular"):
        solve(rl.tensor(SINGULAR)).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda: linalg.inv(rl.ones((2, 3))),
        lambda: linalg.svd(rl.ones(3)),
        lambda: linalg.solve(rl.eye(2), rl.ones(3)),
        lambda: linalg.solve(rl.ones((2, 2, 2)), rl.ones((3, 2, 2))),
        lambda: linalg.cross(rl.ones(2), rl.ones(2)),
        lambda: linalg.outer(rl.ones((2, 2)), rl.ones(2)),
        lambda: linalg.pinv(rl.eye(2), rtol=rl.ones(3)),
        lambda: linalg.qr(rl.eye(2), mode="r"),
        lambda: linalg.matrix_norm(rl.eye(2), ord=3),
        lambda: linalg.vector_norm(rl.ones(2), ord="fro"),
        lambda: linalg.norm(rl.ones((2, 2, 2)), 1),
    ],
)
def test_bad_arguments_raise_at_the_call(call):
    with pytest.raises(ValueError, match="needs"):
        call()


def test_a_singular_determinant_has_a_gradient(device):
    stack = [SINGULAR, [[1, 2], [3, 4]], [[0, 0], [0, 0]]]
    expected = [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]], [[0, 0], [0, 0]]]
    assert_allclose(gradient(linalg.det, stack), expected)


def test_a_singular_log_determinant_spoils_only_its_own_gradient(device):
    found = gradient(lambda x: linalg.slogdet(x).logabsdet, [SINGULAR, np.eye(2)])
    assert np.isnan(found[0]).all() and found[1].tolist() == np.eye(2).tolist()


@pytest.mark.parametrize(
    "function", [lambda x: linalg.eigh(x).eigenvalues, lambda x: linalg.svd(x).S, linalg.pinv]
)
def test_tied_values_have_finite_gradients(function, device):
    assert np.isfinite(gradient(function, np.eye(3))).all()


def test_the_pseudo_inverse_differentiates_at_constant_low_rank(device, rng):
    left, right = rng.normal(size=(4, 2)), rl.tensor(rng.normal(size=(2, 3)))
    x = rl.tensor(left, requires_grad=True)
    rl.testing.gradcheck(lambda x: linalg.pinv(x @ right, rtol=1e-9), (x,))


@pytest.mark.parametrize("ord", [0.5, 1, 2, 3, np.inf])
def test_a_zero_norm_has_a_zero_gradient(ord, device):
    assert gradient(lambda x: linalg.vector_norm(x, ord=ord), [0, 0]).tolist() == [0, 0]


def test_a_complete_tall_qr_refuses_to_differentiate():
    with pytest.raises(rl.GradientError, match="reduced"):
        gradient(lambda x: linalg.qr(x, mode="complete").Q, [[1], [2]])


def test_cholesky_reads_one_triangle(device):
    assert linalg.cholesky(rl.tensor([[4, 99], [2, 10]])).tolist() == [[2, 0], [1, 3]]
    assert linalg.cholesky(rl.tensor([[4, 2], [99, 10]]), upper=True).tolist() == [[2, 1], [0, 3]]


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_large_triangular_system_reads_only_its_triangle(lower, batch, rng):
    a, b = rng.normal(size=(*batch, 70, 70)) + 20 * np.eye(70), rng.normal(size=(2, 3, 70))
    triangle = np.tril(a) if lower else np.triu(a)
    given = rl.tensor(np.where(triangle == 0, np.nan, a))
    x = rl.linalg.solve_triangular(given, rl.tensor(b), lower=lower, left=False)
    assert np.allclose(x.numpy() @ triangle, b)


@pytest.mark.parametrize("shape", [(70, 70), (2, 40, 75), (75, 40)])
def test_large_lu_factors_are_lapacks(shape, rng):
    a = rng.normal(size=shape)
    for ours, theirs in zip(rl.linalg.lu_factor(a), scipy.linalg.lu_factor(a), strict=True):
        assert np.allclose(ours.numpy(), theirs)


def test_eliminations_refuse_what_they_cannot_solve():
    singular, b = rl.tensor([[1.0, 2.0], [0.0, 0.0]]), rl.ones(2)
    with pytest.raises(rl.linalg.LinAlgError, match="zero on its diagonal"):
        rl.linalg.solve_triangular(singular, b)
    with pytest.raises(rl.linalg.LinAlgError, match="pivot 1 is zero"):
        rl.linalg.lu_factor(singular)
    with pytest.raises(ValueError, match="pivots from 0 to 1"):
        rl.linalg.lu_solve((rl.eye(2), rl.tensor([1, 2])), b)


def test_each_matrix_of_a_batch_has_its_own_exponential():
    angles = np.array([1e-9, 1.0, 300.0, np.inf])
    found = rl.linalg.expm(np.array([[[0, -t], [t, 0]] for t in angles])).numpy()
    assert np.allclose(found[:3, 1, 0], np.sin(angles[:3]), 1e-12, 0) and np.isnan(found[3]).all()


@pytest.mark.parametrize("p", [2, 1.5])
def test_the_gradient_of_distances_stores_no_differences(p, counting, rng):
    a, b = (rl.tensor(rng.normal(size=(n, 64)), requires_grad=True) for n in (96, 80))
    with counting() as work:
        rl.cdist(a, b, p).square().sum().backward()
        rl.materialize(a.grad, b.grad)
    assert 0 < work.bytes_moved < 96 * 80 * 64 * 8 / 2
