"""Networks to train. `lib` is Rushlight's or PyTorch's module in `benchmarks.libraries`.

Each function gives a model, and its loss as a function of one batch.
"""

import math
from itertools import pairwise

from benchmarks.shapes.loops import CLASSES, graph_classifier, initialised

# At this rate, rounding does not part the libraries' first losses.
RATE = 1e-4


def _classifier(lib, model):
    return model, lambda labels, *inputs: lib.nn.functional.cross_entropy(model(*inputs), labels)


def _regressor(lib, model):
    return model, lambda targets, x: lib.nn.functional.mse_loss(model(x), targets)


def _residual(nn, body, shortcut=None):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

        def forward(self, x):
            return self.body(x) + self.shortcut(x)

    return Residual()


def _normalised(nn, inputs, outputs, size, stride=1, groups=1):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return layer, nn.BatchNorm2d(outputs)


def _pooled_head(nn, channels, side=1):
    return nn.AdaptiveAvgPool2d(side), nn.Flatten(), nn.Linear(channels * side**2, CLASSES)


def resnet(lib):
    nn = lib.nn
    layers = [*_normalised(nn, 3, 16, 3), nn.ReLU()]
    for inputs, outputs in pairwise((16, 16, 32, 32, 64, 64)):
        stride = outputs // inputs
        first, second = (
            _normalised(nn, inputs, outputs, 3, stride),
            _normalised(nn, outputs, outputs, 3),
        )
        shortcut = nn.Sequential(*_normalised(nn, inputs, outputs, 1, 2)) if stride > 1 else None
        layers += [_residual(nn, [*first, nn.ReLU(), *second], shortcut), nn.ReLU()]
    return _classifier(lib, nn.Sequential(*layers, *_pooled_head(nn, 64)))


def mobilenet(lib):
    nn = lib.nn
    layers = [*_normalised(nn, 3, 16, 3, 2), nn.ReLU6()]
    for inputs, outputs in pairwise((16, 24, 24, 32, 32)):
        wide, stride = 6 * inputs, 1 if inputs == outputs else 2
        block = [*_normalised(nn, inputs, wide, 1), nn.ReLU6()]
        block += [*_normalised(nn, wide, wide, 3, stride, groups=wide), nn.ReLU6()]
        block += _normalised(nn, wide, outputs, 1)
        layers += [_residual(nn, block)] if stride == 1 else block
    return _classifier(lib, nn.Sequential(*layers, *_pooled_head(nn, 32)))


def u_net(lib):
    nn = lib.nn

    def double(inputs, outputs):
        first, second = _normalised(nn, inputs, outputs, 3), _normalised(nn, outputs, outputs, 3)
        return nn.Sequential(*first, nn.ReLU(), *second, nn.ReLU())

    class Level(nn.Module):
        def __init__(self, inputs, width, inner):
            super().__init__()
            self.down, self.up = double(inputs, width), double(2 * width, width)
            rise = nn.ConvTranspose2d(2 * width, width, 2, 2)
            self.inner = nn.Sequential(nn.MaxPool2d(2), inner, rise)

        def forward(self, x):
            x = self.down(x)
            return self.up(lib.xp.concat([x, self.inner(x)], axis=1))

    levels = Level(3, 16, Level(16, 32, double(32, 64)))
    return _classifier(lib, nn.Sequential(levels, nn.Conv2d(16, CLASSES, 1)))


def adaptive_pooling(lib):
    nn = lib.nn
    return _classifier(lib, nn.Sequential(nn.Conv2d(3, 64, 3), nn.ReLU(), *_pooled_head(nn, 64, 7)))


def vision_transformer(lib):
    nn, width = lib.nn, 128

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.places = nn.Conv2d(3, width, 4, 4), nn.Embedding(64, width)
            layer = nn.TransformerEncoderLayer(
                width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            self.encoder = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
            self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CLASSES))

        def forward(self, images):
            tokens = self.patches(images).flatten(2).swapaxes(1, 2) + self.places.weight
            return self.head(self.encoder(tokens).mean(axis=1))

    return _classifier(lib, Transformer())


def dilated(lib):
    nn, width = lib.nn, 32

    def block(dilation):
        gates = nn.Conv1d(width, 2 * width, 3, padding=dilation, dilation=dilation)
        return _residual(nn, [gates, nn.GLU(1), nn.Conv1d(width, width, 1)])

    blocks = (block(2**n) for n in range(6))
    return _regressor(lib, nn.Sequential(nn.Conv1d(1, width, 1), *blocks, nn.Conv1d(width, 1, 1)))


def gru(lib):
    nn = lib.nn

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.head = nn.Embedding(1000, 64), nn.Linear(128, CLASSES)
            self.gru = nn.GRU(64, 128, num_layers=2, batch_first=True)

        def forward(self, tokens):
            return self.head(self.gru(self.tokens(tokens))[0]).reshape(-1, CLASSES)

    return _classifier(lib, Tagger())


