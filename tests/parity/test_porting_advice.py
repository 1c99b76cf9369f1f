"""Each piece of porting advice, run beside the call that it replaces."""

import ast
import math
import re
import warnings

import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn
from rushlight.compat import numpy_spellings, spellings, torch_spellings
from tests.programs.program import default_device

TORCH = torch_spellings.METHODS | torch_spellings.FUNCTIONS | torch_spellings.NAMESAKES
NUMPY = {f"np.{call}": code for call, code in numpy_spellings.FORMULAS.items()}
NUMPY |= numpy_spellings.METHODS | numpy_spellings.NAMESAKES
RANDOM = ("rand", "multinomial", "normal", "uniform_", "bernoulli", "exponential_")
# It needs a GPU.
NOT_COMPARED = ("x.pin_memory()",)

# These need no advice, so each stands for itself. `test_op_db.py` has no samples of these forms.
TAKEN_FROM_PYTORCH = """
    x.size(); x.size(axis); x.size(dim=axis); x.dim(); x.numel(); x.element_size(); x.itemsize
    x.is_floating_point(); x.is_cuda; x.type(dtype); x.type_as(mask); x.to(mask)
    x.to(dtype, copy=True); x.data; x.data.mul_(2); x.data -= y; x.data = y; x.detach_()
    x.copy_(y); x.copy_(mask)
    x.fill_(value); x.zero_(); matrix.fill_diagonal_(value); matrix.diagonal(k).add_(value)
    x.double().view(torch.int64); x.movedim(axis, 0).contiguous()
    x.movedim(axis, 0).is_contiguous()
    x.permute(*axes); x.permute(dims=axes); x.expand(*lengths); x.tile(*repetitions); x.flip(0, -1)
    x.repeat(2, 1, 1, 3); x.squeeze(axis); x.squeeze(dim=axis); torch.squeeze(x, dim=axis)
    x.sum(axis, True); x.sum(axis=axis, keepdim=True); x.sum(dim=axis, keepdims=True); x.sum(dim=())
    x.max(axis, True); x.max(axis, keepdim=True); x.min(y); torch.max(x, y); torch.max(x, dim=axis)
    x.std(dim=axis); x.var(axis, unbiased=False); torch.var(x, dim=axis); x.sort(descending=True)[0]
    x.argmax(axis, True); x.any(axis, True); x.detach().topk(k, dim=axis)[0]; x.softmax(axis=axis)
    x.flatten(start_dim=axis); x.roll(shifts=k, dims=axis); matrix.tril(diagonal=-1)
    x.scatter(dim=axis, index=index, value=2); torch.split(x, size, dim=axis); x.norm(dim=axis)
    torch.cat((x[:0].flatten(), x, y), dim=axis); torch.stack([x, y], dim=axis); torch.where(mask)
    torch.zeros(2, 3); torch.ones(2, 3, 1, dtype=torch.long); torch.zeros(size=shape)
    torch.Tensor([1, 2]); torch.LongTensor([1, 2]); torch.FloatTensor(2, 3).shape
    torch.as_tensor(x); torch.is_tensor(x); x.new_tensor([1, 2]); x.new_ones(2, 3)
    torch.hann_window(8); torch.hamming_window(7, False); torch.blackman_window(1)
    torch.linalg.vector_norm(x, p, axis); torch.fft.rfft(x, dim=axis).abs()
    torch.unique(x > 0, dim=0, return_counts=True)[1]; torch.vmap(torch.sum, in_dims=axis)(x)
    torch.full(size=shape, fill_value=2); torch.meshgrid([vector, other_vector])[1].clone()
    x.type(torch.LongTensor).dtype; x.dtype.is_floating_point; torch.einsum("i,j", [vector, vector])
    torch.rand(2, 3); torch.randn(shape); torch.randn_like(x); torch.randperm(count)
    torch.randint(high, shape); torch.randint(low, high, size=shape); torch.normal(x, std)
    weights.multinomial(1); weights.multinomial(2); weights.multinomial(5, replacement=True)
    x.normal_(mean, std); x.uniform_(low, high); x.bernoulli_(0.25); x.exponential_(2)
"""
# Likewise with NumPy's meaning, though they exist for PyTorch's sake.
TAKEN_FROM_NUMPY = """
    np.absolute(x); np.angle(x); np.arctan2(x, y); np.atleast_1d(x); np.atleast_2d(x); np.ravel(a)
    np.column_stack([x, y]); np.hstack([a, b]); np.hstack([x, y]); np.vstack([a, x]); np.trace(a)
    np.concatenate([a, b], axis=axis); np.cross(x, y, axis=0); np.deg2rad(x); np.exp2(x); np.sinc(x)
    np.diagonal(a, k); a.diagonal(axis1=1, axis2=0); np.fliplr(a); np.rot90(a, axes=axes)
    np.fmax(x, y); np.fmin(x, y); np.fmod(x, y); np.isposinf(x); np.inner(a, b)
    np.hsplit(a, n); np.vsplit(a, n); np.logspace(0, 2, n); np.vdot(x, y); np.outer(x, y); a.dot(x)
    a.cumsum(); a.cumprod(axis=axis); np.amax(a, axis=axis, keepdims=True); a.repeat(n, axis=axis)
    a.transpose(); a.transpose(axes); a.transpose(1, 0); np.transpose(a, axes=axes); a.var(ddof=1)
    np.clip(a, a_min=k, a_max=n); np.unique(i, return_counts=True)
"""
for calls, table, prefix in (
    (TAKEN_FROM_PYTORCH, TORCH, "torch."),
    (TAKEN_FROM_NUMPY, NUMPY, "np."),
):
    table |= {call: call.replace(prefix, "rl.") for call in re.split(r"; |\n +", calls.strip())}


