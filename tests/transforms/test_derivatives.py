from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.ir.errors import GradientError


def numeric_jacobian(function, x, step=1e-6):
    columns = []
    for index in np.ndindex(x.shape):
        move = np.zeros_like(x)
        move[index] = step
        columns.append((function(x + move) - function(x - move)) / (2 * step))
    return np.stack(columns, axis=-1).reshape(*np.shape(columns[0]), *x.shape)


def test_gradients_are_nested_like_their_arguments(device):
    pair = namedtuple("Pair", "a b")

    @dataclass(frozen=True)
    class Box:
        value: object

    def f(p):
        return (p["w"][0] * p["pair"].a).sum() + p["box"].value ** 2

    found = rl.grad(f)({"w": [rl.ones(2), None], "pair": pair(3.0, rl.ones(3)), "box": Box(4.0)})
    assert found["w"][0].tolist() == [3, 3] and found["w"][1] is None
    assert (found["pair"].a.item(), found["pair"].b.tolist()) == (2, [0, 0, 0])
    assert found["box"].value.item() == 8


def test_argnums_aux_and_keywords(device):
    def f(a, n, b, *, scale):
        return a * b**n * scale, {"b": b * 2, "note": "text"}

    (value, aux), (db, da) = rl.value_and_grad(f, (-1, 0), has_aux=True)(2.0, 2, 3.0, scale=10)
    assert (value.item(), da.item(), db.item()) == (180, 90, 120)
    assert aux["b"].item() == 6 and aux["note"] == "text"
    assert not any(x.requires_grad for x in (value, da, db, aux["b"]))


def test_the_function_may_read_values_and_branch(device):
    def f(x):
        while x.item() < 10:
            x = x * x
        return x

    assert rl.grad(f)(2.0).item() == 32


def test_grad_leaves_dot_grad_alone_and_is_tracked_only_from_outside(device):
    w = rl.tensor(3.0, requires_grad=True)
    slope = rl.grad(lambda x: w * x * x)
    with rl.no_grad():
        assert slope(2.0).item() == 12 and not slope(2.0).requires_grad
    found = slope(2.0)
    assert w.grad is None
    found.backward()
    assert w.grad.item() == 4
    w.grad = None
    rl.grad(lambda x: x**3)(w).backward()
    assert w.grad.item() == 18


def test_nested_levels_are_not_confused(device):
    assert rl.grad(lambda x: x * rl.grad(lambda y: x + y)(x))(5.0).item() == 1
    assert rl.grad(lambda x: x * rl.grad(lambda y: x * y)(x))(5.0).item() == 10
    assert rl.grad(lambda x: x * rl.jvp(lambda y: x * y * y, (x,), (1.0,))[1])(2.0).item() == 24
    x = rl.tensor(2.0, requires_grad=True)
    assert [g.item() for g in rl.grad(lambda a, b: a * b * b, (0, 1))(x, x)] == [4, 8]


def test_writing_to_an_argument_spares_the_callers_tensor(device):
    def f(x):
        x *= x
        return x.sum()

    x = rl.tensor([1.0, 3.0])
    assert rl.grad(f)(x).tolist() == [2, 6]
    assert x.tolist() == [1, 3]


@pytest.mark.parametrize("columns", [1, 7], ids=["reverse", "forward"])
def test_products_and_jacobian_match_finite_differences(device, rng, columns):
    x, w = rng.standard_normal((2, 3)), rng.standard_normal((3, columns))
    expected = numeric_jacobian(lambda x: np.tanh(x @ w) * x.sum(), x)

    def f(x):
        return rl.tanh(x @ rl.asarray(w)) * x.sum()

    u, v = rng.standard_normal((2, columns)), rng.standard_normal((2, 3))
    assert_allclose(rl.jacobian(f)(x).numpy(), expected, atol=1e-7)
    assert_allclose(rl.vjp(f, x)[1](u)[0].numpy(), np.tensordot(u, expected), atol=1e-7)
    assert_allclose(rl.jvp(f, (x,), (v,))[1].numpy(), np.tensordot(expected, v), atol=1e-7)


def test_jacobian_nests_the_input_inside_the_output(device):
    f = rl.jacobian(lambda a, b: {"p": a * b, "s": a.sum(), "n": (a > 0).sum()}, (0, 1))
    found = f(rl.tensor([1.0, 2.0]), 3.0)
    assert [x.tolist() for x in found["p"]] == [[[3, 0], [0, 3]], [1, 2]]
    assert [x.tolist() for x in found["s"]] == [[1, 1], 0]
    assert [x.tolist() for x in found["n"]] == [[0, 0], 0]


