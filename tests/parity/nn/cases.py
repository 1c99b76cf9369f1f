"""The calls on which layers and functions are compared with PyTorch's.

Arguments are written in our spelling. A `Data` among them stands for a tensor.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np


@dataclass(frozen=True, eq=False)
class Data:
    """How to draw a tensor. One that appears twice in a call is the same tensor."""

    draw: Callable
    differentiable: bool = False


def normal(*shape, scale=1.0):
    return Data(lambda rng: rng.normal(scale=scale, size=shape), True)


def unit(*shape, differentiable=True):
    return Data(lambda rng: rng.uniform(0.05, 0.95, size=shape), differentiable)


def fixed(*shape):
    return unit(*shape, differentiable=False)


def labels(classes, *shape):
    return Data(
        lambda rng: rng.permutation(np.arange(np.prod(shape, dtype=int)) % classes).reshape(shape)
    )


def given(values, differentiable=False):
    return Data(lambda rng: np.array(values), differentiable)


def ties(*shape):
    return Data(lambda rng: rng.integers(3, size=shape).astype(float), True)


def forbidden(*shape):
    """A mask that leaves the first key to every query."""
    return Data(lambda rng: (rng.random(shape) < 0.4) & (np.arange(shape[-1]) > 0))


def future(keys, queries=None):
    return given(np.triu(np.ones((queries or keys, keys), bool), 1))


@dataclass(frozen=True)
class Case:
    """A layer or a function with its arguments and, for a layer, those of a call."""

    name: str
    args: tuple
    options: dict
    inputs: tuple = ()
    call_options: dict = field(default_factory=dict)

    def on(self, *inputs, **options):
        return Case(self.name, self.args, self.options, inputs, options)

    def __str__(self):
        return self.name


def case(name, *args, **options):
    return Case(name, args, options)


# Every kink and threshold of an activation, and values at which a careless formula overflows.
EDGES = given([-90.0, -30.0, -6.0, -3.0, -1.0, -1e-3, 0.0, 1e-3, 0.7, 3.0, 6.0, 21.0, 90.0], True)
SIGNAL, IMAGE, VOLUME = normal(2, 4, 11), normal(2, 4, 7, 9), normal(2, 4, 4, 5, 6)
REDUCTIONS = ("mean", "sum", "none")

BASIC = [
    case("Identity", 5, unused=1).on(normal(3)),
    case("Linear", 5, 3).on(normal(4, 5)),
    case("Linear", 5, 3).on(normal(5)),
    case("Linear", 5, 3).on(normal(0, 5)),
    case("Linear", 33, 17, bias=False).on(normal(2, 3, 33)),
    case("Embedding", 6, 4).on(labels(6, 3, 5)),
    case("Embedding", 6, 4, padding_idx=-2).on(labels(6, 3, 5)),
    case("Embedding", 6, 4).on(given(3)),
    case("Embedding", 6, 4, None, 0.5, 1.0, True).on(given([[0, 2, 2], [5, 2, 0]])),
    case("EmbeddingBag", 6, 4, padding_idx=1).on(labels(6, 3, 5)),
    case("EmbeddingBag", 6, 4, mode="max", padding_idx=1).on(labels(6, 9), given([0, 3, 3, 8])),
    case("EmbeddingBag", 6, 4, 0.5, 1.0, True, "sum", include_last_offset=True).on(
        labels(6, 6), given([0, 2, 2, 6]), normal(6)
    ),
    case("Dropout", 0.0).on(IMAGE),
    case("Dropout", 1.0).on(IMAGE),
    case("Dropout2d", p=1.0).on(IMAGE),
    case("Dropout1d", 1.0).on(SIGNAL),
    case("Dropout3d", 1.0).on(VOLUME),
    case("AlphaDropout", 1.0).on(IMAGE),
    case("FeatureAlphaDropout", 1.0).on(IMAGE),
    case("Bilinear", 3, 4, 5).on(normal(2, 6, 3), normal(2, 6, 4)),
    case("Bilinear", 3, 4, 5, bias=False).on(normal(3), normal(4)),
    case("CosineSimilarity", axis=-1, eps=1.5).on(normal(4, 1, 3), normal(5, 3)),
    case("PairwiseDistance", 3, 0.1, keepdim=True).on(normal(4, 5), normal(5)),
    case("PixelShuffle", 2).on(IMAGE),
    case("PixelUnshuffle", 2).on(normal(3, 4, 6)),
    case("ChannelShuffle", 2).on(normal(2, 6, 3)),
    *(
        case(f"{kind}Pad{rank}d", padding, *value).on(x)
        for kind, *value in (
            ["Zero"],
            ["Constant", 2.5],
            ["Reflection"],
            ["Replication"],
            ["Circular"],
        )
        for rank, padding, x in ((1, (3, 0), SIGNAL), (2, (1, 2, 0, 3), IMAGE), (3, 1, VOLUME))
    ),
    case("UpsamplingNearest2d", (3, 5)).on(IMAGE),
    case("UpsamplingNearest2d", scale_factor=2).on(IMAGE),
    case("UpsamplingBilinear2d", (3, 5)).on(IMAGE),
    case("UpsamplingBilinear2d", scale_factor=2).on(IMAGE),
    case("Flatten").on(IMAGE),
    case("Flatten", start_axis=0, end_axis=2).on(IMAGE),
    case("Unflatten", axis=-1, unflattened_size=(3, -1)).on(IMAGE),
    case("Upsample", scale_factor=2).on(IMAGE),
    case("Upsample", None, 1.7, "linear", recompute_scale_factor=True).on(SIGNAL),
    case("Upsample", (5, 12), mode="bicubic", align_corners=True).on(IMAGE),
]

ACTIVATIONS = [
    *(
        case(name).on(EDGES)
        for name in (
            *("ReLU", "ReLU6", "LeakyReLU", "PReLU", "ELU", "GELU", "SiLU", "Sigmoid", "Tanh"),
            *("Hardsigmoid", "Hardswish", "LogSigmoid", "Softplus", "Mish"),
            *("SELU", "Hardtanh", "Softsign", "Tanhshrink"),
        )
    ),
    case("LeakyReLU", 0.3).on(EDGES),
    case("PReLU", 4, init=0.1).on(IMAGE),
    case("PReLU", 4).on(normal(3, 4)),
    case("ELU", alpha=0.4).on(EDGES),
    case("GELU", approximate="tanh").on(EDGES),
    case("Softplus", beta=2.5, threshold=3).on(EDGES),
    case("CELU", 2.0).on(EDGES),
    case("RReLU", 0.25, 0.25).on(EDGES),
    case("Threshold", 3, -2).on(EDGES),
    case("Hardtanh", -3, 6).on(EDGES),
    case("Hardshrink", 3).on(EDGES),
    case("Softshrink", 3).on(EDGES),
    case("Softmax2d").on(IMAGE),
    case("GLU").on(normal(3, 6)),
    case("GLU", axis=1).on(IMAGE),
    *(
        case(name, axis=axis).on(normal(3, 5, 19, scale=scale))
        for name in ("Softmax", "Softmin", "LogSoftmax")
        for axis, scale in ((-1, 1), (1, 50))
    ),
]

CONVOLUTIONS = [
    case("Conv1d", 4, 6, 3).on(SIGNAL),
    case("Conv1d", 4, 6, 4, stride=3, padding=2, dilation=2, groups=2, bias=False).on(SIGNAL),
    case("Conv1d", 4, 2, 3, padding="valid").on(normal(4, 8)),
    case("Conv2d", 4, 6, 3, padding=1).on(IMAGE),
    case("Conv2d", 4, 5, 1).on(IMAGE),
    case("Conv2d", 4, 5, 1, stride=2, padding=2).on(IMAGE),
    case("Conv2d", 4, 6, (2, 3), stride=(2, 1), padding=(0, 2), dilation=(1, 2)).on(IMAGE),
    case("Conv2d", 4, 8, 3, stride=2, padding=1, groups=4).on(IMAGE),
    case("Conv2d", 4, 4, 3, padding=1, groups=4).on(IMAGE),
    case("Conv2d", 4, 3, (4, 2), padding="same", dilation=(1, 3)).on(IMAGE),
    case("Conv2d", 4, 3, 3).on(normal(4, 5, 5)),
    case("Conv2d", 4, 3, 3).on(normal(0, 4, 5, 5)),
    *(
        case("Conv2d", 4, 3, (3, 4), padding=padding, padding_mode=mode).on(IMAGE)
        for mode, padding in (("reflect", (1, 2)), ("replicate", "same"), ("circular", (2, 1)))
    ),
    case("Conv3d", 4, 3, 2).on(VOLUME),
    case("Conv3d", 4, 6, (2, 3, 2), (1, 2, 2), (1, 1, 0), (2, 1, 1), 2).on(VOLUME),
    case("ConvTranspose1d", 4, 3, 3).on(SIGNAL),
    case("ConvTranspose1d", 4, 6, 2, 3, 1, 2, groups=2).on(normal(4, 5)),
    case("ConvTranspose1d", 4, 3, 3, dilation=3, output_padding=2).on(SIGNAL),
    case("ConvTranspose2d", 4, 3, 4, stride=2, padding=1).on(IMAGE),
    case("ConvTranspose2d", 4, 6, (3, 2), (2, 3), (3, 0), (1, 2), 2, False, (2, 1)).on(IMAGE),
    case("ConvTranspose2d", 4, 3, 3, stride=2, padding=1).on(IMAGE, output_size=(2, 3, 14, 17)),
    case("ConvTranspose1d", 4, 3, 5, bias=False).on(normal(4, 1)),
    *(
        case("ConvTranspose2d", 4, 6, (3, 4), 2, **options).on(normal(2, 4, 1, 1))
        for options in ({}, {"padding": 1}, {"output_padding": 1}, {"groups": 2}, {"dilation": 2})
    ),
    case("ConvTranspose3d", 4, 2, 3, stride=(1, 2, 2), padding=1).on(VOLUME),
    case("Unfold", 2).on(normal(3, 4, 5)),
    case("Unfold", (2, 3), dilation=(2, 1), padding=1, stride=(1, 2)).on(IMAGE),
    case("Fold", (4, 5), 2).on(normal(8, 12)),
    case("Fold", (7, 9), (2, 3), dilation=(2, 1), padding=1, stride=(1, 2)).on(normal(2, 12, 35)),
]

POOLS = [
    case("MaxPool1d", 2).on(SIGNAL),
    case("MaxPool1d", 3, 2, 1, 2, return_indices=True, ceil_mode=True).on(SIGNAL),
    case("MaxPool2d", 2).on(IMAGE),
    case("MaxPool2d", 2, return_indices=True).on(ties(2, 3, 6, 6)),
    case("MaxPool2d", 3, stride=2, padding=1).on(ties(3, 7, 8)),
    case("MaxPool2d", [3, 2], [2, 3], 1, (1, 2), True, True).on(IMAGE),
    case("MaxPool2d", 2, stride=2, padding=1, ceil_mode=True).on(IMAGE),
    case("MaxPool2d", 3, stride=2, ceil_mode=True).on(normal(1, 2, 2, 2)),
    case("AvgPool1d", 2).on(SIGNAL),
    case("AvgPool1d", 4, 3, 1, True, False).on(SIGNAL),
    case("AvgPool2d", 2).on(IMAGE),
    case("AvgPool2d", (2, 3), padding=1, divisor_override=5).on(IMAGE),
    *(
        case("AvgPool2d", (4, 3), (2, 3), 1, ceil, count).on(IMAGE)
        for ceil, count in product((False, True), repeat=2)
    ),
    case("AdaptiveMaxPool1d", 4, return_indices=True).on(SIGNAL),
    case("AdaptiveMaxPool2d", 1).on(IMAGE),
    case("AdaptiveMaxPool2d", (3, 4), return_indices=True).on(ties(2, 3, 7, 9)),
    case("AdaptiveAvgPool1d", 15).on(SIGNAL),
    case("AdaptiveAvgPool2d", 1).on(IMAGE),
    case("AdaptiveAvgPool2d", (None, 3)).on(IMAGE),
    case("AdaptiveAvgPool2d", (3, 4)).on(normal(4, 7, 9)),
    case("MaxPool3d", 2, return_indices=True, ceil_mode=True).on(VOLUME),
    case("AvgPool3d", 3, 2, 1, True, False).on(VOLUME),
    case("AvgPool3d", 2, divisor_override=3).on(VOLUME),
    case("AdaptiveMaxPool3d", (3, None, 4), return_indices=True).on(VOLUME),
    case("AdaptiveAvgPool3d", (3, 7, 2)).on(VOLUME),
    case("LPPool1d", 2, 3, 2).on(given([[0.0, 0.0, 0.0, 1.0, -2.0]], True)),
    case("LPPool2d", 1.5, 2, ceil_mode=True).on(unit(2, 5, 7)),
    case("LPPool3d", np.inf, 2).on(VOLUME),
    case("FractionalMaxPool2d", 2, (4, 5), None, True, fixed(2, 4, 2)).on(IMAGE),
    case("FractionalMaxPool3d", 2, output_ratio=0.6, _random_samples=fixed(2, 4, 3)).on(VOLUME),
    case("MaxUnpool1d", 3, 2, 1).on(normal(1, 4), given([[1, 1, 4, 6]])),
    case("MaxUnpool2d", 2).on(normal(1, 2, 2, 3), labels(12, 1, 2, 2, 3), (1, 2, 5, 7)),
    case("MaxUnpool3d", 2).on(normal(2, 1, 2, 2), labels(8, 2, 1, 2, 2)),
]

NORMS = [
    case("LayerNorm", 9).on(IMAGE),
    case("LayerNorm", [7, 9], eps=0.1, bias=False).on(IMAGE),
    case("LayerNorm", 37, elementwise_affine=False).on(normal(37)),
    case("RMSNorm", 9).on(normal(3, 9)),
    case("RMSNorm", (7, 9), eps=0.1, elementwise_affine=False).on(IMAGE),
    case("GroupNorm", 2, 4).on(IMAGE),
    case("GroupNorm", 1, 4, eps=0.1, affine=False).on(normal(3, 4)),
    case("GroupNorm", 4, 4, bias=False).on(SIGNAL),
    case("LocalResponseNorm", 2, 0.5, 0.6, 2).on(IMAGE),
    case("BatchNorm1d", 4).on(normal(6, 4)),
    case("BatchNorm1d", 4, eps=0.1, momentum=None).on(SIGNAL),
    case("BatchNorm2d", 4).on(IMAGE),
    case("BatchNorm2d", 4, momentum=0.7, affine=False).on(IMAGE),
    case("BatchNorm2d", 4, track_running_stats=False, bias=False).on(IMAGE),
    case("BatchNorm3d", 4).on(VOLUME),
    case("InstanceNorm1d", 4).on(normal(4, 6)),
    case("InstanceNorm2d", 4, 0.1, 0.3, affine=True, track_running_stats=True).on(IMAGE),
    case("InstanceNorm3d", 4, affine=True, bias=False).on(VOLUME),
]

SEQUENCES = normal(5, 2, 3)
CELLS = [
    case("RNNCell", 3, 4).on(normal(2, 3)),
    case("RNNCell", 3, 4, bias=False, nonlinearity="relu").on(normal(3), normal(4)),
    case("GRUCell", 3, 4).on(normal(2, 3), normal(2, 4)),
    case("LSTMCell", 3, 4).on(normal(2, 3), (normal(2, 4), normal(2, 4))),
    case("LSTMCell", 3, 4, bias=False).on(normal(3)),
]
RECURRENT = [
    case("RNN", 3, 4).on(SEQUENCES),
    case("RNN", 3, 4, 2, "relu", bidirectional=True).on(SEQUENCES, normal(4, 2, 4)),
    case("RNN", 3, 4, 2, "tanh", False, True, 1.0).on(SEQUENCES),
    case("GRU", 3, 4).on(normal(5, 3), normal(1, 4)),
    case("GRU", 3, 4, 2, batch_first=True, bidirectional=True).on(SEQUENCES),
    case("GRU", 3, 4, 2, bias=False, dropout=1.0).on(SEQUENCES),
    case("LSTM", 3, 20).on(SEQUENCES),
    case("LSTM", 3, 4, batch_first=True, bidirectional=True).on(normal(5, 3)),
    case("LSTM", 3, 4, 2, bidirectional=True, proj_size=2).on(
        SEQUENCES, (normal(4, 2, 2), normal(4, 2, 4))
    ),
]

QUERIES, MEMORY, OTHER = normal(4, 2, 8), normal(5, 2, 8), normal(5, 2, 8)
HEADS = case("MultiheadAttention", 8, 2)
BLOCK = (8, 2, 12, 0.0)
# For a decoder: on pairs with the target and with the memory, and then on their padding.
MASKS = future(4), future(5, queries=4), forbidden(2, 4), forbidden(2, 5)
CAUSAL = {"tgt_is_causal": True, "memory_is_causal": True}
NORM = case("LayerNorm", 8)
ENCODER = case("TransformerEncoder", case("TransformerEncoderLayer", *BLOCK), 2, NORM, False)
DECODER = case("TransformerDecoder", case("TransformerDecoderLayer", *BLOCK), 2, NORM)
ATTENTION = [
    HEADS.on(QUERIES, QUERIES, QUERIES),
    HEADS.on(QUERIES, MEMORY, MEMORY, key_padding_mask=forbidden(2, 5), need_weights=False),
    HEADS.on(QUERIES, MEMORY, OTHER, attn_mask=normal(4, 4, 5), average_attn_weights=False),
    HEADS.on(QUERIES, MEMORY, OTHER, forbidden(2, 5), attn_mask=forbidden(4, 5)),
    HEADS.on(QUERIES, MEMORY, OTHER, forbidden(2, 5), attn_mask=normal(4, 5)),
    HEADS.on(QUERIES, QUERIES, QUERIES, attn_mask=future(4), is_causal=True),
    HEADS.on(normal(4, 8), normal(5, 8), normal(5, 8), forbidden(5), attn_mask=forbidden(2, 4, 5)),
    case("MultiheadAttention", 8, 4, bias=False, kdim=3, vdim=5, batch_first=True).on(
        normal(2, 4, 8), normal(2, 6, 3), normal(2, 6, 5), normal(2, 6)
    ),
    case("MultiheadAttention", 8, 2, add_bias_kv=True, add_zero_attn=True).on(
        QUERIES, QUERIES, QUERIES, forbidden(2, 4), attn_mask=future(4), is_causal=True
    ),
    case("MultiheadAttention", 8, 2, dropout=1.0).on(QUERIES, MEMORY, MEMORY),
    case("TransformerEncoderLayer", *BLOCK).on(QUERIES, src_key_padding_mask=forbidden(2, 4)),
    case("TransformerEncoderLayer", *BLOCK, "gelu", 0.1, True, True, False).on(
        normal(2, 4, 8), future(4), is_causal=True
    ),
    case("TransformerDecoderLayer", *BLOCK).on(
        QUERIES, MEMORY, future(4), forbidden(4, 5), forbidden(2, 4), forbidden(2, 5)
    ),
    case("TransformerDecoderLayer", *BLOCK, norm_first=True).on(normal(4, 8), normal(5, 8)),
    case("TransformerDecoderLayer", *BLOCK).on(QUERIES, MEMORY, *MASKS[:2], **CAUSAL),
    ENCODER.on(QUERIES, future(4), forbidden(2, 4), is_causal=True),
    DECODER.on(QUERIES, MEMORY, *MASKS, **CAUSAL),
    case("Transformer", 8, 2, custom_encoder=ENCODER, custom_decoder=DECODER).on(MEMORY, QUERIES),
    case("Transformer", 8, 2, 1, 1, 12, 0.0, "gelu", None, None, 0.1, True, True, False).on(
        *(normal(2, 5, 8), normal(2, 4, 8), future(5), *MASKS[:2], forbidden(2, 5), *MASKS[2:]),
        src_is_causal=True,
        **CAUSAL,
    ),
    case("Transformer", 8, 2, 1, 2, 12, 0.0).on(
        MEMORY, QUERIES, tgt_mask=future(4), memory_key_padding_mask=forbidden(2, 5)
    ),
]

LOGITS, MAPS = normal(7, 5, scale=3), normal(2, 5, 3, 4)
PAIR = normal(4, 6, scale=2), normal(4, 6)
LOSSES = [
    *(
        loss
        for reduction in REDUCTIONS
        for loss in (
            case("CrossEntropyLoss", reduction=reduction).on(LOGITS, labels(5, 7)),
            case(
                "CrossEntropyLoss",
                fixed(5),
                ignore_index=1,
                reduction=reduction,
                label_smoothing=0.2,
            ).on(MAPS, labels(5, 2, 3, 4)),
            case("CrossEntropyLoss", fixed(5), reduction=reduction, label_smoothing=0.2).on(
                MAPS, unit(2, 5, 3, 4)
            ),
            case("NLLLoss", fixed(5), ignore_index=2, reduction=reduction).on(LOGITS, labels(5, 7)),
            case("BCELoss", fixed(6), reduction=reduction).on(unit(4, 6), unit(4, 6)),
            case("BCEWithLogitsLoss", fixed(4, 1), reduction=reduction, pos_weight=fixed(6)).on(
                normal(4, 6, scale=5), unit(4, 6)
            ),
            case("MSELoss", reduction=reduction).on(*PAIR),
            case("L1Loss", reduction=reduction).on(*PAIR),
            case("HuberLoss", reduction, delta=0.7).on(*PAIR),
            case("SmoothL1Loss", reduction=reduction, beta=0.7).on(*PAIR),
            case("KLDivLoss", reduction=reduction).on(normal(4, 6), unit(4, 6)),
        )
    ),
    case("CrossEntropyLoss", label_smoothing=0.1).on(LOGITS, given([0, -100, 4, 2, -100, 1, 1])),
    case("CrossEntropyLoss").on(normal(5), given(3)),
    case("CrossEntropyLoss").on(LOGITS, unit(7, 5)),
    case("CrossEntropyLoss").on(given([[0.0, -np.inf, 1.0]], True), given([2])),
    case("CrossEntropyLoss").on(normal(2, 3), given([-100, -100])),
    case("NLLLoss").on(MAPS, labels(5, 2, 3, 4)),
    case("BCELoss", reduction="none").on(
        given([0.0, 0.0, 1.0, 1.0, 1e-30], True), given([0.0, 1.0, 0.0, 1.0, 1.0])
    ),
    case("BCEWithLogitsLoss", reduction="none").on(EDGES, unit(13)),
    case("HuberLoss").on(*PAIR),
    case("SmoothL1Loss", beta=0).on(*PAIR),
    case("KLDivLoss", reduction="batchmean", log_target=True).on(*PAIR),
    case("KLDivLoss", reduction="batchmean").on(normal(1, 3), given([[0.0, 0.25, 0.75]])),
]

SIGNS, TRIPLET = given([1, -1, -1, 1]), (*PAIR, normal(4, 6))
FRAMES = normal(7, 3, 4)  # The gradient is PyTorch's even where they are not normalised.
MARGINS = [
    case("SoftMarginLoss", reduction="sum").on(normal(4), given([1.0, -1.0, -1.0, 1.0])),
    case("MultiLabelSoftMarginLoss", fixed(6), reduction="none").on(normal(4, 6), fixed(4, 6)),
    case("MultiMarginLoss", 2, 0.5, fixed(5), reduction="none").on(LOGITS, labels(5, 7)),
    case("MultiLabelMarginLoss").on(normal(2, 4), given([[3, 0, -1, 1], [1, 1, 2, -1]])),
    case("HingeEmbeddingLoss", 0.5, reduction="none").on(normal(4), SIGNS),
    case("CosineEmbeddingLoss", -0.5, reduction="none").on(*PAIR, SIGNS),
    case("MarginRankingLoss", 0.5, reduction="none").on(normal(4), normal(4), SIGNS),
    case("TripletMarginLoss", 2, 3, 0.1, True, reduction="none").on(*TRIPLET),
    case(
        "TripletMarginWithDistanceLoss",
        distance_function=lambda a, b: abs(a - b).sum(-1),
        margin=4,
        swap=True,
        reduction="sum",
    ).on(*TRIPLET),
    case("GaussianNLLLoss", full=True, eps=0.4, reduction="none").on(*PAIR, unit(4)),
    case("PoissonNLLLoss", False, True, eps=0.1, reduction="none").on(
        unit(3), given([0.0, 1.0, 7.0])
    ),
    case("AdaptiveLogSoftmaxWithLoss", 8, 7, [2, 5], 2.0, True).on(normal(9, 8), labels(7, 9)),
    case("CTCLoss").on(FRAMES, given([[1, 1, 2], [3, 0, 0], [0, 0, 0]]), (7, 4, 5), (3, 1, 0)),
    case("CTCLoss", 3, "none", True).on(FRAMES, given([1, 1, 1, 0, 2, 0]), (4, 7, 2), (3, 2, 1)),
]

LAYERS = BASIC + ACTIVATIONS + CONVOLUTIONS + POOLS + NORMS + CELLS + RECURRENT + ATTENTION
LAYERS += LOSSES + MARGINS

Q, K, V = normal(2, 4, 5, 6), normal(2, 4, 7, 6), normal(2, 4, 7, 3)
# Those that no layer above calls, or not with all of their arguments.
FUNCTIONS = [
    case("conv1d", SIGNAL, normal(6, 2, 3), normal(6), 2, 1, 2, 2),
    case("conv2d", IMAGE, normal(6, 2, 3, 2), normal(6), 2, 1, 2, 2),
    case("conv3d", VOLUME, normal(6, 2, 2, 2, 2), None, 2, 1, 2, 2),
    case("conv_transpose1d", SIGNAL, normal(4, 3, 3), normal(6), 3, 1, 2, 2, 2),
    case("conv_transpose2d", IMAGE, normal(4, 3, 3, 2), normal(6), 3, 1, 2, 2, 2),
    case("conv_transpose3d", VOLUME, normal(4, 1, 2, 2, 2), None, 2, 1, 1, 2),
    case("batch_norm", IMAGE, fixed(4), fixed(4), normal(4), normal(4)),
    case("batch_norm", IMAGE, None, None, None, normal(4), training=True, eps=0.1),
    case("instance_norm", IMAGE, weight=normal(4)),
    case("instance_norm", IMAGE, fixed(4), fixed(4), use_input_stats=False),
    case("normalize", IMAGE),
    case("normalize", given([[0.0, 0.0], [3.0, -4.0]], True), eps=0.5),
    *(case("normalize", IMAGE, p=p, axis=-1) for p in (1, 3.5, np.inf)),
    *(case(name, *PAIR, weight=fixed(4, 6)) for name in ("mse_loss", "l1_loss", "huber_loss")),
    case("pdist", normal(5, 3), 3),
    case("affine_grid", normal(2, 2, 3), (2, 1, 4, 5)),
    case("affine_grid", normal(2, 3, 4), (2, 1, 3, 1, 5), True),
    *(
        case("grid_sample", IMAGE, normal(2, 3, 5, 2, scale=1.5), mode, padding, corners)
        for mode, padding, corners in (
            ("bilinear", "zeros", False),
            ("bilinear", "reflection", True),
            ("bicubic", "border", False),
        )
    ),
    case("grid_sample", VOLUME, fixed(2, 3, 2, 4, 3), "nearest"),
    case("one_hot", labels(4, 2, 3)),
    case("one_hot", labels(4, 5), 6),
    case("pad", IMAGE, (1, -2, -1, 3), value=2.5),
    *(case("pad", IMAGE, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
    *(
        case("interpolate", x, mode=mode, **size)
        for mode in ("nearest", "nearest-exact", "area")
        for x, size in ((SIGNAL, {"size": 26}), (IMAGE, {"scale_factor": (0.6, 1.7)}))
    ),
    case("interpolate", VOLUME, scale_factor=2),
    case("interpolate", IMAGE, scale_factor=(1.1, 2), mode="bilinear"),
    case("interpolate", SIGNAL, scale_factor=1.7, mode="linear"),
    case("interpolate", SIGNAL, scale_factor=1.7, mode="linear", recompute_scale_factor=True),
    case("interpolate", VOLUME, (3, 7, 1), mode="trilinear", align_corners=True),
    *(
        case("interpolate", IMAGE, size, mode=mode, align_corners=corners, antialias=antialias)
        for mode, corners, antialias in product(("bilinear", "bicubic"), *[(False, True)] * 2)
        for size in [(3, 14)]
    ),
    case("interpolate", IMAGE, scale_factor=(0.45, 1.3), mode="bicubic"),
    case("interpolate", IMAGE, scale_factor=(0.45, 1.3), mode="bilinear", antialias=True),
    case("scaled_dot_product_attention", Q, K, V),
    case("scaled_dot_product_attention", Q, K, V, is_causal=True, scale=0.7),
    case("scaled_dot_product_attention", Q, K, V, forbidden(2, 1, 5, 7)),
    case("scaled_dot_product_attention", Q, normal(1, 4, 7, 6), V, normal(5, 7)),
    case(
        "scaled_dot_product_attention",
        *(Q, normal(2, 2, 7, 6), normal(2, 2, 7, 3), normal(4, 5, 7)),
        enable_gqa=True,
    ),
]