@pytest.fixture(autouse=True)
def quietly_and_without_compiling():
    with default_device("reference"), warnings.catch_warnings(action="ignore"):
        yield


def run(code, names):
    """The value of the last statement. One that has none gives its subject."""
    *statements, last = ast.parse(code).body
    is_value = isinstance(last, ast.Expr)
    exec(compile(ast.Module([*statements, *[last] * (not is_value)], []), code, "exec"), names)
    return eval(ast.unparse(last), names) if is_value else None


def plain(value):
    """`value` as a flat list of `(dtype, array)`, whichever library made it."""
    if isinstance(value, tuple | list):
        return [("sequence", np.array(len(value)))] + [x for item in value for x in plain(item)]
    if isinstance(value, torch.Tensor | rl.Tensor):
        return [(str(value.dtype).removeprefix("torch."), np.array(value.tolist()))]
    if isinstance(value, torch.dtype | rl.DType):
        return [(str(value).removeprefix("torch."), np.array(0))]
    return [("python", np.array(value))]


def assert_same(found, wanted, note):
    assert [(t, x.shape) for t, x in found] == [(t, x.shape) for t, x in wanted], note
    for (_, ours), (_, theirs) in zip(found, wanted, strict=True):
        assert_allclose(ours.astype(float), theirs.astype(float), 1e-5, 1e-6, err_msg=str(note))


