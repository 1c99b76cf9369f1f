"""Tools around modules: clipping, normalised weights, and batches of sequences."""

from typing import TYPE_CHECKING

from rushlight.nn.spellings import adviser
from rushlight.nn.utils import parametrizations, parametrize, rnn
from rushlight.nn.utils.clipping import clip_grad_norm_, clip_grad_value_
from rushlight.nn.utils.norms import (
    remove_spectral_norm,
    remove_weight_norm,
    spectral_norm,
    weight_norm,
)
from rushlight.nn.utils.rnn import pad_sequence
from rushlight.nn.utils.vectors import parameters_to_vector, vector_to_parameters

if not TYPE_CHECKING:
    __getattr__ = adviser(__name__)

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "pad_sequence",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]
