"""Each function and method with a PyTorch namesake, on PyTorch's own samples.

A call may be refused. One that is taken must give PyTorch's shapes, dtypes, values and gradients.
Set `RUSHLIGHT_TEST_EVERYTHING=1` for all the samples, in more dtypes.
"""

import os
import warnings
from collections import Counter
from functools import partial
from operator import attrgetter

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing._internal.common_methods_invocations import op_db

import rushlight as rl
from tests.programs.program import default_device

EVERYTHING = bool(os.environ.get("RUSHLIGHT_TEST_EVERYTHING"))
DTYPES = [torch.float64, torch.int64, torch.bool, torch.complex128]
DTYPES += [torch.float32, torch.uint8, torch.int16] * EVERYTHING
INTEGERS = (torch.int64, torch.int16, torch.uint8)
# A few operations have thousands of samples. Unless all are wanted, these are spread over them.
SAMPLES = 10**6 if EVERYTHING else 16
REFUSALS = (TypeError, ValueError, IndexError, OverflowError, rl.RushlightError)
OPERATORS = {"__getitem__", "__radd__", "__rsub__", "__rmul__", "__rmod__", "__rpow__"}
OPERATORS |= {"__rmatmul__", "__rand__", "__ror__", "__rxor__"}

# Only their shapes and dtypes can be compared.
UNDETERMINED = {
    *("bernoulli", "exponential", "multinomial", "normal", "uniform"),
    *("rand_like", "randint", "randint_like", "randn", "randn_like"),
    *("empty", "empty_like", "new_empty"),
}
# Calls that NumPy takes too, and docs/porting.md lists. The samples get the keyword that makes
# them PyTorch's: the positional arguments from that place on are named, and defaults are filled in.
NAMED = {
    **dict.fromkeys(("max", "min"), (0, ("dim", "keepdim"), {})),
    **dict.fromkeys(("median", "nanmedian"), (0, ("dim", "keepdim"), {"dim": -1})),
    **dict.fromkeys(("std", "var"), (0, ("dim", "unbiased", "keepdim"), {"dim": None})),
    "flip": (0, ("dims",), {}),
    **dict.fromkeys(("sort", "argsort"), (0, ("dim", "descending"), {"dim": -1, "stable": True})),
    "linspace": (1, ("steps",), {}),
    "logspace": (2, ("base",), {}),
    "split": (1, ("dim",), {"dim": 0}),
    "nonzero": (0, (), {"as_tuple": False}),
}
# Functions with NumPy's meaning, which docs/porting.md lists.
NUMPYS = {"equal", "gradient", "histogram", "meshgrid"}
# Likewise, but only for some arguments.
NUMPYS_WHEN = {
    "arange": lambda args, kwargs: kwargs.get("dtype") in INTEGERS and float in map(type, args),
    "bincount": lambda args, kwargs: getattr(kwargs["weights"], "dtype", None) in INTEGERS,
    "linalg.solve": lambda args, kwargs: args[0].ndim > 2 and args[1].shape == args[0].shape[:-1],
}
# The dtypes in which they differ, by the reason.
DIFFERENT_IN = {
    # The result has NumPy's dtype.
    **dict.fromkeys(("all", "any", "nansum", "prod", "sum"), (torch.uint8,)),
    **dict.fromkeys(("clamp", "einsum"), (torch.uint8, torch.int16)),
    # PyTorch's differences wrap around, and at a pole it gives what rounding leaves.
    "trapezoid": (torch.uint8,),
    **dict.fromkeys(("polygamma", "special.polygamma"), (torch.int16,)),
    # A sample near 10,000 leaves the gradient only three digits.
    "logcumsumexp": (torch.float32,),
}
# Also with NumPy's meaning, which takes arguments that PyTorch refuses.
NUMPY_TAKES_MORE = {
    "linalg.cross",
    "linspace",
    "logspace",
    "mean",
    "roll",
    "scatter",
    "scatter_add",
}
# Read-only copies here, where PyTorch gives views.
COPIES = {"real", "conj", "linalg.diagonal", "positive"}
# One has no dtypes, and the other's samples are not the function's arguments.
UNUSABLE = {"broadcast_shapes", "linalg.pinv.singular"}
# These choose an algorithm or a layout. They are refused by name, so the samples go without them.
HINTS = {"driver", "hermitian", "memory_format", "pivot"}


@pytest.fixture(autouse=True)
def quietly_and_without_compiling():
    with default_device("reference"), warnings.catch_warnings(action="ignore"):
        yield


