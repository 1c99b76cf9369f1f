"""Random draws that need rejection, which takes no fixed amount of work."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.dtypes import float64
from rushlight.ir.node import Node
from rushlight.ir.primitive import HostCall, ResultType, primitive


@primitive
class Draw(HostCall):
    """`(seed, *parameters)`: one draw for each element of the float64 parameters, or NaN where
    they are not finite. The axes of `seed` are the first axes of the others."""

    law: Literal["log_gamma", "poisson", "binomial"]
    differentiable = False

    def result_type(self, seed: Node, *parameters: Node) -> ResultType:
        return parameters[0].shape, float64

    def compute(self, seeds: NDArray[Any], *parameters: NDArray[Any]) -> NDArray[Any]:
        is_valid = np.isfinite(sum(parameters))
        given, draws = [np.where(is_valid, x, 1.0) for x in parameters], np.empty(is_valid.shape)
        for at in np.ndindex(seeds.shape):
            rng, (first, *others) = np.random.default_rng(int(seeds[at])), (x[at] for x in given)
            if self.law == "log_gamma":
                # `gamma(a)` is `gamma(a + 1) * uniform**(1 / a)`, whose logarithm never underflows.
                wait = rng.standard_exponential(first.shape)
                draws[at] = np.log(rng.standard_gamma(first + 1)) - wait / first
            elif self.law == "poisson":
                draws[at] = rng.poisson(first)
            else:
                draws[at] = rng.binomial(first.astype(np.int64), *others)
        return np.where(is_valid, draws, np.nan)

    def batched(self, *inputs: Node) -> Node:
        return self(*inputs)
