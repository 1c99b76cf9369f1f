"""BERT, of which MiniLM is a small one, and its heads.

Each takes `(input_ids, attention_mask=None, token_type_ids=None)`, all `(batch, length)`.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from rushlight import nn
from rushlight.array import api as rl
from rushlight.models.config import Config
from rushlight.models.families import encoders
from rushlight.models.layers import activation
from rushlight.tensors.tensor import Tensor


def _norm(config: Config) -> nn.LayerNorm:
    return nn.LayerNorm(config.count("hidden_size"), config.number("layer_norm_eps", 1e-12))


def _dropout(config: Config) -> float:
    return config.probability("hidden_dropout_prob", 0.1)


class SelfAttention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.count("hidden_size")
        self.heads = config.divisor("num_attention_heads", width)
        self.dropout = config.probability("attention_probs_dropout_prob", 0.1)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        projections = self.query, self.key, self.value
        return encoders.self_attention(
            x, projections, self.heads, mask, self.dropout * self.training
        )


class Output(nn.Module):
    """The end of each half of a layer: a projection, the residual and a norm."""

    def __init__(self, config: Config, inputs: int) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, config.count("hidden_size"))
        self.LayerNorm, self.dropout = _norm(config), nn.Dropout(_dropout(config))

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        output: Tensor = self.LayerNorm(residual + self.dropout(self.dense(x)))
        return output


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, hidden = config.count("hidden_size"), config.count("intermediate_size")
        self.attention = nn.ModuleDict(
            {"self": SelfAttention(config), "output": Output(config, width)}
        )
        self.intermediate = nn.Sequential(
            {"dense": nn.Linear(width, hidden), "act": activation(config, "hidden_act", "gelu")}
        )
        self.output = Output(config, hidden)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = self.attention["output"](self.attention["self"](x, mask), x)
        output: Tensor = self.output(self.intermediate(x), x)
        return output


class Pooler(nn.Module):
    """A text's vector, from its first token's: `(batch, length, width) -> (batch, width)`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dense = nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return rl.tanh(self.dense(features[:, 0]))


class _Bert(encoders.Encoder):
    body_name = "bert"
    unused = r".*\.position_ids|(bert\.)?pooler\..*|cls\..*"


class BertModel(_Bert):
    """Each token's features: `(batch, length, width)`."""

    def __init__(self, config: Config, has_pooler: bool = True) -> None:
        super().__init__(config)
        config.fixed(position_embedding_type="absolute")
        width, eps = config.count("hidden_size"), config.number("layer_norm_eps", 1e-12)
        segments = config.count("type_vocab_size", 2)
        self.embeddings = encoders.Embeddings(config, width, eps, _dropout(config), segments)
        depth = config.count("num_hidden_layers")
        self.encoder = encoders.Layers(Layer(config) for _ in range(depth))
        self.pooler = Pooler(width) if has_pooler else None
        self.classifier_dropout = config.probability("classifier_dropout", _dropout(config))

    def fit_to(self, names: Collection[str], has_new_head: bool) -> tuple[str, ...]:
        if "pooler.dense.weight" not in names:
            self.pooler = None
        return ()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
    ) -> Tensor:
        x: Tensor = self.embeddings(input_ids, token_type_ids)
        output: Tensor = self.encoder(x, encoders.key_mask(attention_mask, input_ids))
        return output


class _WithHead(_Bert):
    def __init__(self, config: Config, has_pooler: bool = False) -> None:
        super().__init__(config)
        self.bert = BertModel(config, has_pooler)

    def head(self, features: Tensor) -> Any:
        raise NotImplementedError

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
    ) -> Any:
        return self.head(self.bert(input_ids, attention_mask, token_type_ids))


class BertForMaskedLM(_WithHead):
    """Logits `(batch, length, vocabulary)`."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        width = config.count("hidden_size")
        act = activation(config, "hidden_act", "gelu")
        transform = {"dense": nn.Linear(width, width), "act": act, "LayerNorm": _norm(config)}
        decoder = nn.Linear(width, self.vocabulary)
        predictions = nn.Sequential({"transform": nn.Sequential(transform), "decoder": decoder})
        if self.is_tied:
            decoder.weight = self.bert.embeddings.word_embeddings.weight
            predictions.register_parameter("bias", decoder.bias)
        self.cls = nn.Sequential({"predictions": predictions})

    def head(self, features: Tensor) -> Any:
        return self.cls(features)


class _Classifier(_WithHead):
    head_names = ("classifier",)

    def __init__(self, config: Config, has_pooler: bool = False) -> None:
        super().__init__(config, has_pooler)
        self.dropout = nn.Dropout(self.bert.classifier_dropout)
        self.classifier = nn.Linear(config.count("hidden_size"), encoders.label_count(config))

    def head(self, features: Tensor) -> Any:
        pooler = self.bert.pooler
        return self.classifier(self.dropout(pooler(features) if pooler else features))


class BertForSequenceClassification(_Classifier):
    """Logits `(batch, labels)`."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, has_pooler=True)

    def fit_to(self, names: Collection[str], has_new_head: bool) -> tuple[str, ...]:
        lacks_pooler = has_new_head and "bert.pooler.dense.weight" not in names
        pooler = ("bert.pooler.dense",) if lacks_pooler else ()
        return (*super().fit_to(names, has_new_head), *pooler)


class BertForTokenClassification(_Classifier):
    """Logits `(batch, length, labels)`."""


class BertForQuestionAnswering(_WithHead):
    """The logits of the answer's first token and of its last, each `(batch, length)`."""

    head_names = ("qa_outputs",)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.qa_outputs = nn.Linear(config.count("hidden_size"), 2)

    def head(self, features: Tensor) -> Any:
        return encoders.start_and_end(self.qa_outputs(features))
