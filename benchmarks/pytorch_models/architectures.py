"""The architectures, at their published sizes and at small ones for tests."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import transformers as hf
from torch import nn
from torch.nn import functional as F


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        wide, narrow = widths[:0:-1], widths[-2::-1]
        self.grow = nn.ModuleList(
            nn.ConvTranspose2d(a, b, 2, 2) for a, b in zip(wide, narrow, strict=True)
        )
        self.up = nn.ModuleList(self.block(2 * width, width) for width in narrow)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(inputs, outputs):
        return nn.Sequential(
            *(
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(),
            ),
            *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()),
        )

    def forward(self, pixel_values):
        skips = [self.down[0](pixel_values)]
        for block in self.down[1:]:
            skips.append(block(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return (self.head(x),)


class Tagger(nn.Module):
    """Dynamo traces `nn.LSTM` only with `torch._dynamo.config.allow_rnn`."""

    def __init__(self, width=256):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, width)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, 10)

    def forward(self, input_ids):
        return (self.head(self.lstm(self.embedding(input_ids))[0]),)


# Tokens are drawn from so many, which is also the small models' vocabulary.
WORDS = 100


def tokens(full):
    return {"input_ids": torch.randint(2, WORDS, (1, 128) if full else (2, 6))}


def padded_tokens(full):
    ids = tokens(full)["input_ids"]
    mask = torch.ones_like(ids)
    mask[-1, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask}


def token_pairs(full):
    return {**padded_tokens(full), "decoder_input_ids": tokens(full)["input_ids"][:, :32]}


def images(side):
    return lambda full: {
        "pixel_values": torch.randn((1, 3, side, side) if full else (2, 3, 32, 32))
    }


def spectrogram(full):
    return {"input_features": torch.randn((1, 80, 3000) if full else (2, 80, 24))}


def waveform(full):
    return {"input_values": torch.randn((1, 32000) if full else (2, 1200))}


@dataclass(frozen=True)
class Architecture:
    # A class of `transformers`, or one that takes its sizes as keywords.
    model: type
    inputs: Callable[[bool], dict]
    small: dict
    full: dict = field(default_factory=dict)
    # Where its weights are published, and the attribute that holds the part that is run.
    published: str | None = None
    part: str | None = None

    def build(self, full):
        """The model, with seeded weights and in evaluation mode, and its inputs."""
        torch.manual_seed(0)
        sizes = {**self.full, **({} if full else self.small)}
        config = getattr(self.model, "config_class", None)
        return self.ready(self.model(config(**sizes)) if config else self.model(**sizes), full)

    def load(self):
        return self.ready(self.model.from_pretrained(self.published, dtype=torch.float32), True)

    def ready(self, model, full):
        torch.manual_seed(0)
        return (getattr(model, self.part) if self.part else model).eval(), self.inputs(full)


def _sized(names, *sizes):
    return dict(zip(names.split(), sizes, strict=True))


_ENCODER = "hidden_size num_hidden_layers num_attention_heads intermediate_size"
_TWO_SIDED = "d_model " + " ".join(
    f"{side}_{size}"
    for side in ("encoder", "decoder")
    for size in ("layers", "attention_heads", "ffn_dim")
)
_SMALL_RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}

ARCHITECTURES = {
    "DistilBERT": Architecture(
        hf.DistilBertModel,
        padded_tokens,
        _sized("vocab_size dim n_layers n_heads hidden_dim", WORDS, 16, 1, 2, 32),
        published="distilbert/distilbert-base-uncased",
    ),
    "ResNet-50": Architecture(
        hf.ResNetForImageClassification, images(224), _SMALL_RESNET, published="microsoft/resnet-50"
    ),
    "DINOv2-small": Architecture(
        hf.Dinov2Model,
        images(224),
        {**_sized("hidden_size num_hidden_layers num_attention_heads", 16, 1, 2), "image_size": 56},
        {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "patch_size": 14},
        "facebook/dinov2-small",
    ),
    "Whisper-tiny's encoder": Architecture(
        hf.WhisperModel,
        spectrogram,
        {**_sized(_TWO_SIDED, 16, 1, 2, 32, 1, 2, 32), "max_source_positions": 12},
        published="openai/whisper-tiny",
        part="encoder",
    ),
    "SmolLM2-135M": Architecture(
        hf.LlamaForCausalLM,
        tokens,
        _sized(f"{_ENCODER} num_key_value_heads vocab_size", 32, 1, 4, 32, 2, WORDS),
        {
            **_sized(f"{_ENCODER} num_key_value_heads vocab_size", 576, 30, 9, 1536, 3, 49152),
            "tie_word_embeddings": True,
        },
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ),
    "MobileNetV2": Architecture(
        hf.MobileNetV2ForImageClassification,
        images(224),
        {"depth_multiplier": 0.1},
        {"initializer_range": 0.2},  # With the default, nothing of the input reaches the output.
    ),
    "ConvNeXt-tiny": Architecture(
        hf.ConvNextForImageClassification,
        images(224),
        {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
        {"layer_scale_init_value": 0.5},
    ),
    "T5-small": Architecture(
        hf.T5ForConditionalGeneration,
        token_pairs,
        _sized("vocab_size d_model d_kv d_ff num_layers num_heads", WORDS, 16, 8, 32, 1, 2),
        published="google-t5/t5-small",
    ),
    "ViT-base": Architecture(
        hf.ViTForImageClassification,
        images(224),
        {**_sized(_ENCODER, 16, 1, 2, 32), "image_size": 32},
        published="google/vit-base-patch16-224",
    ),
    "wav2vec2-base": Architecture(
        hf.Wav2Vec2ForCTC,
        waveform,
        {
            **_sized(_ENCODER, 16, 1, 2, 32),
            **_sized("conv_dim conv_stride conv_kernel", (8, 8), (5, 4), (10, 3)),
            **_sized("num_conv_pos_embeddings num_conv_pos_embedding_groups", 8, 2),
        },
        published="facebook/wav2vec2-base-960h",
    ),
    "DETR": Architecture(
        hf.DetrForObjectDetection,
        images(320),
        {
            **_sized(f"{_TWO_SIDED} num_queries", 16, 1, 2, 32, 2, 2, 32, 5),
            "backbone_config": hf.ResNetConfig(**_SMALL_RESNET, out_features=["stage2"]),
        },
        {"backbone_config": hf.ResNetConfig(out_features=["stage4"])},
    ),
    "U-Net": Architecture(UNet, images(128), {"widths": (4, 8)}),
    "LSTM": Architecture(Tagger, tokens, {"width": 8}),
}
