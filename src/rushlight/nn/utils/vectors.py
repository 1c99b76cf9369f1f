"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate

from rushlight.array import api as rl
from rushlight.ir.errors import ShapeError
from rushlight.nn.functional.arguments import require_tensor
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import Update


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and end to end. Gradients flow back to them."""
    return rl.concat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy the parts of `vec` into the parameters: the inverse of `parameters_to_vector`."""
    require_tensor("vector_to_parameters", "vec", vec)
    targets = list(parameters)
    starts = [0, *accumulate(x.size for x in targets)]
    if vec.shape != (starts[-1],):
        raise ShapeError(
            "vector_to_parameters needs a vector with an element for each of the parameters'",
            got={"vec": vec.shape, "elements": starts[-1]},
        )
    parts = [
        rl.astype(vec.detach()[start : start + x.size], x.dtype, device=x.device).reshape(x.shape)
        for x, start in zip(targets, starts, strict=False)
    ]
    Update(targets, parts).write()
