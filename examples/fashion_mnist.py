"""Classify Fashion-MNIST with a Learner, and plot its curves."""

import argparse

import rushlight as rl
from rushlight import data, nn, optim, train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="the folder of the four Fashion-MNIST files")
parser.add_argument("--download", action="store_true", help="fetch them if they are not there")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--folder", help="for checkpoints, logs and curves (default: new, in runs/)")
parser.add_argument("--resume", action="store_true", help="go on with the run in --folder")
options = parser.parse_args()

rl.random.seed(0)
images = data.FashionMNIST(options.data, download=options.download)
test_images = data.FashionMNIST(options.data, train=False, download=options.download)
train_images, valid_images = data.random_split(images, [0.95, 0.05])
batches = data.DataLoader(train_images, batch_size=128, shuffle=True)


def block(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


model = nn.Sequential(
    block(1, 32),
    nn.MaxPool2d(2),
    block(32, 64),
    block(64, 64),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Dropout(0.3),
    nn.Linear(64 * 7 * 7, 128),
    nn.ReLU(),
    nn.Dropout(0.3),
    nn.Linear(128, 10),
)
optimizer = optim.AdamW(model.parameters(), weight_decay=0.05)
learner = train.Learner(
    model,
    nn.CrossEntropyLoss(),
    optimizer,
    metrics=[train.Accuracy()],
    step_scheduler=optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, options.epochs * len(batches)),
    monitor="valid_accuracy",
    folder=options.folder,
)
learner.fit(
    batches, data.DataLoader(valid_images, 128), epochs=options.epochs, resume=options.resume
)
learner.plot()
learner.load_best()
print(f"curves in {learner.folder / 'curves.png'}")
print(f"test accuracy {learner.evaluate(data.DataLoader(test_images, 128))['accuracy']:.4f}")
