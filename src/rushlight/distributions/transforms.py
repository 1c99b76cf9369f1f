"""Invertible maps of draws, which know how they stretch volume."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arithmetic import special
from rushlight.distributions import constraints
from rushlight.distributions.base import as_operand, summed
from rushlight.distributions.family import softplus
from rushlight.ir.shapes import Shape, broadcast_shapes
from rushlight.tensors.extension import version
from rushlight.tensors.operands import Operand
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor

__all__ = [
    "AffineTransform",
    "ComposeTransform",
    "ExpTransform",
    "SigmoidTransform",
    "SoftplusTransform",
    "TanhTransform",
    "Transform",
]


class Transform:
    """`y = transform(x)` and `x = transform.inv(y)`.

    A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`. With `cache_size=1`, the
    inverse of the latest result is the very `x` that gave it, even if `y` was rounded to a bound.
    """

    domain: constraints.Constraint = constraints.real
    codomain: constraints.Constraint = constraints.real
    bijective = True
    # 1 if it rises and -1 if it falls.
    sign: Any = 1

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"a transform needs a cache_size of 0 or 1, not {cache_size}")
        self._cache_size = cache_size

    _latest: tuple[Tensor, Tensor, object] | None = None

    @property
    def event_dim(self) -> int:
        """How many of the last axes it maps together."""
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse."""
        return _Inverse(self)

    def __call__(self, x: Tensor) -> Tensor:
        y = self._call(x)
        if self._cache_size:
            self._latest = x.copy(), y, version(y)
        return y

    def _undo(self, y: Tensor) -> Tensor:
        if self._latest is not None and self._latest[1] is y and self._latest[2] is version(y):
            return self._latest[0]
        return self._inverse(y)

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log(abs(det(dy/dx)))` for each event."""
        raise NotImplementedError

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of `y` for an `x` of `shape`."""
        return shape

    def _equals(self, other: Transform) -> bool:
        """Whether they are known to be the same map."""
        has_parameters = vars(self).keys() - {"_cache_size", "_latest"}
        return self is other or (type(self) is type(other) and not has_parameters)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_latest"}

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        super().__init__()
        self._forward, self.sign = forward, forward.sign
        self.domain, self.codomain = forward.codomain, forward.domain

    @property
    def inv(self) -> Transform:
        return self._forward

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._undo(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._forward.forward_shape(shape)

    def _equals(self, other: Transform) -> bool:
        return isinstance(other, _Inverse) and self._forward._equals(other._forward)


class AffineTransform(Transform):
    """`y = loc + scale * x`, on events of `event_dim` axes."""

    def __init__(
        self, loc: Operand, scale: Operand, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc: Any = loc
        self.scale: Any = scale
        self.domain = self.codomain = constraints.independent(constraints.real, event_dim)

    @property
    def sign(self) -> Tensor:
        return rl.sign(rl.asarray(self.scale))

    def _call(self, x: Tensor) -> Tensor:
        return rl.add(self.loc, x * self.scale)

    def _inverse(self, y: Tensor) -> Tensor:
        return rl.divide(y - self.loc, self.scale)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = rl.log(rl.abs(as_operand(self.scale, y)))
        return summed(rl.broadcast_to(each, self.forward_shape(x.shape)), self.event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        own = (getattr(x, "shape", ()) for x in (self.loc, self.scale))
        return broadcast_shapes("AffineTransform", shape, *own)

    def _equals(self, other: Transform) -> bool:
        if not isinstance(other, AffineTransform) or self.event_dim != other.event_dim:
            return False
        pairs = (self.loc, other.loc), (self.scale, other.scale)
        return all(a is b or (isinstance(a, int | float) and (a == b) is True) for a, b in pairs)


class ExpTransform(Transform):
    """`y = exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return rl.exp(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return rl.log(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


@recorded_once
def _log_sigmoid_slope(x: Tensor) -> Tensor:
    return -softplus(x) - softplus(-x)


class SigmoidTransform(Transform):
    """`y = 1 / (1 + exp(-x))`, kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return self._inside(special.expit(x))

    def _inverse(self, y: Tensor) -> Tensor:
        return special.logit(rl.where((y == 0) | (y == 1), self._inside(y), y))

    def _inside(self, y: Tensor) -> Tensor:
        limits = rl.finfo(y.dtype)
        return rl.clip(y, limits.smallest_normal, 1 - limits.eps)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_sigmoid_slope(x)


class TanhTransform(Transform):
    """`y = tanh(x)`. In float32 that is 1 from about 9 on, so `log_prob` wants `cache_size=1`."""

    codomain = constraints.interval(-1, 1)

    def _call(self, x: Tensor) -> Tensor:
        return rl.tanh(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return rl.atanh(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _log_sigmoid_slope(2 * x) + math.log(4)


class SoftplusTransform(Transform):
    """`y = log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + rl.log(-rl.expm1(-y))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -softplus(-x)


class ComposeTransform(Transform):
    """`parts`, one after another."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = list(parts)
        if strangers := [x for x in self.parts if not isinstance(x, Transform)]:
            raise TypeError(f"expected transforms, such as TanhTransform(); got {strangers[0]!r}")
        rank = max((x.event_dim for x in self.parts), default=0)
        if self.parts:
            ends = self.parts[0].domain, self.parts[-1].codomain
            self.domain, self.codomain = (
                x if x.event_dim == rank else constraints.independent(x, rank - x.event_dim)
                for x in ends
            )

    @property
    def sign(self) -> Any:
        return math.prod(x.sign for x in self.parts)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part._undo(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = summed(rl.zeros_like(x), self.event_dim)
        for part in self.parts:
            after = part._call(x)
            stretch = part.log_abs_det_jacobian(x, after)
            total, x = total + summed(stretch, self.event_dim - part.event_dim), after
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def _equals(self, other: Transform) -> bool:
        parts = other.parts if isinstance(other, ComposeTransform) else [other]
        pairs = zip(self.parts, parts, strict=False)
        return len(self.parts) == len(parts) and all(a._equals(b) for a, b in pairs)
