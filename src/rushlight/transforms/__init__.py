"""Functions of functions: derivatives, batching, compilation, and ways to see inside."""

from rushlight.transforms.derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp
from rushlight.transforms.rules import checkpoint, custom_gradient
from rushlight.transforms.vectorization import vmap

__all__ = [
    "checkpoint",
    "custom_gradient",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]
