"""PyTorch's spellings and ours. The table words the errors and generates the porting guide."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import isroutine, signature
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from rushlight.array.numpy_spellings import FORMULAS, OTHERS
from rushlight.array.options import option_checker

Function = TypeVar("Function", bound=Callable[..., Any])

KEYWORDS = {
    "dim": "axis=",
    "dims": "axis=",
    "keepdim": "keepdims=",
    "ddof": "correction=",
    "unbiased": "correction=1 (or 0)",
    "start_dim": "start_axis=",
    "end_dim": "end_axis=",
    "in_dims": "in_axes=",
    "out_dims": "out_axes=",
    "diagonal": "k=",
    "steps": "num=",
    "map_location": "device=",
    "shifts": "shift=",
    "as_tuple": "rl.nonzero(x) for a tuple, or rl.argwhere(x) for a matrix",
    "a_min": "min=",
    "a_max": "max=",
    "compute_uv": "rl.linalg.svdvals(x)",
    "where": "rl.where(mask, x, neutral)",
    "out": "out[...] = result",
}

# What replaces `x.name`.
METHODS = {
    "add": "x + y",
    "add_": "x += y",
    "addcdiv_": "x += value * a / b",
    "addcmul_": "x += value * a * b",
    "amax": "x.max(axis=axis)",
    "amin": "x.min(axis=axis)",
    "bfloat16": "x.astype(rl.bfloat16)",
    "bmm": "x @ y",
    "bool": "x.astype(rl.bool)",
    "byte": "x.astype(rl.uint8)",
    "chunk": "rl.array_split(x, count, axis=axis)",
    "clamp": "x.clip(min, max)",
    "clamp_": "x[...] = x.clip(min, max)",
    "clamp_max": "x.clip(max=high)",
    "clamp_min": "x.clip(min=low)",
    "clone": "x.copy()",
    "conjugate": "x.conj()",
    "contiguous": "x itself, with reshape in place of view",
    "copy_": "x[...] = source",
    "cpu": 'x.to("cpu")',
    "cuda": 'x.to("cuda")',
    "cumprod": "x.cumulative_prod(axis)",
    "cumsum": "x.cumulative_sum(axis)",
    "data": "x.detach() to read, or x[...] = value inside rl.no_grad() to write",
    "detach_": "x.requires_grad_(False)",
    "diag": "rl.diag(x)",
    "diagonal": "rl.linalg.diagonal(x)",
    "dim": "x.ndim",
    "div": "x / y",
    "div_": "x /= y",
    "dot": "x @ y",
    "double": "x.astype(rl.float64)",
    "eq": "x == y",
    "equal": "x.shape == y.shape and bool((x == y).all())",
    "erf": "rl.special.erf(x)",
    "expand": "rl.broadcast_to(x, shape)",
    "expand_as": "rl.broadcast_to(x, y.shape)",
    "fill": "x[...] = value",
    "fill_": "x[...] = value",
    "flat": "x.flatten()",
    "float": "x.astype(rl.float32)",
    "gather": "rl.take_along_axis(x, indices, axis=axis)",
    "ge": "x >= y",
    "grad_fn": "x.requires_grad, x.is_leaf or rl.explain(x)",
    "gt": "x > y",
    "half": "x.astype(rl.float16)",
    "index_add_": "x[...] = x.index_add(axis, index, source)",
    "index_select": "rl.take(x, indices, axis=axis)",
    "int": "x.astype(rl.int32)",
    "inverse": "rl.linalg.inv(x)",
    "is_cuda": 'x.device == "cuda"',
    "is_floating_point": 'rl.isdtype(x.dtype, "real floating")',
    "itemsize": "x.dtype.itemsize",
    "le": "x <= y",
    "log_softmax": "nn.functional.log_softmax(x, axis=axis)",
    "logsumexp": "rl.special.logsumexp(x, axis=axis)",
    "long": "x.astype(rl.int64)",
    "lt": "x < y",
    "masked_fill": "rl.where(mask, value, x)",
    "masked_fill_": "x[mask] = value",
    "masked_select": "x[mask]",
    "mm": "x @ y",
    "movedim": "rl.moveaxis(x, source, destination)",
    "mul": "x * y",
    "mul_": "x *= y",
    "multinomial": "rl.random.categorical(probs=x)",
    "narrow": "rl.dynamic_slice(x, start, length, axis=axis)",
    "ne": "x != y",
    "neg": "-x",
    "new_full": "rl.full(shape, value, dtype=x.dtype, device=x.device)",
    "new_ones": "rl.ones(shape, dtype=x.dtype, device=x.device)",
    "new_zeros": "rl.zeros(shape, dtype=x.dtype, device=x.device)",
    "nonzero": "rl.argwhere(x)",
    "norm": "rl.linalg.vector_norm(x, axis=axis)",
    "normal_": "x[...] = rl.random.normal(size=x.shape)",
    "numel": "x.size",
    "permute": "rl.permute_dims(x, axes)",
    "ravel": "x.flatten()",
    "repeat": "x.tile(repetitions)",
    "repeat_interleave": "rl.repeat(x, repeats, axis=axis)",
    "reshape_as": "x.reshape(y.shape)",
    "scatter_": "x[...] = x.scatter(axis, index, source)",
    "scatter_add_": "x[...] = x.scatter_add(axis, index, source)",
    "searchsorted": "rl.searchsorted(x, values)",
    "sigmoid": "nn.functional.sigmoid(x)",
    "softmax": "nn.functional.softmax(x, axis=axis)",
    "split": "rl.split(x, count_or_positions, axis=axis)",
    "sub": "x - y",
    "sub_": "x -= y",
    "t": "x.T",
    "tobytes": "x.numpy().tobytes()",
    "trace": "rl.linalg.trace(x)",
    "transpose": "x.swapaxes(a, b) or rl.permute_dims(x, axes)",
    "type": "x.astype(dtype)",
    "type_as": "x.astype(y.dtype)",
    "unbind": "rl.unstack(x, axis=axis)",
    "unflatten": "x.reshape(shape)",
    "uniform_": "x[...] = rl.random.uniform(low, high, size=x.shape)",
    "unique": "rl.unique_values(x)",
    "unsqueeze": "rl.expand_dims(x, axis=axis)",
    "view_as": "x.view(y.shape)",
    "where": "rl.where(condition, x, y)",
    "zero_": "x[...] = 0",
}

# What replaces `torch.name`, where that is not `METHODS[name]`.
FUNCTIONS = {
    "Generator": "rl.random.Generator(seed)",
    "as_tensor": "rl.asarray(data)",
    "autocast": "model.to(rl.bfloat16), or float32; there is no automatic mixed precision",
    "autograd.Function": "rl.custom_gradient",
    "autograd.Variable": "rl.tensor(data, requires_grad=True)",
    "autograd.detect_anomaly": "rl.detect_anomaly()",
    "autograd.functional": "rl.jacobian, rl.hessian, rl.vjp or rl.jvp",
    "autograd.gradcheck": "rl.testing.gradcheck",
    "autograd.set_detect_anomaly": "rl.detect_anomaly()",
    "cat": "rl.concat(tensors, axis=axis)",
    "clamp": "rl.clip(x, min, max)",
    "concatenate": "rl.concat(tensors, axis=axis)",
    "cuda": '"cuda" in rl.devices() to ask for a GPU, and x.to("cuda") to move to it',
    "device": 'a string, such as "cpu"',
    "double": "rl.float64",
    "float": "rl.float32",
    "from_numpy": "rl.asarray(array)",
    "func": "rl.grad, rl.vmap, rl.jacobian and nn.functional_call",
    "half": "rl.float16",
    "inference_mode": "rl.no_grad()",
    "int": "rl.int32",
    "is_tensor": "isinstance(x, rl.Tensor)",
    "long": "rl.int64",
    "manual_seed": "rl.random.seed(seed)",
    "outer": "rl.linalg.outer(x, y)",
    "rand": "rl.random.uniform(size=shape)",
    "rand_like": "rl.random.uniform(size=x.shape)",
    "randint": "rl.random.integers(low, high, size=shape)",
    "randn": "rl.random.normal(size=shape)",
    "randn_like": "rl.random.normal(size=x.shape)",
    "randperm": "rl.random.permutation(n)",
    "utils": "rl.data for torch.utils.data, and rl.checkpoint",
}

# Names that exist here, but whose PyTorch call does not fit or would mean something else.
CALLS = {
    **{name: f"rl.{name}((a, b, c))" for name in ("empty", "ones", "zeros")},
    "checkpoint": "rl.checkpoint(function)(*args)",
    "max": "x.max(axis=axis) and x.argmax(axis); for two tensors, rl.maximum(x, y)",
    "min": "x.min(axis=axis) and x.argmin(axis); for two tensors, rl.minimum(x, y)",
    "median": "x.median(axis=axis), which averages the middle two and gives no indices",
    "size": "x.shape or x.shape[axis]",
    "sort": "x.sort(axis=axis) and x.argsort(axis)",
    "std": "x.std(axis, correction=1)",
    "where": "rl.where(mask, x, y); for the indices of a mask, rl.nonzero(mask)",
    "var": "x.var(axis, correction=1)",
}


def missing_function(name: str, module: str | None = None) -> AttributeError:
    """The error for `rl.name`, or for `rl.module.name`."""
    path = f"{module}.{name}" if module else name
    owner = f"rushlight.{module}" if module else "rushlight"
    message = f"module {owner!r} has no attribute {name!r}"
    for call, formula in FORMULAS.items():
        if call.startswith(f"{path}("):
            return AttributeError(f"{message}. For np.{call}, use {formula}.")
    if replacement := FUNCTIONS.get(path) or OTHERS.get(path) or METHODS.get(path):
        return AttributeError(f"{message}. Use {replacement}.")
    if module in (None, "linalg"):
        theirs = vars(np.linalg if module else np).get(name)
        if isroutine(theirs) or isinstance(theirs, np.ufunc):
            message += f". np.{path} takes tensors, but gives arrays and no gradient."
    return AttributeError(message)


class MissingMethod:
    """Stands in a class for one of `METHODS`. A `__getattr__` would slow every attribute."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(f"Tensor has no attribute {self._name!r}. Use {METHODS[self._name]}.")

    def __set__(self, instance: object, value: object) -> NoReturn:
        self.__get__(instance)


class Size(int):
    """A number of elements, which explains itself when called as PyTorch's `size()`."""

    __slots__ = ()

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"size is the number of elements, not a method. Use {CALLS['size']}.")

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


def spelled(function: Function) -> Function:
    """Make a call in PyTorch's spelling raise an error that names the replacement.

    It also checks options, as `checked` does.
    """
    check = option_checker(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            # With no frame below this one, it was the arguments that did not fit.
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
            known = signature(function).parameters
            keywords = KEYWORDS | ({"dim": "axes="} if "axes" in known else {})
            repairs = [
                f"Use {keywords[word]} instead of {word}=."
                for word in kwargs
                if word in KEYWORDS and word not in known
            ]
            if function.__name__ in CALLS:
                repairs.append(f"Use {CALLS[function.__name__]}.")
            if not repairs:
                raise
            raise TypeError(" ".join([f"{error}.", *repairs])) from None

    return cast(Function, call)
