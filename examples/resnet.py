"""Classify photos with ResNet-18, or teach it your own classes. Needs rushlight[hub,images]."""

import argparse
import json
from pathlib import Path

from huggingface_hub import hf_hub_download

import rushlight as rl
from rushlight import data, nn, optim
from rushlight.data import transforms
from rushlight.nn import functional as F

MODEL = "timm/resnet18.a1_in1k"
# The weights come without class names. This model's settings list the same ImageNet classes.
CLASS_NAMES_FROM = "microsoft/resnet-50"

# The sizes and the colour statistics that the weights were published with.
RESIZE = transforms.Resize(235)
NORMALIZE = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
PREPARE = transforms.Compose([RESIZE, transforms.CenterCrop(224), NORMALIZE])
AUGMENT = transforms.Compose(
    [RESIZE, transforms.RandomCrop(224), transforms.RandomHorizontalFlip(), NORMALIZE]
)


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            shrink = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shrink, nn.BatchNorm2d(outputs))

    def forward(self, x):
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.downsample(x))


def stage(inputs, outputs, stride):
    return nn.Sequential(Block(inputs, outputs, stride), Block(outputs, outputs, 1))


class ResNet18(nn.Module):
    """`(batch, 3, height, width) -> (batch, classes)`, with the published names for its parts."""

    def __init__(self, classes=1000):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2 = stage(64, 64, 1), stage(64, 128, 2)
        self.layer3, self.layer4 = stage(128, 256, 2), stage(256, 512, 2)
        self.fc = nn.Linear(512, classes)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(axis=(2, 3)))


def from_state(state):
    with nn.deferred_init():
        model = ResNet18(len(state["fc.bias"]))
    model.load_state_dict(state)
    return model.eval()


def load_pretrained():
    """The model that was trained on ImageNet, and the names of its classes."""
    names = json.loads(Path(hf_hub_download(CLASS_NAMES_FROM, "config.json")).read_bytes())
    classes = [names["id2label"][str(label)].split(",")[0] for label in range(1000)]
    return from_state(rl.load(hf_hub_download(MODEL, "model.safetensors"))), classes


def classify(options):
    if options.weights:
        saved = rl.load(options.weights)
        model, classes = from_state(saved["model"]), saved["classes"]
    else:
        model, classes = load_pretrained()
    for photo in options.photos:
        with rl.no_grad():
            chances = F.softmax(model(PREPARE(data.read_image(photo))[None])[0], axis=0)
        print(photo)
        for chance, name in sorted(zip(chances.tolist(), classes, strict=True), reverse=True)[:5]:
            print(f"{chance:7.1%}  {name}")


def finetune(options):
    rl.random.seed(0)
    augmented, plain = (data.ImageFolder(options.folder, steps) for steps in (AUGMENT, PREPARE))
    if len(plain.classes) < 2:
        raise SystemExit(f"{options.folder} needs a folder of photos for each of several classes")
    order = rl.random.permutation(len(plain)).tolist()
    held_out = max(1, len(order) // 5)
    training = data.DataLoader(data.Subset(augmented, order[held_out:]), 16, shuffle=True)
    validation = data.DataLoader(data.Subset(plain, order[:held_out]), 16)

    # The model stays in evaluation mode: a few small batches would spoil batch norm's statistics.
    model, _ = load_pretrained()
    body = list(model.parameters())[:-2]
    model.fc = nn.Linear(model.fc.in_features, len(plain.classes))
    # The new layer has everything to learn, and the others only a little.
    groups = [{"params": model.fc.parameters(), "lr": 3e-3}, {"params": body, "lr": 3e-5}]
    optimizer = optim.AdamW(groups)

    for epoch in range(1, options.epochs + 1):
        total = 0.0
        for images, labels in training:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            total += loss.item() * len(labels)
        with rl.no_grad():
            right = sum((model(x).argmax(axis=1) == y).sum().item() for x, y in validation)
        loss = total / (len(order) - held_out)
        print(f"epoch {epoch}  loss {loss:.3f}  held-out accuracy {right / held_out:.3f}")
        rl.save({"model": model.state_dict(), "classes": plain.classes}, options.output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("classify", help="print the likeliest classes of each photo")
    command.add_argument("photos", nargs="+", type=Path)
    command.add_argument("--weights", type=Path, help="a file from finetune (default: ImageNet)")
    command.set_defaults(run=classify)
    command = commands.add_parser("finetune", help="train on the photos in FOLDER/<class>/")
    command.add_argument("folder", type=Path)
    command.add_argument("--epochs", type=int, default=5)
    command.add_argument("--output", type=Path, default=Path("resnet18.safetensors"))
    command.set_defaults(run=finetune)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
