"""`rushlight demo`: a convolutional network, trained by a plain loop."""

from __future__ import annotations

from pathlib import Path

from rushlight import nn, optim
from rushlight.array import api as rl
from rushlight.array.chance import random
from rushlight.data import MNIST, DataError, DataLoader, Digits
from rushlight.data.classics import ImagesInMemory
from rushlight.data.transforms import Resize
from rushlight.train.reporting.progress import Display

BATCH_SIZE = 64
# An epoch of the bundled digits has only 23 steps, where one of MNIST has 938.
DIGITS_EPOCHS, FOLDER_EPOCHS = 15, 4


def network(classes: int) -> nn.Module:
    """`(batch, 1, 28, 28) -> (batch, classes)`."""
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 128),
        nn.ReLU(),
        nn.Linear(128, classes),
    )


def demo(folder: Path | None, epochs: int | None, device: str | None) -> None:
    """Train on the images in `folder`, or on the bundled digits, and print the test accuracy."""
    if device is not None:
        rl.set_default_device(device)
    random.seed(0)
    train, test = (_images(folder, train=part) for part in (True, False))
    epochs = epochs or (DIGITS_EPOCHS if folder is None else FOLDER_EPOCHS)
    print(f"{len(train):,} training and {len(test):,} test images, on {rl.get_default_device()}")

    model = network(classes=1 + int(max(train.targets.max(), test.targets.max())))
    optimizer = optim.Adam(model.parameters(), lr=1e-3)
    loader = DataLoader(train, BATCH_SIZE, shuffle=True)
    display = Display()
    for epoch in range(1, epochs + 1):
        title, total, seen = f"epoch {epoch}/{epochs}", 0.0, 0
        with display.bar(title, len(loader)) as bar:
            for images, labels in loader:
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(images), labels)
                loss.backward()
                optimizer.step()
                total, seen = total + loss.item() * len(labels), seen + len(labels)
                bar.advance(loss=total / seen)
        display.line(title, {"loss": total / seen, "seconds": bar.seconds})

    with rl.no_grad():
        right = sum(
            (model(images).argmax(axis=1) == labels).sum().item()
            for images, labels in DataLoader(test, BATCH_SIZE)
        )
    print(f"test accuracy {right / len(test):.4f}")


def _images(folder: Path | None, *, train: bool) -> ImagesInMemory:
    """Images of any other size, such as the 8 x 8 digits, are scaled to the network's 28 x 28."""
    scale = Resize((28, 28))
    images = Digits(train=train, transform=scale) if folder is None else MNIST(folder, train, scale)
    if not images.data.size:
        raise DataError(f"{folder} holds no {'training' if train else 'test'} images")
    return images
