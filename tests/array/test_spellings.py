"""A porting slip raises an error that names the replacement."""

import re
from operator import attrgetter

import pytest

import rushlight as rl
from rushlight.array import spellings
from tests.array import porting


def test_the_porting_guide_is_current():
    assert porting.PAGE.read_text() == porting.page(), "Run python -m tests.array.porting"


def test_each_missing_method_names_its_replacement():
    x = rl.ones((2, 3))
    for name, replacement in spellings.METHODS.items():
        assert name not in dir(x) and not hasattr(x, name)
        with pytest.raises(AttributeError, match=re.escape(replacement)):
            getattr(x, name)


def test_each_missing_function_names_its_replacement():
    for name, replacement in (spellings.FUNCTIONS | spellings.NUMPY).items():
        with pytest.raises(AttributeError, match=re.escape(replacement)):
            getattr(rl, name)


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
        (lambda x: x.max(1), r"x.max\(axis=axis\)"),
        (lambda x: x.min(x), "rl.minimum"),
        (lambda x: x.median(), r"x.median\(axis=axis\)"),
        (lambda x: x.sort(), "argsort"),
        (lambda x: x.var(1), "correction=1"),
        (lambda x: x.std(unbiased=False), "correction="),
        (lambda x: x.size(0), r"x.shape\[axis\]"),
        (lambda x: rl.zeros(2, 3), r"rl.zeros\(\(2, 3\)\)"),
        (lambda x: rl.ones(2, 3, 4), r"rl.ones\(\(a, b, c\)\)"),
    ],
)
def test_a_call_that_would_mean_something_else_raises(call, replacement):
    with pytest.raises(TypeError, match=replacement):
        call(rl.ones((2, 3)))


def test_an_error_from_inside_a_function_is_left_alone():
    with pytest.raises(rl.DTypeError) as caught:
        rl.max(rl.tensor([1j]))
    assert "PyTorch" not in str(caught.value)
