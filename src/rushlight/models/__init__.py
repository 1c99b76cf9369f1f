"""Published language models: loading, generating text, chatting and saving."""

from rushlight.models.chat import Chat
from rushlight.models.config import ConfigError
from rushlight.models.decoding.cache import DecoderCache
from rushlight.models.decoding.decoder import Decoder
from rushlight.models.files.loading import load
from rushlight.models.files.saving import save
from rushlight.models.files.tokenizers import load_tokenizer
from rushlight.models.pretrained import Pretrained

__all__ = [
    "Chat",
    "ConfigError",
    "Decoder",
    "DecoderCache",
    "Pretrained",
    "load",
    "load_tokenizer",
    "save",
]
