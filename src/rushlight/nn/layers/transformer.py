"""The blocks of a transformer. Masks and layouts are those of `MultiheadAttention`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from math import inf
from typing import Any, ClassVar

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType, float32
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.containers import ModuleList
from rushlight.nn.functional.attention import causal_mask
from rushlight.nn.layers.attention import MultiheadAttention
from rushlight.nn.layers.basic import Dropout, Linear
from rushlight.nn.layers.cache import KeyValueCache
from rushlight.nn.layers.normalization import LayerNorm
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor

Transform = Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Transform] = {"relu": F.relu, "gelu": F.gelu}


class _Block(Module):
    """Residual branches, the `n`th of which has a `norm{n}` and a `dropout{n}`."""

    _attends_to_memory: ClassVar[bool]

    @checked
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Transform = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str):
            require_choice(type(self).__name__, "activation", activation, tuple(_ACTIVATIONS))
            activation = _ACTIVATIONS[activation]
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}

        def attention() -> MultiheadAttention:
            return MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)

        self.self_attn = attention()
        if self._attends_to_memory:
            self.multihead_attn = attention()
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        for number in range(1, 3 + self._attends_to_memory):
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **common))
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.activation, self.norm_first = activation, norm_first

    def make_cache(self, batch_size: int, capacity: int) -> KeyValueCache:
        """An empty cache for its self-attention."""
        return self.self_attn.make_cache(batch_size, capacity)

    def _feed_forward(self, x: Tensor) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _residual(self, x: Tensor, *branches: Transform) -> Tensor:
        for number, branch in enumerate(branches, 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(branch(norm(x))) if self.norm_first else norm(x + dropout(branch(x)))
        return x


def _attending(
    layer: MultiheadAttention,
    memory: Tensor | None,
    mask: Tensor | None,
    padding: Tensor | None,
    is_causal: bool,
    cache: KeyValueCache | None = None,
) -> Transform:
    """The branch in which `layer` attends to `memory`, or else to its own input."""

    def branch(x: Tensor) -> Any:
        source = x if memory is None else memory
        return layer(x, source, source, padding, False, mask, is_causal=is_causal, cache=cache)[0]

    return branch


class TransformerEncoderLayer(_Block):
    """Self-attention, then a two-layer network, each in a residual branch with a layer norm.

    With `norm_first=True` and `is_causal=True` it is a block of GPT.
    """

    _attends_to_memory = False

    @checked
    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
        *,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        own = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal, cache)
        return self._residual(src, own, self._feed_forward)


class TransformerDecoderLayer(_Block):
    """`TransformerEncoderLayer` with a branch in the middle that attends to `memory`."""

    _attends_to_memory = True

    @checked
    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
        *,
        cache: KeyValueCache | None = None,
    ) -> Tensor:
        if cache is not None and memory_is_causal:
            raise ValueError("with a cache, give a memory_mask instead of memory_is_causal")
        own = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal, cache)
        other = _attending(
            self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        return self._residual(tgt, own, other, self._feed_forward)


class _Stack(Module):
    """Copies of one layer, which all start with its values, and then perhaps a norm."""

    @checked
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def make_cache(self, batch_size: int, capacity: int) -> ModuleList:
        """An empty cache for each layer."""
        layers: list[Any] = list(self.layers)
        return ModuleList(layer.make_cache(batch_size, capacity) for layer in layers)

    def _run(
        self, x: Tensor, caches: ModuleList | Sequence[Module] | None, *args: Any, **options: Any
    ) -> Tensor:
        if caches is not None and len(caches) != len(self.layers):
            raise ValueError(f"{len(self.layers)} layers need as many caches; got {len(caches)}")
        for index, layer in enumerate(self.layers):
            # A layer of the user's own need not know about caches.
            x = layer(x, *args, **options, **({} if caches is None else {"cache": caches[index]}))
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of `encoder_layer`, then `norm`."""

    @checked
    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = False,
    ) -> None:
        if enable_nested_tensor:
            raise ValueError("there are no nested tensors; leave enable_nested_tensor false")
        super().__init__(encoder_layer, num_layers, norm)

    @checked
    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
        *,
        cache: ModuleList | Sequence[Module] | None = None,
    ) -> Tensor:
        masks = {"src_mask": mask, "src_key_padding_mask": src_key_padding_mask}
        return self._run(src, cache, **masks, is_causal=bool(is_causal))


class TransformerDecoder(_Stack):
    """`num_layers` copies of `decoder_layer`, then `norm`."""

    @checked
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    @checked
    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
        *,
        cache: ModuleList | Sequence[Module] | None = None,
    ) -> Tensor:
        return self._run(
            tgt,
            cache,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """An encoder and a decoder that attends to it, as in "Attention is all you need"."""

    @checked
    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Transform = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        sizes = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps
        block = (*sizes, batch_first, norm_first, bias, device, dtype)

        def norm() -> LayerNorm:
            return LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)

        self.encoder = custom_encoder or TransformerEncoder(
            TransformerEncoderLayer(*block), num_encoder_layers, norm()
        )
        self.decoder = custom_decoder or TransformerDecoder(
            TransformerDecoderLayer(*block), num_decoder_layers, norm()
        )
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    @checked
    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: str | None = None, dtype: DType | None = None
    ) -> Tensor:
        """`(sz, sz)`, with `-inf` above the diagonal. `is_causal=True` does its job faster."""
        return rl.where(causal_mask(sz, sz, 0, device), 0.0, -inf).astype(dtype or float32)
