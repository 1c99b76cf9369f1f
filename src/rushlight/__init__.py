"""Rushlight: NumPy-style arrays and PyTorch-style training, run as fused machine code."""

import sys as _sys
import typing as _typing  # Type checkers know `TYPE_CHECKING` by that name only.
from importlib import import_module as _import_module

from rushlight.array import api as _api
from rushlight.array import inspection as _inspection
from rushlight.array.api import *  # noqa: F403
from rushlight.compat import pickles as _pickles
from rushlight.compat import spellings as _spellings

__version__ = "0.1.0"
__array_api_version__ = _inspection.API_VERSIONS[-1]
__array_namespace_info__ = _inspection.__array_namespace_info__

# The rest is imported on first use, which keeps `import rushlight` quick.
_MODULES = {
    "autograd": "tensors.autograd",
    "linalg": "array.linalg",
    "random": "array.chance.random",
    "distributions": "distributions",
    **{name: f"array.arithmetic.{name}" for name in ("fft", "special")},
    **{name: name for name in ("data", "distributed", "io", "nn", "onnx", "optim", "train")},
    "models": "models",
    "testing": "transforms.testing",
}
_FUNCTIONS = {
    "cdist": "array.linalg.norms",
    "einsum": "array.arithmetic.einsum",
    **dict.fromkeys(("istft", "stft"), "array.arithmetic.spectra"),
    **dict.fromkeys(("dequantize", "quantize"), "array.arithmetic.quantization"),
    **dict.fromkeys(("get_num_threads", "set_num_threads"), "backends.cpu.threads"),
    **dict.fromkeys(("load", "save"), "io"),
    **dict.fromkeys(("grad", "hessian", "jacobian", "jvp", "value_and_grad", "vjp"), "transforms"),
    **dict.fromkeys(("checkpoint", "compile", "custom_gradient", "fused", "vmap"), "transforms"),
    **dict.fromkeys(("detect_anomaly", "explain", "profile", "scan"), "transforms"),
}
_sys.meta_path.append(_pickles.ModuleFinder())

if _typing.TYPE_CHECKING:
    from rushlight import data as data
    from rushlight import distributed as distributed
    from rushlight import distributions as distributions
    from rushlight import io as io
    from rushlight import models as models
    from rushlight import nn as nn
    from rushlight import onnx as onnx
    from rushlight import optim as optim
    from rushlight import train as train
    from rushlight.array import linalg as linalg
    from rushlight.array.arithmetic import fft as fft
    from rushlight.array.arithmetic import special as special
    from rushlight.array.arithmetic.einsum import einsum as einsum
    from rushlight.array.arithmetic.quantization import dequantize as dequantize
    from rushlight.array.arithmetic.quantization import quantize as quantize
    from rushlight.array.arithmetic.spectra import istft as istft
    from rushlight.array.arithmetic.spectra import stft as stft
    from rushlight.array.chance import random as random
    from rushlight.array.linalg.norms import cdist as cdist
    from rushlight.array.pytorch.functions import *  # noqa: F403
    from rushlight.backends.cpu.threads import get_num_threads as get_num_threads
    from rushlight.backends.cpu.threads import set_num_threads as set_num_threads
    from rushlight.io import load as load
    from rushlight.io import save as save
    from rushlight.tensors import autograd as autograd
    from rushlight.transforms import checkpoint as checkpoint
    from rushlight.transforms import compile as compile
    from rushlight.transforms import custom_gradient as custom_gradient
    from rushlight.transforms import detect_anomaly as detect_anomaly
    from rushlight.transforms import explain as explain
    from rushlight.transforms import fused as fused
    from rushlight.transforms import grad as grad
    from rushlight.transforms import hessian as hessian
    from rushlight.transforms import jacobian as jacobian
    from rushlight.transforms import jvp as jvp
    from rushlight.transforms import profile as profile
    from rushlight.transforms import scan as scan
    from rushlight.transforms import testing as testing
    from rushlight.transforms import value_and_grad as value_and_grad
    from rushlight.transforms import vjp as vjp
    from rushlight.transforms import vmap as vmap
else:
    del array  # noqa: F821  # NumPy's users call `rl.array`, and must hear of `rl.tensor`.
    del scan  # A user's step gets the one that watches for draws.
    __all__ = [*dict.fromkeys([*_api.__all__, *_MODULES, *_FUNCTIONS])]

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            value = _import_module(f"rushlight.{_MODULES[name]}")
        elif name in _FUNCTIONS:
            value = getattr(_import_module(f"rushlight.{_FUNCTIONS[name]}"), name)
        elif not name.startswith("_") and name in _spellings.pytorch().__all__:
            value = getattr(_spellings.pytorch(), name)
        else:
            raise _spellings.missing_function(name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
