"""Train a generator against a discriminator in a plain loop, and draw its samples."""

import argparse

import rushlight as rl
from rushlight import data, nn, optim
from rushlight.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="a folder of MNIST-format files")
parser.add_argument("--epochs", type=int, default=1)
parser.add_argument("--output", default="gan.png")
options = parser.parse_args()

NOISE = 64

rl.random.seed(0)
generator = nn.Sequential(
    nn.ConvTranspose2d(NOISE, 64, 7, bias=False),
    nn.BatchNorm2d(64),
    nn.ReLU(),
    nn.ConvTranspose2d(64, 32, 4, stride=2, padding=1, bias=False),
    nn.BatchNorm2d(32),
    nn.ReLU(),
    nn.ConvTranspose2d(32, 1, 4, stride=2, padding=1),
    nn.Tanh(),
)
discriminator = nn.Sequential(
    nn.Conv2d(1, 32, 4, stride=2, padding=1),
    nn.LeakyReLU(0.2),
    nn.Conv2d(32, 64, 4, stride=2, padding=1),
    nn.LeakyReLU(0.2),
    nn.Flatten(),
    nn.Linear(64 * 7 * 7, 1),
)
forger = optim.Adam(generator.parameters(), lr=1e-3, betas=(0.5, 0.999))
judge = optim.Adam(discriminator.parameters(), lr=1e-3, betas=(0.5, 0.999))
images = data.MNIST(options.data, transform=data.transforms.Normalize(0.5, 0.5))
batches = data.DataLoader(images, 64, shuffle=True)

for epoch in range(1, options.epochs + 1):
    for step, (real, _) in enumerate(batches, 1):
        fake = generator(rl.random.normal(size=(len(real), NOISE, 1, 1)))

        judge.zero_grad()
        judge_loss = F.softplus(-discriminator(real)).mean()
        judge_loss = judge_loss + F.softplus(discriminator(fake.detach())).mean()
        judge_loss.backward()
        judge.step()

        forger.zero_grad()
        forger_loss = F.softplus(-discriminator(fake)).mean()
        forger_loss.backward()
        forger.step()
        if step % 200 == 0 or step == len(batches):
            losses = f"discriminator {judge_loss:.3f}  generator {forger_loss:.3f}"
            print(f"epoch {epoch}  step {step}  {losses}", flush=True)

with rl.no_grad():
    samples = generator.eval()(rl.random.normal(size=(72, NOISE, 1, 1)))
data.save_image((samples + 1) / 2, options.output, nrow=12)
print(f"samples in {options.output}")