def torch_samples():
    """Uneven lengths, negative axes, ties, NaN, and indices and masks that are short."""
    rng = np.random.default_rng(0)
    for kind in ("float64", "ties", "NaN", "int32"):
        for shape, axis in (((2, 6, 3), 1), ((3, 10), -1), ((10, 1), 0), ((4,), -1)):

            def draw(*shape, kind=kind):
                values = rng.normal(size=shape) * 3
                if kind == "NaN":
                    values.flat[1] = np.nan
                if kind in ("ties", "int32"):
                    values = np.where(abs(values) < 1, 1, values.round())
                return values.astype("int32" if kind == "int32" else "float64")

            length, rank = shape[axis], len(shape)
            narrow, wide = [1] * rank, list(shape)
            narrow[axis], wide[axis] = 2, 3
            arrays = {
                **{name: draw(*shape) for name in "xyz"},
                "vector": abs(draw(5)),
                "other_vector": draw(5),
                "matrix": draw(shape[-1] + 1, shape[-1] + 1)[1:, 1:],
                "matrices": draw(2, 3, 2),
                "weights": abs(draw(3, 4)),
                "source": draw(*wide),
                "values": draw(*narrow),
                "mask": np.arange(shape[-1]) % 3 == 0,
                "index": np.array([length - 1, 0]).reshape(narrow),
                "places": np.array([2, 0, 2]),
            }
            numbers = {
                "axis": axis,
                "other_axis": rank - 1,
                "axes": [*range(1, rank), 0],
                "count": 4,
                "size": 3,
                "sizes": [1, length - 3, 2],
                "factors": (2, -1),
                "low": -1,
                "high": 2,
                "value": 2.5,
                "mean": 3.0,
                "std": 0.5,
                "p": 3,
                "k": 1,
                "start": -3,
                "length": 2,
                "widths": (1, 2),
                "repetitions": (2,) * (rank + 1),
                "shape": (2, math.prod(shape) // 2),
                "lengths": (2, *[5 if n == 1 else -1 for n in shape]),
                "array": draw(3),
                "factor": 3,
                "function": lambda x: x * x,
            }
            yield kind, arrays, numbers


def torch_names(xp, arrays, numbers, *, tracked=False):
    tracked = tracked and arrays["x"].dtype == float
    leaves = {
        name: xp.tensor(array.copy(), requires_grad=tracked and array.dtype == float)
        for name, array in arrays.items()
    }
    tensors = {name: x * 1 if x.requires_grad else x for name, x in leaves.items()}
    modules = {"torch": torch, "rl": rl, "nn": nn, "np": np, "math": math}
    return {**modules, **numbers, **tensors, "dtype": xp.float32}, leaves


def writes_in_place(call):
    return "_(" in call


def outcome(xp, call, code, arrays, numbers):
    """The result, the inputs afterwards, and the inputs once the result is overwritten."""
    names, _ = torch_names(xp, arrays, numbers)
    result = run(code, names)
    is_in_place = writes_in_place(call)
    seen = plain([] if is_in_place or result is None else result) + plain(
        [names[n] for n in arrays]
    )
    first = result[0] if isinstance(result, tuple | list) else result
    is_broadcast = "expand" in call or "view(" in call
    if isinstance(first, xp.Tensor) and not (
        is_in_place or is_broadcast or "writes" in TORCH[call]
    ):
        with xp.no_grad():
            first[...] = 77
        seen += plain([names[name] for name in arrays])
    return seen


def gradients(xp, code, arrays, numbers):
    names, leaves = torch_names(xp, arrays, numbers, tracked=True)
    result = run(code, names)
    for y in (names["x"], *(result if isinstance(result, tuple | list) else [result])):
        if isinstance(y, xp.Tensor) and y.requires_grad:
            weights = xp.arange(math.prod(y.shape)).reshape(y.shape) % 7 + 1
            (y * weights).sum().backward(retain_graph=True)
    return plain([xp.zeros_like(x) if x.grad is None else x.grad for x in leaves.values()])


@pytest.mark.parametrize("call", [c for c in TORCH if c not in NOT_COMPARED])
def test_the_advice_does_what_pytorch_does(call):
    code, compared = TORCH[call], 0
    remark, used = code.partition("#")[2], re.findall(r"\w+", call)
    for kind, arrays, numbers in torch_samples():
        arrays = {name: arrays[name] for name in arrays if name == "x" or name in used}
        try:
            wanted = outcome(torch, call, call, arrays, numbers)
        except (RuntimeError, IndexError, TypeError):
            continue
        if kind in remark:
            continue
        found, note = outcome(rl, call, code, arrays, numbers), (kind, arrays["x"].shape)
        compared += 1
        if any(word in call for word in RANDOM):
            assert [(t, x.shape) for t, x in found] == [(t, x.shape) for t, x in wanted]
            continue
        assert_same(found, wanted, note)
        if kind in ("float64", "ties"):
            theirs = gradients(torch, call, arrays, numbers)
            assert_same(gradients(rl, code, arrays, numbers), theirs, ("gradient", note))
    assert compared


@pytest.mark.parametrize("call", [c for c in TORCH | NUMPY if any(w in c for w in RANDOM)])
def test_advice_that_draws_has_the_same_distribution(call):
    def draws(xp, code):
        if call in TORCH:
            names, _ = torch_names(xp, *list(torch_samples())[1][1:])
        else:
            names = numpy_names(xp, next(numpy_samples()))
        results = (run(code, names) for _ in range(200))
        return np.array([(names["x"] if y is None else y).tolist() for y in results])

    torch.manual_seed(0), np.random.seed(0), rl.random.seed(0)
    wanted, found = draws(torch if call in TORCH else np, call), draws(rl, (TORCH | NUMPY)[call])
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    # Five standard errors of the difference of two means.
    assert_allclose(found.mean(0), wanted.mean(0), atol=0.5 * wanted.std())
    assert_allclose(found.std(), wanted.std(), rtol=0.15)


def numpy_samples():
    """Matrices that are not square, negative indices, ties, integers and NaN."""
    rng = np.random.default_rng(0)
    x, y = np.array([-2.5, 0.0, 1.5]), np.array([-0.75, 1.5, -0.75])
    for rows, i in ((3, [2, 0]), (6, [-1, 1])):
        a, b = rng.normal(size=(2, rows, 3)) * 4
        floats = {"a": a, "b": b, "x": x, "y": y}
        for arrays in (
            floats,
            {name: np.floor(array).astype(int) for name, array in floats.items()},
            floats | {"x": np.array([1.5, np.nan, np.nan]), "y": np.array([np.nan, -2.0, np.nan])},
        ):
            yield arrays | {"i": np.array(i), "indices": np.array([[2, 0]])}


def numpy_names(xp, arrays):
    made = {name: xp.asarray(array.copy()) for name, array in arrays.items()}
    return made | {"np": np, "rl": rl, "n": 3, "k": 1, "axis": 1, "axes": (1, 0), "shape": (2, 3)}


@pytest.mark.parametrize("call", [c for c in NUMPY if "rand" not in c])
def test_the_advice_does_what_numpy_does(call):
    def outcome(xp, code, arrays):
        names = numpy_names(xp, arrays)
        result = run(code, names)
        if isinstance(result, type | rl.DType):
            result = xp.ones(1, dtype=result)
        return [np.asarray(x) for x in (result, *(names[name] for name in arrays))]

    compared = 0
    for arrays in numpy_samples():
        # These need a sorted or a finite `x`.
        needs_numbers = "NaN" in NUMPY[call] or "searchsorted" in NUMPY[call] or "polyfit" in call
        if needs_numbers and np.isnan(arrays["x"]).any():
            continue
        try:
            wanted = outcome(np, call, arrays)
        except (ValueError, TypeError):
            continue
        else:
            compared += 1
            for ours, theirs in zip(outcome(rl, NUMPY[call], arrays), wanted, strict=True):
                assert ours.shape == theirs.shape
                assert ours.dtype.kind == theirs.dtype.kind or "integers stay" in NUMPY[call]
                if theirs.dtype.kind == "f":
                    assert_allclose(ours, theirs, 1e-5, 1e-6)
                else:
                    assert ours.tolist() == theirs.tolist()
    assert compared


# The library that has the keyword, its code, ours, and the words that ours follows.
KEYWORD_FORMULAS = {
    "compute_uv": (np, "np.linalg.svd(x, compute_uv=False)", "{}", slice(None)),
    "where": (np, "x.mean(where=x > 4)", "mask = x > 4; rl.nanmean({})", slice(25)),
    "out": (
        np,
        "np.sin(x, out=x[::-1]); x",
        "out, result = x[::-1], rl.sin(x); {}; x",
        slice(None),
    ),
}


@pytest.mark.parametrize("word", spellings.KEYWORDS)
def test_the_advice_for_a_keyword_means_the_same(word):
    values, advice = np.arange(24.0).reshape(2, 3, 4) ** 1.5, spellings.KEYWORDS[word]
    peer, theirs, ours, part = KEYWORD_FORMULAS[word]
    ours = ours.format(advice[part])
    wanted, found = (
        run(code, {"xp": xp, "x": xp.asarray(values.copy()), "np": np, "rl": rl})
        for xp, code in ((peer, theirs), (rl, ours))
    )
    assert_allclose(np.asarray(found), np.asarray(wanted), 1e-6, 1e-9)


@pytest.mark.parametrize("name", ["bfloat16", "cpu", "double", "float", "half"])
def test_a_module_is_converted_as_pytorch_converts_it(name):
    theirs = getattr(torch.nn.BatchNorm1d(2), name)()
    ours = getattr(nn.BatchNorm1d(2), name)()
    assert_same(*(plain(list(layer.state_dict().values())) for layer in (ours, theirs)), name)


def test_each_method_of_pytorch_exists_or_is_explained():
    theirs = {name for name in dir(torch.Tensor) if not name.startswith("_")}
    assert theirs - set(dir(rl.ones(1))) <= spellings.METHODS
    assert set(torch_spellings.ABSENT_METHODS.split()) <= theirs
    assert all(hasattr(torch, name) for name in spellings.pytorch().__all__)
