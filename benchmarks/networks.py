"""The four training networks, written once for both Rushlight's `nn` and PyTorch's."""

from itertools import pairwise


def mlp(nn, widths):
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def cnn(nn, side, channels, hidden):
    first, second = channels
    return nn.Sequential(
        *(nn.Conv2d(1, first, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(first, second, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        *(nn.Linear(second * (side // 4) ** 2, hidden), nn.ReLU(), nn.Linear(hidden, 10)),
    )


def transformer(nn, width, heads, blocks, vocabulary, length):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

        def forward(self, x):
            qkv = self.qkv(self.norm1(x)).reshape(*x.shape[:2], 3, heads, -1)
            q, k, v = (qkv[:, :, part].swapaxes(1, 2) for part in range(3))
            attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.mix(attended.swapaxes(1, 2).reshape(x.shape))
            return x + self.down(nn.functional.gelu(self.up(self.norm2(x))))

    class Transformer(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(blocks)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

        def forward(self, tokens):
            x = self.blocks(self.tokens(tokens) + self.places.weight)
            return self.head(self.norm(x)).reshape(-1, vocabulary)

    return Transformer()


def lstm(nn, inputs, hidden):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(inputs, hidden, batch_first=True), nn.Linear(hidden, 10)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    return Classifier()


def build(nn, network, **sizes):
    return {"mlp": mlp, "cnn": cnn, "transformer": transformer, "lstm": lstm}[network](nn, **sizes)