def find(owner, name):
    try:
        return attrgetter(name)(owner)
    except AttributeError:
        return None


def spellings_of(op):
    """`(label, theirs, ours)` for the function, the method and the method in place."""
    for name in (op.name, *(alias.name for alias in op.aliases)):
        if name.startswith(("nn.", "_")) and name not in OPERATORS:
            continue
        if name not in NUMPYS and callable(ours := find(rl, name)) and callable(find(torch, name)):
            yield name, find(torch, name), ours
        for method in (name, f"{name}_"):
            theirs, ours = find(torch.Tensor, method), find(rl.Tensor, method)
            if theirs and ours:
                is_property = isinstance(ours, property)
                yield (
                    f"x.{method}",
                    *[attrgetter(name) if is_property else f for f in (theirs, ours)],
                )


def converted(x, convert):
    if isinstance(x, torch.Tensor | torch.dtype | torch.device | str):
        return convert(x)
    if isinstance(x, dict):
        return {name: converted(item, convert) for name, item in x.items()}
    if isinstance(x, tuple | list):
        return (list if isinstance(x, list) else tuple)(converted(item, convert) for item in x)
    return x


def for_library(xp, arguments, is_tracked):
    """Fresh copies of a sample's arguments, and those of them that require gradients."""
    leaves = []

    def convert(x):
        if not isinstance(x, torch.Tensor):
            if xp is rl and isinstance(x, torch.dtype):
                return getattr(rl, str(x).removeprefix("torch."), x)
            return "reference" if xp is rl and str(x) == "cpu" else x
        leaf = xp.tensor(array_of(x), requires_grad=is_tracked and x.requires_grad)
        if not leaf.requires_grad:
            return leaf
        leaves.append(leaf)
        return leaf.clone()

    return *converted(arguments, convert), leaves


def array_of(x):
    if isinstance(x, torch.Tensor):
        return (x.float() if x.dtype is torch.bfloat16 else x).numpy(force=True).copy()
    return x.to(rl.float32).numpy() if x.dtype is rl.bfloat16 else x.numpy()


def flat(result):
    return (
        [x for item in result for x in flat(item)] if isinstance(result, tuple | list) else [result]
    )


def canonical(name, xp, result, args):
    """What is left of a result once the choices that PyTorch leaves open are taken out."""
    name = name.removeprefix("linalg.")
    if name in ("eig", "eigh"):
        return result[0], abs(result[1])
    if name == "svd":
        rank = result[1].shape[-1]
        return result[1], abs(result[0][..., :rank]), abs(result[2][..., :rank, :])
    if name in ("kthvalue", "topk", "median", "nanmedian") and not args[0].is_floating_point():
        return result[0]  # Integers tie.
    if name == "lstsq":
        return result[0]
    if name == "lu_factor":
        return result[0], result[1] + (xp is rl)
    return result


def described(x):
    if isinstance(x, torch.Tensor | rl.Tensor):
        return str(x.dtype).removeprefix("torch."), tuple(x.shape)
    return "python", ()


def assert_same(found, wanted, *, values=True):
    assert [*map(described, found)] == [*map(described, wanted)]
    for ours, theirs in zip(found, wanted, strict=True) if values else ():
        if isinstance(theirs, torch.Tensor):
            is_single = theirs.dtype not in (torch.float64, torch.complex128)
            tolerance = 2e-4 if is_single else 1e-7
            ours, theirs = array_of(ours), array_of(theirs)
            if theirs.dtype.kind in "fc":
                size = abs(theirs[np.isfinite(theirs)]).max(initial=1)
                assert_allclose(ours, theirs, tolerance, tolerance * size)
                continue
        assert np.array_equal(ours, theirs), f"{ours} is not {theirs}"


def gradients(xp, results, leaves):
    rng, total = np.random.default_rng(0), 0
    for y in results:
        if isinstance(y, xp.Tensor) and (y.is_floating_point() or y.is_complex()):
            weights = rng.normal(size=(2, *y.shape))
            total = total + (y * xp.tensor(np.asarray(weights[0] + 1j * weights[1]))).real.sum()
    if getattr(total, "requires_grad", False):
        total.backward()
    return [xp.zeros_like(x) if x.grad is None else x.grad for x in leaves]


