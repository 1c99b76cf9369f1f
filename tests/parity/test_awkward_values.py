"""16-bit floats beside Python numbers, and gradients at singular points, are PyTorch's."""

import itertools
import operator
from math import inf

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl

OPERATORS = "add sub mul truediv floordiv mod eq lt ge iadd isub imul itruediv ifloordiv imod"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", OPERATORS.split())
def test_a_half_with_a_number(name, dtype):
    function, values = getattr(operator, name), [60000.0, 1e4, -0.1, 0.1, 3.0, 0.0123]
    for number, is_left in itertools.product((100_000, 1e-8, 0.1, 2049), (False, True)):
        theirs = torch.tensor(values, dtype=getattr(torch, dtype))
        ours = rl.tensor(values, dtype=dtype)
        wanted, found = (
            function(number, x) if is_left else function(x, number) for x in (theirs, ours)
        )
        assert f"torch.{found.dtype}" == str(wanted.dtype)
        if is_left and "div" in name:
            # PyTorch rounds twice here: a reciprocal, or the steps of a floor division.
            assert_allclose(found.astype(rl.float32), wanted.float(), rtol=2e-2)
        else:
            assert_array_equal(found.astype(rl.float32), wanted.float(), f"{number}")


POINTS = [0.0, 1.0, -1.0, inf, -inf, 2.0, 0.5]
PAIRS = [list(column) for column in zip(*itertools.product(POINTS, POINTS), strict=True)]
UNARY = "abs sqrt rsqrt log log1p asin acos atan atanh sign reciprocal special.logit special.erfinv"
CASES = [
    *((f"xp.{name}(x)", [POINTS]) for name in UNARY.split()),
    *((f"xp.{name}(x, y)", PAIRS) for name in ("atan2", "hypot", "pow", "logaddexp", "copysign")),
    *((f"x ** {p} + {abs(p)} ** x", [POINTS]) for p in (0, 0.5, 1.5, -1)),
    *(
        (formula, [values])
        for values in ([0.0, 0.0], [1.0, 1.0], [0.0, 2.0])
        for formula in (
            "x.std(correction=1)",
            "abs(x * 1j)",
            "xp.nn.functional.normalize(x[None], 0.5)",
            *(f"xp.linalg.vector_norm(x, ord={p})" for p in (0.5, 1, 2, 3)),
        )
    ),
]


@pytest.mark.parametrize(("formula", "columns"), CASES, ids=[case[0] for case in CASES])
def test_a_gradient_that_pytorch_defines(formula, columns):
    def gradients(xp):
        leaves = [xp.tensor(column, requires_grad=True) for column in columns]
        eval(formula, {"xp": xp, **dict(zip("xy", leaves, strict=False))}).sum().backward()
        return np.array([leaf.grad.tolist() for leaf in leaves])

    wanted, found = gradients(torch), gradients(rl)
    defined = ~np.isnan(wanted)
    assert_allclose(found[defined], wanted[defined], 1e-5, 1e-6)
