"""Functions of functions: derivatives, batching, compilation, and ways to see inside."""

from rushlight.transforms.compilation.compiled import RetraceWarning, compile
from rushlight.transforms.compilation.fused import fused
from rushlight.transforms.derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp
from rushlight.transforms.inspection.anomaly import detect_anomaly
from rushlight.transforms.inspection.explanation import explain
from rushlight.transforms.inspection.profiling import profile
from rushlight.transforms.rules import checkpoint, custom_gradient
from rushlight.transforms.scanning import scan
from rushlight.transforms.vectorization import vmap

__all__ = [
    "RetraceWarning",
    "checkpoint",
    "compile",
    "custom_gradient",
    "detect_anomaly",
    "explain",
    "fused",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "profile",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
]