def arguments_of(op, sample):
    args, kwargs = [sample.input, *sample.args], dict(sample.kwargs)
    kwargs = {name: x for name, x in kwargs.items() if name not in HINTS}
    if op.name in NAMED and op.variant_test_name != "binary":
        kept, names, defaults = NAMED[op.name]
        if op.name in ("std", "var") and sample.args[:1] in ((True,), (False,)):
            names = names[1:]
        kwargs = defaults | dict(zip(names, args[kept + 1 :], strict=False)) | kwargs
        args = args[: kept + 1]
    if op.name == "polygamma" or op.name == "special.polygamma":
        args = args[::-1]
    if op.name == "repeat":
        args = [args[0], *args[1]]
    if op.name == "einsum":
        args = [args[1], *args[0]]
    return args, kwargs


def compare(op, label, theirs, ours, arguments, is_tracked):
    """What came of one call: "same", "refused" or "invalid"."""
    if op.name in NUMPYS_WHEN and NUMPYS_WHEN[op.name](*arguments):
        return "NumPy's"
    if is_tracked and op.name in ("cholesky_solve", "linalg.cholesky"):
        # Their gradients are defined only for changes that keep a matrix triangular, or Hermitian.
        theirs, ours = (partial(op.gradcheck_wrapper, function) for function in (theirs, ours))
    args, kwargs, leaves = for_library(torch, arguments, is_tracked)
    try:
        wanted = flat(canonical(op.name, torch, theirs(*args, **kwargs), args))
    except (RuntimeError, TypeError, IndexError, ValueError):
        return "invalid"
    our_args, our_kwargs, our_leaves = for_library(rl, arguments, is_tracked)
    if op.name == "linalg.lu_solve":
        our_args[1] = our_args[1] - 1
    try:
        result = ours(*our_args, **our_kwargs)
    except REFUSALS:
        return "refused"
    found = flat(canonical(op.name, rl, result, our_args))
    assert_same(found, wanted, values=op.name not in UNDETERMINED)
    if label.endswith("_") and not label.endswith("__"):
        assert result is our_args[0]
    if getattr(args[0], "dtype", None) is torch.int64 and op.name not in UNDETERMINED | COPIES:
        # A view follows a later write to the input, and a copy does not.
        args[0][...] = our_args[0][...] = 7
        assert_same(found, wanted)
    if leaves and op.name not in UNDETERMINED:
        try:
            wanted = gradients(torch, wanted, leaves)
        except (RuntimeError, NotImplementedError):
            return "same"
        try:
            found = gradients(rl, found, our_leaves)
        except rl.GradientError:
            return "refused"
        assert_same(found, wanted)
    return "same"


def samples_of(op, dtype):
    torch.manual_seed(0)
    is_tracked = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    is_tracked = is_tracked and (dtype.is_floating_point or dtype.is_complex)
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=is_tracked))
    return [(x, is_tracked) for x in samples[:: 1 + len(samples) // SAMPLES]]


OPS = [op for op in op_db if any(spellings_of(op)) and op.full_name not in UNUSABLE]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.full_name)
def test_a_call_that_is_taken_gives_what_pytorch_gives(op, record_property):
    outcomes, differences = Counter(), []
    dtypes = [dtype for dtype in DTYPES if dtype not in DIFFERENT_IN.get(op.name, ())]
    for dtype in (dtype for dtype in dtypes if op.supports_dtype(dtype, "cpu")):
        for sample, is_tracked in samples_of(op, dtype):
            for label, theirs, ours in spellings_of(op):
                try:
                    outcomes[
                        compare(op, label, theirs, ours, arguments_of(op, sample), is_tracked)
                    ] += 1
                except AssertionError as error:
                    differences.append(f"{label} in {dtype} on {sample.summary()}: {error}")
    record_property("outcomes", dict(outcomes))
    assert not differences, differences[0]
    assert outcomes["same"], outcomes


@pytest.mark.parametrize(
    "op", [op for op in OPS if op.error_inputs_func], ids=lambda op: op.full_name
)
def test_what_pytorch_refuses_is_refused(op):
    for case in op.error_inputs("cpu"):
        arguments = arguments_of(op, case.sample_input)
        try:
            args, kwargs, _ = for_library(rl, arguments, False)
        except (TypeError, ValueError, RuntimeError):
            continue  # A dtype, a layout or a rank that only PyTorch has.
        if not args or isinstance(args[0], int | float) or op.name in NUMPY_TAKES_MORE:
            continue
        for _, theirs, ours in spellings_of(op):
            try:
                copies, options, _ = for_library(torch, arguments, False)
                theirs(*copies, **options)
            except TypeError:
                continue  # Such as a number for a tensor, which NumPy takes.
            except (RuntimeError, ValueError, IndexError):
                with pytest.raises(REFUSALS):
                    ours(*args, **kwargs)
