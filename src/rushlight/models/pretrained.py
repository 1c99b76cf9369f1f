"""The base of every model, which says how its parameters lie in the published files."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

from rushlight import nn
from rushlight.models.config import Config


class Pretrained(nn.Module):
    """What `load` gives: a module whose parameters have the names that `transformers` gives them.

    `config` has the published settings, `context` is the most tokens that it takes, and `folder`
    is where its files are.
    """

    # The attribute that holds all but the head. A file may have this prefix or lack it.
    body_name: ClassVar[str]
    # The children that classify. They are small and often trained, so they stay in float32.
    head_names: ClassVar[tuple[str, ...]] = ()
    # Patterns for tensors that a file may hold and the model has no use for, and for those that it
    # holds transposed.
    unused: ClassVar[str]
    transposed: ClassVar[str] = ""
    # Whether, once quantised, the layer that scores the vocabulary may round its input.
    rounds_features: ClassVar[bool] = True

    context: int
    vocabulary: int
    folder: Path
    # Its name on the hub, or else its folder.
    source: str | Path

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config: dict[str, Any] = config.values
        config.fixed(
            is_decoder=False,
            is_encoder_decoder=False,
            add_cross_attention=False,
            tie_encoder_decoder=False,
            pruned_heads={},
        )

    def fit_to(self, names: Collection[str], has_new_head: bool) -> tuple[str, ...]:
        """Drop the parts that a file with these tensors may lack. Gives those to be made anew."""
        return self.head_names if has_new_head else ()
