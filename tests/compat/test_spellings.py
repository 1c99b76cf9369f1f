"""A call that cannot be translated raises an error that names the replacement."""

import pickle
import re
from operator import attrgetter

import numpy as np
import pytest

import rushlight as rl
from rushlight.compat import numpy_spellings, spellings, torch_spellings
from rushlight.runtime.devices import backend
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
    with pytest.raises(AttributeError, match="with x a vector, y a vector, use: rl.concat"):
        rl.append([])


def test_every_replacement_exists():
    roots = {"rl": rl, "nn": rl.nn, "x": rl.ones((2, 2))}
    names = [
        found
        for table in (*(table for *_, table in porting.SECTIONS), numpy_spellings.FORMULAS)
        for text in table.values()
        for found in re.findall(r"\b(rl|nn|x)\.([\w.]*\w)", text)
    ]
    assert len(names) > 80
    for root, name in names:
        attrgetter(name)(roots[root])


def test_no_name_that_pytorch_may_have_gets_a_bare_error():
    x = rl.ones(2)
    for name in spellings.METHODS:
        with pytest.raises(AttributeError, match=r"\.\n\w"):
            getattr(x, name)
    for name, advice in [
        ("sparse_coo_tensor", "index_add"),
        ("channels_last", "Drop memory_format"),
        ("conv2d", "nn.functional"),
        ("special.airy_ai", "no counterpart"),
        ("fft.hfft2", "no counterpart"),
    ]:
        with pytest.raises(AttributeError, match=advice):
            attrgetter(name)(rl)
    with pytest.raises(AttributeError, match=r"x = x.acos\("):
        x.acos_()


def test_a_subclass_may_use_a_missing_name():
    weight = rl.nn.Parameter(rl.ones(2))
    weight.name = "weight"
    assert weight.name == "weight"


@pytest.mark.parametrize(
    ("call", "replacement"),
    [
        (lambda x: x.max(1), r"x.max\(dim=axis\)"),
        (lambda x: rl.min(x, 1), r"x.min\(dim=axis\)"),
        (lambda x: x.max(axis=1, keepdim=True), r"x.max\(dim=axis\)"),
        (lambda x: x.median(), r"median\(dim=0\)"),
        (lambda x: x.sort(), r"x.sort\(dim=-1\)"),
        (lambda x: x.var(1), "correction=1"),
        (lambda x: x.std(axis=1), "correction=1"),
        (lambda x: x.split(2), r"dim=0"),
        (lambda x: x.split([1, 2], 1), r"dim=axis"),
        (lambda x: x.repeat(2, 1), r"x.tile(.|\n)*axis=axis"),
        (lambda x: x.nonzero(), r"as_tuple=False(.|\n)*rl.nonzero"),
        (lambda x: x.transpose(-2, -1), r"matrix.T"),
        (lambda x: x.sum(axis=0, dim=1), "two names"),
        (lambda x: x.sum(1, out=x), r"out\[...\] = result"),
        (lambda x: x.clone(memory_format=0), "memory_format"),
        (lambda x: rl.arange(3, layout=0), "layout"),
        (lambda x: rl.Tensor(x.shape), "data or a shape"),
        (lambda x: rl.linalg.svd(x, compute_uv=False), "svdvals"),
        (lambda x: rl.checkpoint(rl.sin, x, use_reentrant=False), r"checkpoint\(function\)\("),
        (lambda x: rl.random.normal(x.shape), "shape goes in size="),
        (lambda x: rl.random.uniform([2, 3]), "shape goes in size="),
        (lambda x: rl.random.bernoulli(x.shape), "shape goes in size="),
        (lambda x: rl.random.integers(5, x.shape), "shape goes in size="),
        (lambda x: rl.concat(x, x), r"rl.concat\(\[a, b\]\)"),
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


def test_a_device_is_a_name_with_a_type(device, tmp_path):
    x = rl.ones(2)
    assert x.to(f"{device}:0") is x
    assert x.device == x.device.type == device and isinstance(x.device, rl.device)
    assert repr(x.device) == repr(device) and x.to(x.device) is x
    found = [(d, d.type, d.index) for d in map(rl.device, ("cpu", "cuda:0", "cuda:1"))]
    assert found == [("cpu", "cpu", None), ("cuda", "cuda", 0), ("cuda:1", "cuda", 1)]
    assert rl.device("cuda", 0) == "cuda" and pickle.loads(pickle.dumps(x.device)).type == device
    rl.save({"device": x.device}, tmp_path / "state")
    assert rl.load(tmp_path / "state") == {"device": device}
    with rl.autocast(device_type=x.device.type, enabled=False):
        assert (x @ x).item() == 2


def test_a_kept_device_or_switch_does_not_stop_replays():
    x, quiet = rl.ones(2), rl.no_grad()
    kept = {"device": x.device}

    @rl.compile
    def f(x):
        with quiet, rl.set_grad_enabled(False):
            return x + rl.ones(2, device=kept["device"]) * (x.device.type == kept["device"].type)

    assert [f(x).tolist(), f(x).tolist(), len(f.traces)] == [[2, 2], [2, 2], 1]


def test_keywords_that_ported_programs_pass():
    layer, x = rl.nn.Linear(1, 1), rl.tensor([3.0], requires_grad=True)
    (slope,) = rl.autograd.grad((x * x).sum(), x, create_graph=True, only_inputs=True)
    assert slope.numpy(force=True).tolist() == [6] and rl.device(type="cpu") == "cpu"
    assert layer.state_dict(keep_vars=True)["bias"] is layer.bias
    seeded = rl.Generator(device=x.device).manual_seed(5)
    assert seeded.get_state() == rl.Generator(5).get_state()


def test_a_device_and_its_name_share_a_plan(counting):
    def total(device):
        x = rl.ones(5, device="reference").to(device)
        return (x * rl.arange(5, device=device) + rl.ones(5, device=device)).sum().item()

    assert backend(rl.device("cpu")) is backend("cpu")
    total("cpu")
    with counting() as work:
        assert total(rl.device("cpu")) == 15
    assert work.plans_made == 0
