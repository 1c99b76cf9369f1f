"""Train a variational autoencoder, and draw its reconstructions and samples."""

import argparse

import rushlight as rl
from rushlight import data, nn, optim, train
from rushlight.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a folder of MNIST-format files")
parser.add_argument("--epochs", type=int, default=4)
options = parser.parse_args()

PIXELS, HIDDEN, LATENT = 28 * 28, 400, 20


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Flatten(), nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 2 * LATENT)
        )
        self.decoder = nn.Sequential(
            nn.Linear(LATENT, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, PIXELS)
        )

    def forward(self, images):
        mean, log_variance = rl.split(self.encoder(images), 2, axis=1)
        code = rl.random.normal(mean, rl.exp(log_variance / 2))  # Gradients reach both.
        return self.decoder(code).reshape(images.shape), mean, log_variance


def negative_elbo(output, images):
    logits, mean, log_variance = output
    error = F.binary_cross_entropy_with_logits(logits, images, reduction="sum")
    divergence = (mean**2 + rl.exp(log_variance) - log_variance - 1).sum() / 2
    return (error + divergence) / len(images)


class Autoencoding(train.Learner):
    def compute(self, batch):
        images, _ = batch
        return super().compute((images, images))


rl.random.seed(0)
batches = data.DataLoader(data.MNIST(options.data), 128, shuffle=True)
valid = data.DataLoader(data.MNIST(options.data, train=False), 128)
model = VAE()
learner = Autoencoding(model, negative_elbo, optim.Adam(model.parameters(), lr=1e-3))
learner.fit(batches, valid, epochs=options.epochs)

originals = next(iter(valid))[0][:12]
with rl.no_grad():
    samples = model.decoder(rl.random.normal(size=(48, LATENT))).reshape(-1, 1, 28, 28)
    drawn = F.sigmoid(rl.concat([model(originals)[0], samples]))
data.save_image(rl.concat([originals, drawn]), learner.folder / "images.png", nrow=12)
print(f"test images, their reconstructions and four rows of samples in {learner.folder}/images.png")
