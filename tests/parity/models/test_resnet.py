"""The ResNet-18 example on the published weights, against the same network in PyTorch."""

from pathlib import Path

import pytest
import sklearn.datasets
import torch
import torch.nn.functional as T
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose
from PIL import Image
from safetensors.torch import load_file

import rushlight as rl
from examples import resnet
from rushlight.nn import functional as F

PHOTOS = [
    Path(sklearn.datasets.__file__).parent / "images" / f"{name}.jpg"
    for name in ("china", "flower")
]


def in_pytorch(state, x):
    def convolved(x, conv, norm, stride):
        weight = state[f"{conv}.weight"]
        parts = (state[f"{norm}.{x}"] for x in ("running_mean", "running_var", "weight", "bias"))
        return T.batch_norm(T.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *parts)

    x = T.max_pool2d(convolved(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{n}" for stage in (1, 2, 3, 4) for n in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in state
        y = convolved(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu()
        if shrinks:
            x = convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + convolved(y, f"{block}.conv2", f"{block}.bn2", 1)).relu()
    return T.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def test_logits_and_gradients_match():
    model, _ = resnet.load_pretrained()
    images = rl.stack([resnet.PREPARE(rl.data.read_image(photo)) for photo in PHOTOS])
    logits = model(images)
    F.cross_entropy(logits, rl.tensor([3, 5])).backward()

    state = load_file(hf_hub_download(resnet.MODEL, "model.safetensors"))
    for name, _ in model.named_parameters():
        state[name].requires_grad_()
    expected = in_pytorch(state, torch.tensor(images.numpy()))
    T.cross_entropy(expected, torch.tensor([3, 5])).backward()

    assert_allclose(logits.detach().numpy(), expected.detach().numpy(), rtol=0, atol=1e-3)
    rl.materialize(*(parameter.grad for parameter in model.parameters()))
    for name, parameter in model.named_parameters():
        grad = state[name].grad.numpy()
        # Rounding can put an activation on the other side of a ReLU's corner.
        assert_allclose(parameter.grad.numpy(), grad, atol=abs(grad).max() / 100, err_msg=name)


def test_the_script_sees_a_building(run):
    photo, *guesses = run(resnet, "classify", PHOTOS[0]).splitlines()
    assert photo == str(PHOTOS[0]) and len(guesses) == 5
    assert "palace" in "".join(guesses)


@pytest.fixture
def folder(tmp_path, rng):
    """Ten random crops of each photo, as two classes."""
    for photo in PHOTOS:
        (tmp_path / "crops" / photo.stem).mkdir(parents=True)
        for number, (left, top) in enumerate(rng.integers(0, (340, 127), (10, 2))):
            crop = Image.open(photo).crop((left, top, left + 300, top + 300))
            crop.save(tmp_path / "crops" / photo.stem / f"{number}.jpg")
    return tmp_path / "crops"


def test_the_script_learns_new_classes_and_saves_them(run, folder, tmp_path):
    weights = tmp_path / "tuned.safetensors"
    log = run(resnet, "finetune", folder, "--epochs", 4, "--output", weights).splitlines()
    losses = [float(line.split()[3]) for line in log]
    assert len(losses) == 4 and losses[-1] < losses[0] * 0.7
    assert log[-1].endswith("accuracy 1.000")

    lines = run(resnet, "classify", *PHOTOS, "--weights", weights).splitlines()
    assert [line.split()[-1] for line in lines[1::3]] == ["china", "flower"]
