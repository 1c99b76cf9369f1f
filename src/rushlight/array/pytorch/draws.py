"""Random tensors. They have PyTorch's distributions, but the numbers of `rl.random`."""

from __future__ import annotations

from typing import Any

from rushlight.array import api as rl
from rushlight.array.arguments import ShapeLike, as_integer
from rushlight.array.chance import random
from rushlight.array.chance.random import Generator as Generator
from rushlight.array.pytorch.arguments import integers, like, require_floating
from rushlight.compat.spellings import spelled
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.tensors.operands import Operand, wrap
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "Generator", "bernoulli", "manual_seed", "multinomial", "normal", "rand", "rand_like",
    "randint", "randint_like", "randn", "randn_like", "randperm",
]
# fmt: on


def _source(generator: Generator | None) -> Generator:
    if generator is not None and not isinstance(generator, Generator):
        raise DTypeError(f"generator must be an rl.Generator, not {type(generator).__name__}")
    return generator or random.default_generator


def _untracked(x: Any) -> Any:
    return x.detach() if isinstance(x, Tensor) else x


def manual_seed(seed: int) -> Generator:
    """`rl.random.seed`, which also gives the default generator."""
    return random.default_generator.manual_seed(seed)


@spelled
def rand(
    *sizes: Any,
    size: ShapeLike | None = None,
    generator: Generator | None = None,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Uniform draws from `[0, 1)`."""
    shape = integers("rand", "size", sizes, size)
    draws = _source(generator).uniform(size=shape, dtype=dtype, device=device)
    return draws.requires_grad_(requires_grad)


@spelled
def randn(
    *sizes: Any,
    size: ShapeLike | None = None,
    generator: Generator | None = None,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Standard normal draws."""
    shape = integers("randn", "size", sizes, size)
    draws = _source(generator).normal(size=shape, dtype=dtype, device=device)
    return draws.requires_grad_(requires_grad)


@spelled
def randint(
    *bounds: Any,
    low: int = 0,
    high: int | None = None,
    size: ShapeLike | None = None,
    generator: Generator | None = None,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint([low,] high, size)`: integers from `[low, high)`."""
    given: list[Any] = [*bounds, *(x for x in (high, size) if x is not None)]
    if len(given) not in (2, 3) or not isinstance(given[-1], tuple | list):
        raise DTypeError("randint takes ([low,] high, size), where size is a tuple")
    low, high, size = (low, *given)[-3:]
    is_integer = dtype is None or rl.isdtype(rl.result_type(dtype), "integral")
    kind = dtype if is_integer else None
    draws = _source(generator).integers(low, high, size, dtype=kind, device=device)
    return (draws if is_integer else draws.to(dtype)).requires_grad_(requires_grad)


def rand_like(x: Tensor, /, **options: Any) -> Tensor:
    """`rand` with the shape, dtype and device of `x`."""
    return rand(**like(x, options), size=x.shape)


def randn_like(x: Tensor, /, **options: Any) -> Tensor:
    """`randn` with the shape, dtype and device of `x`."""
    return randn(**like(x, options), size=x.shape)


def randint_like(x: Tensor, /, *bounds: int, **options: Any) -> Tensor:
    """`randint` with the shape, dtype and device of `x`."""
    return randint(*bounds, **like(x, options), size=x.shape)


def randperm(
    n: int, *, generator: Generator | None = None, dtype: Any = None, device: str | None = None
) -> Tensor:
    """`arange(n)` in random order."""
    order = _source(generator).permutation(as_integer("randperm", "n", n), device=device)
    return order.to(dtype or rl.int64)


@spelled
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: ShapeLike | None = None,
    *,
    generator: Generator | None = None,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normal draws. Unlike `rl.random.normal`, it passes no gradient to `mean` and `std`."""
    draws = _source(generator).normal(mean, std, size, dtype=dtype, device=device)
    return rl.where(True, draws.detach(), draws).requires_grad_(
        requires_grad or draws.requires_grad
    )


def bernoulli(
    x: Tensor, /, p: Operand | None = None, *, generator: Generator | None = None
) -> Tensor:
    """1 with probability `x`, or `p`, and otherwise 0, in the shape and dtype of `x`."""
    chance = require_floating("bernoulli", x) if p is None else p
    return _source(generator).bernoulli(_untracked(chance), x.shape, device=x.device).to(x.dtype)


@spelled
def multinomial(
    x: Tensor, /, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """`([rows,] classes) -> ([rows,] num_samples)`: classes drawn in proportion to weights `x`."""
    count, source = as_integer("multinomial", "num_samples", num_samples), _source(generator)
    require_floating("multinomial", x)
    if x.ndim not in (1, 2) or count < 1 or (count > x.shape[-1] and not replacement):
        raise ShapeError(
            "multinomial needs a vector or a matrix, and a positive num_samples that it can supply",
            got={"shape": x.shape, "num_samples": count},
        )
    if replacement or count == 1:
        return source.categorical(probs=x, size=(count, *x.shape[:-1])).T.copy()
    return wrap(source._first_to_arrive("multinomial", count, x.shape, x._node, x.device))


def uniform(
    x: Tensor, /, a: float = 0.0, to: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Uniform draws from `[a, to)`, in the place of `x`."""
    return _source(generator).uniform(a, to, x.shape, dtype=x.dtype, device=x.device)


def gaussian(
    x: Tensor, /, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Normal draws, in the place of `x`."""
    return _source(generator).normal(mean, std, x.shape, dtype=x.dtype, device=x.device)


def coins(x: Tensor, /, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """1 with probability `p`, and otherwise 0, in the place of `x`."""
    return bernoulli(x, p, generator=generator)


def exponential(x: Tensor, /, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Exponential draws of rate `lambd`, which are never 0, in the place of `x`."""
    if not lambd > 0:
        raise ValueError(f"exponential_ needs lambd above 0; got {lambd}")
    unit = _source(generator).uniform(size=x.shape, dtype=rl.float64, device=x.device)
    waits = (rl.log1p(-unit) / -lambd).to(require_floating("exponential_", x).dtype)
    return rl.maximum(waits, rl.finfo(x.dtype).smallest_subnormal)
