"""Rushlight: NumPy-style arrays and PyTorch-style training, run as fused machine code."""

from rushlight.array.autograd import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from rushlight.array.fused import fused
from rushlight.array.laziness import eager, materialize
from rushlight.array.tensor import Tensor
from rushlight.runtime.devices import devices, get_default_device, set_default_device

__version__ = "0.1.0"
