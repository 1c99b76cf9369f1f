"""A model's tokenizer."""

from __future__ import annotations

import os
from typing import Any

from rushlight.extras import require
from rushlight.io.reading import blaming
from rushlight.models.files.folders import TOKENIZER, TOKENIZER_CONFIG, file_in, locate, read_json

# What older BERT models have in place of a `tokenizer.json`.
_WORD_PIECES = "vocab.txt"


def load_tokenizer(name: str | os.PathLike[str]) -> Any:
    """The `tokenizers.Tokenizer` of a folder or of a model on the hub. It neither pads nor cuts."""
    tokenizers = require("tokenizers", "hub")
    folder = locate(name, lambda x: (x / TOKENIZER).exists() or (x / _WORD_PIECES).exists())
    if (folder / _WORD_PIECES).exists() and not (folder / TOKENIZER).exists():
        lowercase = read_json(folder, TOKENIZER_CONFIG, optional=True).get("do_lower_case", True)
        with blaming(path := folder / _WORD_PIECES, "it is not a vocabulary"):
            pieces = tokenizers.BertWordPieceTokenizer(str(path), lowercase=lowercase)
            return tokenizers.Tokenizer.from_str(pieces.to_str())
    with blaming(path := file_in(folder, TOKENIZER), "it is not a tokenizer"):
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
