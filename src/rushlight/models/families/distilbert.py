"""DistilBERT and its heads. Each takes `(input_ids, attention_mask=None)`."""

from __future__ import annotations

from typing import Any

from rushlight import nn
from rushlight.array import api as rl
from rushlight.models.config import Config
from rushlight.models.families import encoders
from rushlight.models.layers import activation
from rushlight.tensors.tensor import Tensor

# Its config has no setting for the norms.
_EPS = 1e-12


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.count("dim")
        self.heads = config.divisor("n_heads", width)
        self.dropout = config.probability("attention_dropout", 0.1)
        self.q_lin, self.k_lin, self.v_lin, self.out_lin = (
            nn.Linear(width, width) for _ in range(4)
        )

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        projections, dropout = (self.q_lin, self.k_lin, self.v_lin), self.dropout * self.training
        output: Tensor = self.out_lin(
            encoders.self_attention(x, projections, self.heads, mask, dropout)
        )
        return output


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, hidden = config.count("dim"), config.count("hidden_dim")
        self.attention, self.sa_layer_norm = Attention(config), nn.LayerNorm(width, _EPS)
        self.ffn = nn.Sequential(
            {
                "lin1": nn.Linear(width, hidden),
                "act": activation(config, "activation", "gelu"),
                "lin2": nn.Linear(hidden, width),
                "dropout": nn.Dropout(config.probability("dropout", 0.1)),
            }
        )
        self.output_layer_norm = nn.LayerNorm(width, _EPS)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        x = self.sa_layer_norm(x + self.attention(x, mask))
        output: Tensor = self.output_layer_norm(x + self.ffn(x))
        return output


class _DistilBert(encoders.Encoder):
    body_name = "distilbert"
    unused = r".*\.position_ids|vocab_.*"


class DistilBertModel(_DistilBert):
    """Each token's features: `(batch, length, width)`."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.flag("sinusoidal_pos_embds", False)  # Either kind of table is among the weights.
        self.dropout = config.probability("dropout", 0.1)
        self.text_dropout = config.probability("seq_classif_dropout", 0.2)
        self.answer_dropout = config.probability("qa_dropout", 0.1)
        self.embeddings = encoders.Embeddings(config, config.count("dim"), _EPS, self.dropout)
        self.transformer = encoders.Layers(Layer(config) for _ in range(config.count("n_layers")))

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        x: Tensor = self.embeddings(input_ids)
        output: Tensor = self.transformer(x, encoders.key_mask(attention_mask, input_ids))
        return output


class _WithHead(_DistilBert):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.distilbert, self.width = DistilBertModel(config), config.count("dim")

    def head(self, features: Tensor) -> Any:
        raise NotImplementedError

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Any:
        return self.head(self.distilbert(input_ids, attention_mask))


class DistilBertForMaskedLM(_WithHead):
    """Logits `(batch, length, vocabulary)`."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.vocab_transform = nn.Linear(self.width, self.width)
        self.act = activation(config, "activation", "gelu")
        self.vocab_layer_norm = nn.LayerNorm(self.width, _EPS)
        self.vocab_projector = nn.Linear(self.width, self.vocabulary)
        if self.is_tied:
            self.vocab_projector.weight = self.distilbert.embeddings.word_embeddings.weight

    def head(self, features: Tensor) -> Any:
        return self.vocab_projector(self.vocab_layer_norm(self.act(self.vocab_transform(features))))


class DistilBertForSequenceClassification(_WithHead):
    """Logits `(batch, labels)`."""

    head_names = ("pre_classifier", "classifier")

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.pre_classifier = nn.Linear(self.width, self.width)
        self.dropout = nn.Dropout(self.distilbert.text_dropout)
        self.classifier = nn.Linear(self.width, encoders.label_count(config))

    def head(self, features: Tensor) -> Any:
        return self.classifier(self.dropout(rl.relu(self.pre_classifier(features[:, 0]))))


class DistilBertForTokenClassification(_WithHead):
    """Logits `(batch, length, labels)`."""

    head_names = ("classifier",)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.dropout = nn.Dropout(self.distilbert.dropout)
        self.classifier = nn.Linear(self.width, encoders.label_count(config))

    def head(self, features: Tensor) -> Any:
        return self.classifier(self.dropout(features))


class DistilBertForQuestionAnswering(_WithHead):
    """The logits of the answer's first token and of its last, each `(batch, length)`."""

    head_names = ("qa_outputs",)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.dropout = nn.Dropout(self.distilbert.answer_dropout)
        self.qa_outputs = nn.Linear(self.width, 2)

    def head(self, features: Tensor) -> Any:
        return encoders.start_and_end(self.qa_outputs(self.dropout(features)))
