"""A porting slip raises an error that names the replacement."""

import re
from operator import attrgetter

import numpy as np
import pytest

import rushlight as rl
from rushlight.compat import numpy_spellings, spellings, torch_spellings
from tests.compat import porting


def test_the_porting_guide_is_current():
    assert porting.PAGE.read_text() == porting.page(), "Run python -m tests.compat.porting"


def test_each_missing_method_names_its_replacement():
    x = rl.ones((2, 3))
    for call, replacement in (torch_spellings.METHODS | numpy_spellings.METHODS).items():
        name = spellings.path_of(call)
        assert name not in dir(x) and not hasattr(x, name)
        with pytest.raises(AttributeError, match=re.escape(replacement)):
            getattr(x, name)


def test_each_missing_function_names_its_replacement():
    tables = torch_spellings.FUNCTIONS | torch_spellings.COUNTERPARTS
    tables |= numpy_spellings.FORMULAS | numpy_spellings.COUNTERPARTS
    for call, replacement in tables.items():
        with pytest.raises(AttributeError, match=re.escape(replacement)):
            attrgetter(call.partition("(")[0].removeprefix("torch."))(rl)


def test_any_other_function_of_numpy_points_at_numpy():
    for name in ("gcd", "unwrap", "linalg.tensorinv"):
        with pytest.raises(AttributeError, match=f"np.{name} takes tensors"):
            attrgetter(name)(rl)
    assert np.gcd(rl.tensor([4, 9]), 6).tolist() == [2, 3]


def test_a_formula_says_what_its_variables_are():
    with pytest.raises(AttributeError, match="with x a vector, y a vector, use: rl.stack"):
        rl.vstack([])


def test_every_replacement_exists():
    roots = {"rl": rl, "nn": rl.nn, "x": rl.ones((2, 2))}
    names = [
        found
        for *_, table in porting.SECTIONS
        for text in table.values()
        for found in re.findall(r"\b(rl|nn|x)\.([\w.]*\w)", text)
    ]
    assert len(names) > 100
    for root, name in names:
        attrgetter(name)(roots[root])


def test_data_cannot_be_assigned():
    for x in (rl.ones(2), rl.nn.Parameter(rl.ones(2))):
        with pytest.raises(AttributeError, match="no_grad"):
            x.data = rl.zeros(2)


@pytest.mark.parametrize(
    ("call", "replacement"),
    [
        (lambda x: x.sum(dim=1), "axis= instead of dim="),
        (lambda x: x.mean(1, keepdim=True), "keepdims= instead of keepdim="),
        (lambda x: rl.stack([x, x], dim=1), "axis= instead of dim="),
        (lambda x: x.flatten(start_dim=1), "start_axis="),
        (lambda x: x.max(1), r"x.argmax"),
        (lambda x: x.min(x), "rl.minimum"),
        (lambda x: x.median(), r"rl.quantile"),
        (lambda x: rl.split(x, 2, dim=1), "rl.split.x, range"),
        (lambda x: x.sort(), "argsort"),
        (lambda x: x.var(1), "correction=1"),
        (lambda x: x.std(unbiased=False), "correction="),
        (lambda x: rl.linalg.vector_norm(x, dim=1), "axis= instead of dim="),
        (lambda x: rl.fft.rfft(x, dim=1), "axis= instead of dim="),
        (lambda x: rl.fft.fft2(x, dim=(0, 1)), "axes= instead of dim="),
        (lambda x: rl.special.logsumexp(x, dim=1), "axis= instead of dim="),
        (lambda x: rl.linalg.svd(x, compute_uv=False), "svdvals"),
        (lambda x: rl.clip(x, a_min=0), "min= instead of a_min="),
        (lambda x: rl.linspace(0, 1, steps=3), "num= instead of steps="),
        (lambda x: rl.vmap(rl.sin, in_dims=0), "in_axes= instead of in_dims="),
        (lambda x: rl.checkpoint(rl.sin, x, use_reentrant=False), r"checkpoint\(function\)\("),
        (lambda x: rl.load("model.pt", map_location="cpu"), "device= instead of map_location="),
        (lambda x: rl.random.normal(x.shape), "shape goes in size="),
        (lambda x: rl.random.uniform([2, 3]), "shape goes in size="),
        (lambda x: rl.random.bernoulli(x.shape), "shape goes in size="),
        (lambda x: rl.random.integers(5, x.shape), "shape goes in size="),
        (lambda x: rl.where(x > 0), "rl.nonzero"),
        (lambda x: rl.concat(x, x), r"rl.concat\(\[a, b\]\)"),
        (lambda x: x.size(0), r"x.shape\[axis\]"),
        (lambda x: rl.zeros(2, 3), r"rl.zeros\(\(2, 3\)\)"),
        (lambda x: rl.ones(2, 3, 4), r"rl.ones\(\(2, 3\)\)"),
    ],
)
def test_a_call_that_would_mean_something_else_raises(call, replacement):
    with pytest.raises(TypeError, match=replacement):
        call(rl.ones((2, 3)))


def test_numpys_array_names_tensor():
    with pytest.raises(AttributeError, match="Use rl.tensor"):
        rl.array([1, 2])


def test_an_error_from_inside_a_function_is_left_alone():
    with pytest.raises(rl.DTypeError) as caught:
        rl.max(rl.tensor([1j]))
    assert "PyTorch" not in str(caught.value)