def graph_convolution(lib):
    return _classifier(lib, graph_classifier(lib))


def graph_attention(lib):
    nn, heads, width = lib.nn, 4, 64

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.values = nn.Linear(width, width)
            self.sending, self.receiving = nn.Linear(width, heads), nn.Linear(width, heads)

        def forward(self, x, sources, targets):
            values, sent = self.values(x).reshape(len(x), heads, -1), self.sending(x)
            scores = nn.functional.leaky_relu(sent[sources] + self.receiving(x)[targets], 0.2).exp()
            totals = lib.zeros_like(sent).index_add(0, targets, scores)
            messages = values[sources] * (scores / totals[targets])[..., None]
            received = lib.zeros_like(values).index_add(0, targets, messages)
            return nn.functional.elu(received.reshape(x.shape))

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.head = Layer(), Layer(), nn.Linear(width, CLASSES)

        def forward(self, x, *edges):
            return self.head(self.second(self.first(x, *edges), *edges))

    return _classifier(lib, Network())


def embedding_table(lib):
    """Its gradient is dense in both libraries."""
    nn = lib.nn
    layers = nn.Embedding(200_000, 32), nn.Flatten(), nn.Linear(16 * 32, 128), nn.ReLU()
    return _classifier(lib, nn.Sequential(*layers, nn.Linear(128, CLASSES)))


def sparse_table(lib):
    """A million rows, which learn by `SparseAdam`."""
    table = lib.nn.Embedding(1_000_000, 32, sparse=True)
    return table, lambda targets, ids: lib.nn.functional.mse_loss(table(ids).sum(axis=1), targets)


def large_head(lib):
    nn = lib.nn
    return _classifier(lib, nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 50_000)))


def _tanh_layers(nn, *widths):
    layers = [x for sizes in pairwise(widths) for x in (nn.Linear(*sizes), nn.Tanh())]
    return nn.Sequential(*layers[:-1])


def pinn(lib):
    """Burgers' equation, whose loss holds second derivatives."""
    model = _tanh_layers(lib.nn, 2, 64, 64, 64, 1)

    def slope(y, x):
        return lib.autograd.grad(y.sum(), x, create_graph=True)[0]

    def loss(points):
        points = points.detach().requires_grad_()
        u = model(points)[:, 0]
        first = slope(u, points)
        second = slope(first[:, 0], points)
        residual = first[:, 1] + u * first[:, 0] - 0.01 / math.pi * second[:, 0]
        return (residual**2).mean() + ((u + (math.pi * points[:, 0]).sin()) ** 2).mean()

    return model, loss


def double_precision(lib):
    return _regressor(lib, _tanh_layers(lib.nn, 32, 256, 256, 1).to(lib.float64))


def training_step(lib, model, loss_of):
    """A step of Adam from the weights that every library starts with. It gives the loss."""
    adam = lib.sparse_adam if getattr(model, "sparse", False) else lib.adam
    optimizer = adam(initialised(lib, model).parameters(), lr=RATE)

    def step(*batch):
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return loss

    return step


def denoiser(lib):
    """Group norm, SiLU, a strided convolution and bilinear upsampling, as in diffusion models."""
    nn = lib.nn

    def unit(inputs, outputs, stride=1):
        return nn.GroupNorm(8, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, stride, 1)

    rise = nn.Upsample(scale_factor=2, mode="bilinear")
    middle = _residual(nn, [*unit(32, 32, 2), *unit(32, 32), rise])
    return _regressor(lib, nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), middle, *unit(32, 3)))


def grouped_blocks(lib):
    """ResNeXt's groups, ConvNeXt's 7 x 7 depthwise filter, and overlapping pooling."""
    nn = lib.nn
    stem = nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    groups = _residual(nn, [*_normalised(nn, 64, 64, 3, groups=16), nn.ReLU()])
    depthwise = _residual(nn, [nn.Conv2d(64, 64, 7, padding=3, groups=64), nn.GELU()])
    return _classifier(lib, nn.Sequential(*stem, groups, depthwise, *_pooled_head(nn, 64)))


def video(lib):
    nn = lib.nn
    first = nn.Conv3d(3, 16, 3, padding=1), nn.BatchNorm3d(16), nn.ReLU(), nn.MaxPool3d(2)
    second = nn.Conv3d(16, 32, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool3d(1), nn.Flatten()
    return _classifier(lib, nn.Sequential(*first, *second, nn.Linear(32, CLASSES)))


def recommender(lib):
    """Each pair of a click's fields interacts, by a small product for each example."""
    nn, fields = lib.nn, 12

    class Interactions(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(20_000, 16)
            self.top = _tanh_layers(nn, fields**2, 64, CLASSES)

        def forward(self, ids):
            x = self.table(ids)
            return self.top((x @ x.swapaxes(1, 2)).flatten(1))

    return _classifier(lib, Interactions())
