"""Small networks, each with batches whose shapes never repeat."""

import numpy as np

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

CLASSES = 5


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 16, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            nn.Linear(16, CLASSES),
        )

    def forward(self, x):
        return self.layers(x)

    @staticmethod
    def batch(rng, number):
        height, width = 34 + number % 20, 56 + number // 20
        return rng.integers(CLASSES, size=4), rng.standard_normal((4, 3, height, width), np.float32)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(50, 16), nn.Linear(16, CLASSES)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.1, batch_first=True)

    def forward(self, tokens):
        x = self.layer(self.tokens(tokens), src_key_padding_mask=tokens == 0)
        return self.head(x.mean(axis=1))

    @staticmethod
    def batch(rng, number):
        tokens = rng.integers(50, size=(3, 34 + number))
        tokens[:, 0] = 1
        return rng.integers(CLASSES, size=3), tokens


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(6, 12, batch_first=True), nn.Linear(12, CLASSES)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])

    @staticmethod
    def batch(rng, number):
        return rng.integers(CLASSES, size=3), rng.standard_normal((3, 14 + number, 6), np.float32)


class GraphNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(8, 16), nn.BatchNorm1d(16)
        self.head = nn.Linear(16, CLASSES)

    def forward(self, x, sources, targets):
        x = F.relu(self.norm(self.first(x)))
        return self.head(x + rl.zeros_like(x).index_add(0, targets, x[sources]))

    @staticmethod
    def batch(rng, number):
        nodes, edges = 100 + number, 400 + number * 7 % 200
        x = rng.standard_normal((nodes, 8), np.float32)
        return rng.integers(CLASSES, size=nodes), x, *rng.integers(nodes, size=(2, edges))


NETWORKS = {x.__name__: x for x in (Convolutional, Transformer, Recurrent, GraphNetwork)}


class Training:
    def __init__(self, name, wrap=lambda step: step):
        rl.random.seed(0)
        self.model = model = NETWORKS[name]()
        self.optimizer = optimizer = rl.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

        @wrap
        def step(labels, *inputs):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(*inputs), labels)
            loss.backward()
            optimizer.step()
            return loss

        self.step = step

    def losses(self, numbers):
        batches = (self.model.batch(np.random.default_rng(n), n) for n in numbers)
        return [self.step(*map(rl.tensor, batch)).item() for batch in batches]