def test_hessian_and_its_products_agree_in_every_order(device, rng):
    a, x, v = rng.standard_normal((3, 3)), rl.asarray(rng.standard_normal(3)), rng.normal(size=3)
    expected = a + a.T - np.diag(np.sin(x.numpy()))

    def f(x):
        return x @ rl.asarray(a) @ x + rl.sin(x).sum()

    assert_allclose(rl.hessian(f)(x).numpy(), expected, atol=1e-12)
    assert_allclose(rl.jvp(rl.grad(f), (x,), (v,))[1].numpy(), expected @ v, atol=1e-12)
    assert_allclose(
        rl.grad(lambda x: rl.jvp(f, (x,), (v,))[1])(x).numpy(), expected @ v, atol=1e-12
    )
    twice = rl.jvp(lambda x: rl.jvp(f, (x,), (v,))[1], (x,), (v,))[1]
    assert_allclose(twice.item(), v @ expected @ v, atol=1e-12)


def test_complex_derivatives(device):
    z = rl.tensor(1 + 2j)
    assert rl.grad(lambda z: rl.real(z * rl.conj(z)))(z).item() == 2 + 4j
    assert rl.jvp(lambda z: z * z, (z,), (1j,))[1].item() == 2j * (1 + 2j)


def test_jvp_ignores_an_unselected_branch(device):
    x = rl.tensor([-9.0, 4.0])
    _, slope = rl.jvp(lambda x: rl.where(x > 0, rl.sqrt(x), 3 * x), (x,), (rl.ones(2),))
    assert slope.tolist() == [3, 0.25]


def test_a_pullback_can_be_used_again_after_the_output_was_read(device):
    y, pullback = rl.vjp(lambda x: {"a": rl.exp(x), "b": x * 2}, rl.zeros(2))
    assert y["a"].tolist() == [1, 1]
    del y
    assert pullback({"b": rl.ones(2), "a": rl.ones(2)})[0].tolist() == [3, 3]
    assert pullback({"a": rl.ones(2), "b": rl.zeros(2)})[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rl.grad(lambda x: x)(rl.ones(2)), ValueError, r"scalar; got shape \(2,\)"),
        (lambda: rl.grad(lambda x: x * 1.0)(2), TypeError, "floats, not int64"),
        (lambda: rl.grad(lambda x: (x, x))(2.0), TypeError, "has_aux=True"),
        (lambda: rl.grad(lambda x: x, has_aux=True)(2.0), TypeError, r"\(output, aux\)"),
        (lambda: rl.grad(lambda x: x > 0)(2.0), TypeError, "real float, not bool"),
        (lambda: rl.grad(lambda x: x, 1)(2.0), TypeError, "argnums 1"),
        (lambda: rl.grad(lambda x: x, (0, -1))(2.0), ValueError, "twice"),
        (lambda: rl.grad(lambda x: x)("2"), TypeError, "not str"),
        (lambda: rl.jvp(rl.sin, rl.ones(2), rl.ones(2)), TypeError, "tuples"),
        (lambda: rl.jvp(rl.sin, (rl.ones(2),), (rl.ones(3),)), ValueError, "shapes"),
        (lambda: rl.jvp(rl.add, (1.0, 2.0), (1.0,)), ValueError, "nested like"),
        (lambda: rl.grad(lambda x: x.item())(1.0), TypeError, "a number has no history"),
        (lambda: rl.grad(rl.exp)(rl.nn.ReLU()), TypeError, "functional_call"),
        (lambda: rl.grad(rl.ones(1))(1.0), TypeError, "needs a function"),
        (lambda: rl.grad(rl.exp, 0.0)(1.0), TypeError, "integers as argnums"),
        (lambda: rl.jacobian(rl.exp)(1j), TypeError, "real function"),
    ],
)
def test_misuse_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_gradcheck_passes_right_rules_and_catches_wrong_ones(rng):
    x = rl.tensor(rng.standard_normal(3), requires_grad=True)
    z = rl.tensor(rng.standard_normal(2) + 1j, requires_grad=True)
    assert rl.testing.gradcheck(lambda x, n: (rl.exp(x) * n, x.max()), [x, 3], order=2)
    assert rl.testing.gradcheck(lambda z: z * rl.abs(z), z)

    wrong = rl.custom_gradient(lambda x: (x * x, lambda g: g * x))
    with pytest.raises(AssertionError, match="order 1 for input 0 is wrong at index"):
        rl.testing.gradcheck(wrong, x)
    flat = rl.custom_gradient(lambda x: (x * x, lambda g: g * 2 * x.detach()))
    assert rl.testing.gradcheck(flat, x)
    with pytest.raises(AssertionError, match="order 2"):
        rl.testing.gradcheck(flat, x, order=2)
    with pytest.raises(TypeError, match="64-bit"):
        rl.testing.gradcheck(rl.exp, rl.tensor([1.0], requires_grad=True))
    with pytest.raises(ValueError, match="requires gradients"):
        rl.testing.gradcheck(rl.exp, x.detach())
    assert x.grad is None


@pytest.mark.parametrize(
    "around", [lambda f: f, rl.checkpoint, lambda f: lambda x: rl.concat([f(x), x]) @ rl.ones(4)]
)
def test_jvp_refuses_a_backward_rule_that_is_not_linear(around):
    clipped = rl.custom_gradient(lambda x: (x, lambda g: rl.clip(g, -1.0, 1.0)))
    with pytest.raises(GradientError, match="linear"):
        rl.jvp(around(clipped), (rl.ones(2),), (rl.ones(2),))
