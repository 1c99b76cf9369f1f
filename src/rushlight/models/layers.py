"""Parts that all families of models use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from rushlight import nn
from rushlight.array import api as rl
from rushlight.ir.errors import ShapeError
from rushlight.models.config import Config
from rushlight.nn.functional.arguments import require_integers, require_tensor
from rushlight.tensors.tensor import Tensor

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), partial(nn.GELU, "tanh")),
    "relu": nn.ReLU,
    **dict.fromkeys(("silu", "swish"), nn.SiLU),
}


def activation(config: Config, setting: str, default: str) -> nn.Module:
    return _ACTIVATIONS[config.choice(setting, _ACTIVATIONS, default)]()


def split_heads(x: Tensor, width: int) -> Tensor:
    """`(batch, length, heads * width) -> (batch, heads, length, width)`."""
    return rl.swapaxes(x.reshape((*x.shape[:2], x.shape[2] // width, width)), 1, 2)


def join_heads(x: Tensor) -> Tensor:
    """The inverse of `split_heads`."""
    return rl.swapaxes(x, 1, 2).flatten(2)


def require_tokens(input_ids: Tensor, context: int) -> None:
    require_integers("the model", "input_ids", input_ids)
    if input_ids.ndim != 2:
        raise ShapeError(
            "the model needs token ids of shape (batch, length)",
            got={"input_ids": input_ids.shape},
            hint="For one text, pass rl.tensor([ids]).",
        )
    require_room(input_ids.shape[1], context)


def require_room(length: int, context: int) -> None:
    if length > context:
        raise ShapeError(f"{length:,} tokens do not fit the model's context of {context:,}")


def real_tokens(attention_mask: Tensor, batch: int, least: int, most: int) -> Tensor:
    """A mask of ones and zeros as booleans. It is false at the padding."""
    require_tensor("the model", "attention_mask", attention_mask)
    shape = attention_mask.shape
    if len(shape) != 2 or shape[0] != batch or not least <= shape[1] <= most:
        raise ShapeError(
            f"attention_mask needs a 1 or a 0 for each token of {batch} rows",
            got={"attention_mask": shape, "tokens": least},
        )
    return attention_mask.astype(rl.bool)
