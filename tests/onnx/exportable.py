"""Models to export. Each case gives a model, a maker of inputs from lengths, and the free axes."""

import math
from typing import NamedTuple

import numpy as np
import onnx

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

_rng = np.random.default_rng(0)


def floats(*shape):
    return _rng.standard_normal(shape, np.float32)


def tokens(*shape):
    return _rng.integers(1, 11, shape)


class Case(NamedTuple):
    build: object
    inputs: object
    axes: dict
    # The first are the example's.
    lengths: list
    # Operators that the file must have.
    operators: str = ""


class Wrapped(nn.Module):
    """Layers, and a function of those and of the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def batch_norm(channels):
    norm = nn.BatchNorm2d(channels)
    norm(rl.tensor(floats(4, channels, 2, 2) * 3 + 1))
    return norm


def cnn():
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), batch_norm(outputs), nn.ReLU()

    features = *block(1, 2), nn.MaxPool2d(2), *block(2, 4), *block(4, 4), nn.MaxPool2d(2)
    head = nn.Dropout(0.3), nn.Linear(4 * 7 * 7, 8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 10)
    return nn.Sequential(*features, nn.Flatten(), *head)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.main = nn.Sequential(nn.Conv2d(width, 2 * width, 3, 2, 1), batch_norm(2 * width))
        self.shortcut = nn.Conv2d(width, 2 * width, 1, 2, bias=False)

    def forward(self, x):
        return F.relu(self.main(x) + self.shortcut(x))


def resnet():
    stem = nn.Conv2d(3, 4, 7, 2, 3), batch_norm(4), nn.ReLU6(), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, Residual(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))


def unet():
    def forward(down, norm, middle, up, last, x):
        skip = F.gelu(norm(down(x)))
        low = F.leaky_relu(middle(F.max_pool2d(skip, 2)))
        lower = F.interpolate(F.avg_pool2d(low, 2), scale_factor=2, mode="bilinear")
        return F.sigmoid(last(rl.concat([up(low + lower), skip], axis=1)))

    layers = nn.Conv2d(3, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.Conv2d(4, 6, 3, padding="same")
    return Wrapped(forward, *layers, nn.ConvTranspose2d(6, 4, 2, 2), nn.Conv2d(8, 2, 1))


class Transformer(nn.Module):
    def __init__(self, causal):
        super().__init__()
        self.words, self.places, self.causal = nn.Embedding(11, 8), nn.Embedding(16, 8), causal
        layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.encoder, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(8, 11)

    def forward(self, ids):
        batch, length = ids.shape
        assert length <= 16
        x = self.words(ids) + self.places(rl.arange(length))
        padding = None if self.causal else ids == 1
        x = self.encoder(x, src_key_padding_mask=padding, is_causal=self.causal)
        return self.head(x).reshape(batch * length, -1)


def translator():
    def forward(model, source, source_padding, target, target_padding):
        masks = {"src_key_padding_mask": source_padding, "tgt_key_padding_mask": target_padding}
        return model(source, target, tgt_is_causal=True, **masks)

    return Wrapped(forward, nn.Transformer(8, 2, 1, 1, 16, batch_first=True))


def sentence_encoder():
    def forward(words, norm, ids, mask):
        x = norm(words(ids)) * mask[..., None]
        return F.normalize(x.sum(axis=1) / mask.sum(axis=1, keepdims=True).clip(1))

    return Wrapped(forward, nn.Embedding(11, 6, padding_idx=1), nn.RMSNorm(6))


def recurrent(kind, **options):
    def forward(layer, x, lengths):
        return layer(x), layer(x, lengths=lengths), layer(x[0])[0][-1]

    def inputs(batch, length):
        return floats(batch, length, 3), _rng.integers(length + 1, size=batch)

    def build():
        return Wrapped(forward, getattr(nn, kind)(3, 4, 2, batch_first=True, **options))

    operator = "Scan" if "proj_size" in options else kind
    return Case(build, inputs, {0: [0, 1], 1: [0]}, [(2, 5), (3, 7), (1, 1), (4, 4)], operator)


def graph_network():
    def forward(layer, x, edges):
        messages = layer(x)[edges[0]]
        strongest = rl.scatter_reduce(x, 0, rl.tile(edges[1][:, None], (1, 4)), messages, "amax")
        return strongest + rl.zeros_like(x).index_add(0, edges[1], messages)

    return Wrapped(forward, nn.Linear(4, 4))


def decoding_step(q, past):
    keys = rl.concat([past, q[:, :2]], axis=2)
    offset = past.shape[2]
    q = F.rotary_positions(q, offset=offset)
    y = F.scaled_dot_product_attention(
        q, keys, keys, is_causal=True, enable_gqa=True, offset=offset
    )
    return {"mixed": y, "keys": keys}


def images(function, *lengths, operators=""):
    lengths = list(lengths or [(2, 8, 9), (1, 13, 6), (3, 5, 5), (2, 12, 16)])
    inputs = lambda n, h, w: (floats(n, 4, h, w),)  # noqa: E731
    return Case(lambda: function, inputs, {0: [0, 2, 3]}, lengths, operators)


def rows(function, *lengths):
    lengths = list(lengths or [(3, 3), (2, 7), (1, 4), (5, 200), (4, 3)])
    return Case(lambda: function, lambda n, m: (floats(n, m),), {0: [0, 1]}, lengths)


def written(x):
    x *= 2
    y = rl.zeros((x.shape[0], x.shape[1] + 2))
    y[:, 1:-1] = x
    y[0, ::2] *= 2
    y[y < 0] = 0
    return y


def cropped(x):
    width, recent = x.shape[1], x[:, -8:]
    return (
        recent + rl.arange(8.0)[: recent.shape[1]],
        x[:, (width - 3) // 2 :][:, :3] * 2,
        F.pad(x, (0, -width % 4)),
        *(rl.roll(x, 2, 1), rl.diff(x), rl.linspace(-1, 1, width)),
    )


def spectra(x):
    frames, half = rl.stft(x, 8, window=rl.linspace(0, 1, 8)), rl.fft.rfft(x, norm="ortho")
    back = rl.fft.ifft2(rl.fft.fft2(x) * (1 + 2j), norm="forward")
    return abs(frames) ** 2, rl.fft.irfft(half * half[:1], n=x.shape[1]), rl.imag(back) / x.size


def running(x):
    def step(carries, slices, constants):
        total = rl.tanh(carries[0] * constants[0] + slices[0]) / slices[0].shape[0]
        return [total], [total, slices[0].sum()]

    return rl.scan(step, [x[0]], [x], [x.mean()], reverse=True)


def pointwise(x):
    whole = (x * 9).astype(rl.int32)
    unary = rl.expm1, rl.trunc, rl.round, rl.sign, rl.tanh, rl.sin, rl.atan, F.mish, F.softplus
    unary += F.silu, F.elu, F.hardswish, F.hardsigmoid, F.logsigmoid, F.selu, rl.signbit, rl.isnan
    binary = rl.atan2, rl.hypot, rl.copysign, rl.remainder, rl.floor_divide, rl.logaddexp
    return (
        *[f(x) for f in unary],
        *[f(x, x[::-1] + 0.5) for f in binary],
        *[f(abs(x) * 1e-6) * 1e5 for f in (rl.log1p, rl.expm1)],
        *(
            rl.log2(abs(x)),
            abs(x) ** 1.7,
            whole // 4,
            whole % -3,
            whole >> 1,
            whole << 2,
            whole & 5,
        ),
        *(rl.where(x > 0, x > 1, x < -1), (x > 0) ^ (x != 1), (x > 0).any(axis=1), x.clip(-1, 0.5)),
    )


def resized(x):
    modes = "nearest", "nearest-exact", "bilinear", "bicubic", "area"
    height, width = x.shape[2:]
    options = {"size": (7, 3)}, {"scale_factor": 3}, {"scale_factor": 0.5}
    options += {"size": (height + 3, 2 * width - 1)}, {"scale_factor": (2.5, 1)}
    aligned = F.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=True)
    return aligned, [F.interpolate(x, mode=mode, **each) for mode in modes for each in options]


def pooled(x):
    return (
        *(
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.max_pool2d(x[0], 2, dilation=2, ceil_mode=True),
        ),
        *(F.avg_pool2d(x, 3, 2, 1, True, counted) for counted in (True, False)),
        *(F.avg_pool2d(x, 2, divisor_override=3), F.adaptive_avg_pool2d(x, (2, 3))),
        *F.max_pool2d(x, 2, return_indices=True),
        F.adaptive_max_pool2d(x, 1),
    )


def convolved(x):
    weight = rl.arange(72.0).reshape(4, 2, 3, 3).sin()
    return (
        F.conv2d(F.pad(x, (2, 1, 1, 2), mode="reflect"), weight, None, (2, 1), 0, (1, 2), 2),
        F.conv_transpose2d(x, weight, weight[0, :, 0, 0], 2, 1, 1),
        F.conv_transpose2d(x, weight, None, 1, 0, 1, 2, 2),
        F.conv1d(x[:, :, 0], weight[:, :, 0], padding="same", groups=2),
        F.fold(F.unfold(x, 2, padding=1), x.shape[2:], 2, padding=1),
        *(F.instance_norm(x), F.pixel_shuffle(x, 2), F.pad(x, (1, -1, 0, 2), value=3.0)),
    )


SEQUENCES = [(2, 16), (3, 5), (1, 1), (8, 8), (1, 16)]
CASES = {
    "the example's CNN": Case(
        cnn, lambda n: (floats(n, 1, 28, 28),), {0: [0]}, [(1,), (5,)], "Conv"
    ),
    "resnet": Case(
        resnet,
        lambda n, h, w: (floats(n, 3, h, w),),
        {0: {0: "batch", 2: "height", 3: "width"}},
        [(1, 16, 16), (3, 33, 20), (2, 1, 7)],
        "Conv BatchNormalization Clip MaxPool GlobalAveragePool Gemm",
    ),
    "u-net": Case(
        unet,
        lambda n, h, w: (floats(n, 3, h, w),),
        {0: [0, -2, -1]},
        [(2, 8, 8), (1, 4, 12), (3, 16, 4)],
        "ConvTranspose GroupNormalization Resize AveragePool Gelu",
    ),
    **{
        name: Case(
            lambda causal=causal: Transformer(causal),
            lambda n, length: (tokens(n, length),),
            {0: [0, 1]},
            SEQUENCES,
            "Attention LayerNormalization Gather",
        )
        for name, causal in (("encoder", False), ("decoder", True))
    },
    "translator": Case(
        translator,
        lambda n, s, t: (floats(n, s, 8), tokens(n, s) < 4, floats(n, t, 8), tokens(n, t) < 4),
        dict.fromkeys(range(4), (0, 1)),
        [(1, 4, 4), (3, 2, 5), (2, 6, 1)],
        "Attention",
    ),
    "sentence encoder": Case(
        sentence_encoder,
        lambda n, length: (tokens(n, length), tokens(n, length) % 2),
        {0: [0, 1], 1: [0, 1]},
        [(6, 6), *SEQUENCES],
        "RMSNormalization",
    ),
    "lstm": recurrent("LSTM", bidirectional=True),
    "gru": recurrent("GRU", bidirectional=True),
    "rnn": recurrent("RNN", nonlinearity="relu", bias=False),
    "projected lstm": recurrent("LSTM", proj_size=2, bidirectional=True),
    "graph network": Case(
        graph_network,
        lambda nodes, edges: (floats(nodes, 4), _rng.integers(nodes, size=(2, edges))),
        {0: 0, 1: 1},
        [(5, 5), (3, 9), (1, 1)],
    ),
    "decoding step": Case(
        lambda: decoding_step,
        lambda n, new, old: (floats(n, 4, new, 6), floats(n, 2, old, 6)),
        {0: [0, 2], 1: [0, 2]},
        [(1, 1, 3), (2, 4, 4), (1, 1, 9)],
        "Attention",
    ),
    "resizing": images(resized, operators="Resize"),
    "pooling": images(pooled, operators="MaxPool AveragePool"),
    "convolutions": images(convolved, operators="InstanceNormalization"),
    "pointwise": rows(pointwise),
    "slices": rows(
        lambda x: (
            x[:, -1],
            x[::-1, 1::2],
            x[:, :5],
            x[-2:, None, -4:-1].mT,
            x[:, x.shape[1] // 2 :],
        )
    ),
    "crops and pads": rows(cropped, (3, 8), (2, 7), (1, 1), (5, 20), (4, 9)),
    "spectra": Case(
        lambda: spectra, lambda n, m: (floats(n, m),), {0: [0, 1]}, [(1, 16), (3, 21)], "DFT"
    ),
    "writes": rows(written),
    "scan": rows(running),
    "statistics": rows(
        lambda x: (
            *(
                x.var(axis=1, correction=1),
                x.argmax(axis=1),
                x.argmin(),
                x.cumulative_sum(axis=0),
                x.max(),
                x.prod(axis=0),
            ),
            *(*rl.topk(x, 2), rl.sort(x), F.log_softmax(x, 0), rl.special.logsumexp(x, axis=1)),
        )
    ),
    "products": rows(
        lambda x: (
            *(x @ x.T, x @ x[0], rl.einsum("ij,kj,kl->il", x, x, x) / x.size, rl.tril(x)),
            *(rl.take_along_axis(x, x.argmax(axis=1)[:, None], 1), rl.tile(x, (2, 1)), rl.flip(x)),
        )
    ),
    "arithmetic on lengths": rows(
        lambda x: (
            x * x.shape[1] ** -0.5 + x.shape[0] / 3,
            rl.ones((math.ceil(x.shape[1] / 3), -x.shape[1] % 4 + 1)),
            rl.arange(x.shape[0], x.shape[0] + x.shape[1]),
            x.reshape(-1, len(x)),
            x[:, : min(x.shape[1], 5)] * max(len(x), 2, x.shape[1]),
        )
    ),
    "a gradient": rows(rl.grad(lambda x: (F.softmax(x, 1) * x.tanh()).sum())),
}


def leaves(tree):
    if isinstance(tree, rl.Tensor):
        return [tree.numpy()]
    return [leaf for x in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(x)]


def check_export(case, path, start):
    """`start(path)` gives a function from a list of inputs to a list of outputs."""
    rl.random.seed(0)
    model = case.build()
    rl.onnx.export(model, case.inputs(*case.lengths[0]), path, case.axes)
    onnx.checker.check_model(path, full_check=True)
    assert set(case.operators.split()) <= {x.op_type for x in onnx.load(path).graph.node}
    run, model = start(path), model.eval() if isinstance(model, nn.Module) else model
    for lengths in case.lengths:
        inputs = case.inputs(*lengths)
        expected = leaves(model(*map(rl.tensor, inputs)))
        for number, (x, y) in enumerate(zip(run(inputs), expected, strict=True)):
            message = f"output {number} at {lengths}"
            np.testing.assert_allclose(x, y, 2e-4, 2e-5, strict=True, err_msg=message)
