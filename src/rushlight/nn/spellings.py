"""The names of PyTorch's `nn` that do not exist here, and what to do instead."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NoReturn

_PARALLEL = "Use rl.distributed.DataParallel."
_DEFERRED = "Build the model inside nn.deferred_init(), which computes no initial values."
_LAYOUT = "Leave it out: the compiler chooses layouts."
# By patterns for their paths beneath `nn`. The first that fits counts.
NAMES = {
    "DataParallel|parallel": _PARALLEL,
    r"Lazy\w+|Uninitialized\w+": "Give the plain layer its input size, which nn.summary shows.",
    "SyncBatchNorm": "Use nn.BatchNorm2d, with each process's own statistics, or nn.GroupNorm.",
    "CrossMapLRN2d": "Use nn.LocalResponseNorm.",
    "NLLLoss2d": "Use nn.NLLLoss, which takes images too.",
    "Container|RNNBase|RNNCellBase": "Derive from nn.Module.",
    r"LinearCrossEntropy\w+|functional.linear_cross_entropy": (
        "Use cross_entropy(linear(x, weight), target), inside rl.checkpoint to keep no logits."
    ),
    "attention|functional.multi_head_attention_forward": (
        "Use nn.MultiheadAttention or nn.functional.scaled_dot_product_attention."
    ),
    "factory_kwargs": "Pass device= and dtype= on as they are.",
    "modules": "Every layer is directly in nn.",
    "intrinsic|qat|quantizable|quantized": "Use nn.quantize(model).",
    "grad": "Use rl.vjp of the function.",
    r"functional.\w+_with_indices": "Use the name without that ending, and return_indices=True.",
    r"functional.upsample\w*": (
        "Use interpolate, which for upsample_bilinear needs align_corners=True."
    ),
    "functional.native_channel_shuffle": "Use channel_shuffle.",
    "functional.conv_tbc": "Use conv1d, which takes (batch, channels, time).",
    r"functional.\w+_mm": "Use the @ operator, with rl.autocast or nn.quantize for narrow types.",
    "init.(uniform|normal|constant|eye|dirac|sparse|orthogonal|(xavier|kaiming)_[a-z]+)": (
        "Its name ends in an underscore."
    ),
    "utils.clip_grad_norm": "Use clip_grad_norm_.",
    "utils.(get_total_norm|clip_grads_with_norm_)": "Use clip_grad_norm_, which gives the norm.",
    "utils.skip_init": _DEFERRED,
    "utils.stateless": "Use nn.functional_call.",
    r"utils.convert_\w+": _LAYOUT,
    r"utils.fus(e_\w+|ion)": "Leave it out: in evaluation, batch norm joins the kernel before it.",
    "utils.prune": "Multiply by a mask in a module given to parametrize.register_parametrization.",
    "utils.parametrizations.orthogonal": (
        "Give parametrize.register_parametrization a module that returns rl.linalg.expm(x - x.T)."
    ),
    "utils.parametrize.cached": "Read the tensor once, and keep it in a variable.",
    "utils.parametrize.transfer_parametrizations_and_params": (
        "Register them on the other module, and load the state dict."
    ),
    "utils.rnn.invert_permutation": "Use rl.argsort.",
}
# Of `Module`.
METHODS = {
    "compile": "Use rl.compile(model).",
    "share_memory": "Leave it out: a loader's workers are threads.",
    "to_empty": _DEFERRED,
    **dict.fromkeys(
        (
            "register_backward_hook",
            "register_full_backward_hook",
            "register_full_backward_pre_hook",
        ),
        "Call register_hook on a tensor, from a forward hook.",
    ),
    **dict.fromkeys(
        (f"register_{x}state_dict_{y}_hook" for x in ("", "load_") for y in ("pre", "post")),
        "Change the dict after state_dict(), or before load_state_dict().",
    ),
}


def adviser(module: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` of `module`. Hide it from type checkers, which would allow any name."""

    def missing_name(name: str) -> NoReturn:
        path = f"{module}.{name}".removeprefix("rushlight.nn.")
        advice = [text for pattern, text in NAMES.items() if re.fullmatch(pattern, path)]
        raise AttributeError(
            ". ".join([f"module {module!r} has no attribute {name!r}", *advice[:1]])
        )

    return missing_name


class MissingMethod:
    """Stands in `Module` for one of `METHODS`. A module's own part of that name hides it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(
            f"{owner.__name__} has no attribute {self._name!r}. {METHODS[self._name]}"
        )
