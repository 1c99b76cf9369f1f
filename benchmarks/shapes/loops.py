"""Training loops, written once. `lib` is Rushlight's or PyTorch's module in `benchmarks.libraries`.

Each function builds a model and gives its step, which takes NumPy arrays and gives the loss.
`wrap` is `rl.compile`, or `plain`.
"""

import math

import numpy as np

FEATURES, CLASSES = 64, 10


def plain(function):
    return function


def initialised(lib, model):
    """`model`, with weights that are the same in every library."""
    rng, state = np.random.default_rng(0), model.state_dict()
    for name, parameter in sorted(model.named_parameters(), key=lambda pair: pair[0]):
        shape = tuple(parameter.shape)
        if len(shape) > 1:
            weight = rng.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[1:]))
        else:
            weight = np.full(shape, name.endswith("weight"), np.float32)
        state[name] = lib.tensor(weight)
    model.load_state_dict(state)
    return model


def classifier_step(lib, wrap, model, rate=1e-3):
    optimizer = lib.adam(initialised(lib, model).parameters(), lr=rate)
    cross_entropy = lib.nn.functional.cross_entropy

    @wrap
    def step(labels, *inputs):
        optimizer.zero_grad()
        loss = cross_entropy(model(*inputs), labels)
        loss.backward()
        optimizer.step()
        return loss

    return lambda *batch: step(*map(lib.tensor, batch)).item()


def graph_classifier(lib):
    nn, zeros_like = lib.nn, lib.zeros_like

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(FEATURES, FEATURES), nn.Linear(FEATURES, FEATURES)
            self.norm = nn.BatchNorm1d(FEATURES)

        def forward(self, x, sources, targets):
            x = x + zeros_like(x).index_add(0, targets, x[sources])
            return self.second(nn.functional.relu(self.norm(self.first(x))))

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(Layer() for _ in range(4))
            self.head = nn.Linear(FEATURES, CLASSES)

        def forward(self, x, sources, targets):
            for layer in self.layers:
                x = layer(x, sources, targets)
            return self.head(x)

    return Network()


def graph_network(lib, wrap):
    return classifier_step(lib, wrap, graph_classifier(lib))


def text_classifier(nn, vocabulary, width, heads, layers):
    """It takes tokens that are padded with 0. Without dropout, the libraries' losses agree."""

    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(128, width)
            layer = nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, layers)
            self.head = nn.Linear(width, CLASSES)

        def forward(self, tokens):
            x = self.tokens(tokens) + self.places.weight[: tokens.shape[1]]
            return self.head(self.encoder(x, src_key_padding_mask=tokens == 0)[:, 0])

    return Classifier()


def minilm_sized(nn):
    return text_classifier(nn, vocabulary=30522, width=384, heads=12, layers=6)


def small_encoder(lib, wrap):
    model = text_classifier(lib.nn, vocabulary=1000, width=64, heads=4, layers=4)
    return classifier_step(lib, wrap, model)


def accumulating_encoder(lib, wrap):
    model = initialised(lib, minilm_sized(lib.nn))
    optimizer = lib.adam(model.parameters(), lr=2e-5)
    cross_entropy = lib.nn.functional.cross_entropy

    @wrap
    def step(batches):
        optimizer.zero_grad()
        total = 0
        for labels, tokens in batches:
            loss = cross_entropy(model(tokens), labels) / len(batches)
            loss.backward()
            total = total + loss.detach()
        optimizer.step()
        return total

    return lambda *batches: step([tuple(map(lib.tensor, batch)) for batch in batches]).item()


def mobilenet(lib, wrap):
    """MobileNetV2, without dropout."""
    nn = lib.nn

    def convolution(inputs, outputs, size=1, stride=1, groups=1):
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
        return layer, nn.BatchNorm2d(outputs)

    class InvertedResidual(nn.Module):
        def __init__(self, inputs, outputs, stride, expansion):
            super().__init__()
            wide = inputs * expansion
            layers = [*convolution(inputs, wide), nn.ReLU6()] if expansion > 1 else []
            layers += [*convolution(wide, wide, 3, stride, groups=wide), nn.ReLU6()]
            self.layers = nn.Sequential(*layers, *convolution(wide, outputs))
            self.skips = stride == 1 and inputs == outputs

        def forward(self, x):
            return x + self.layers(x) if self.skips else self.layers(x)

    layers, inputs = [*convolution(3, 32, 3, 2), nn.ReLU6(), InvertedResidual(32, 16, 1, 1)], 16
    stages = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for outputs, blocks, stride in stages:
        layers.append(InvertedResidual(inputs, outputs, stride, 6))
        layers += [InvertedResidual(outputs, outputs, 1, 6) for _ in range(blocks - 1)]
        inputs = outputs
    layers += [*convolution(inputs, 1280), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    # The low rate keeps rounding from parting the libraries' losses.
    return classifier_step(lib, wrap, nn.Sequential(*layers, nn.Linear(1280, CLASSES)), rate=1e-6)
