"""Layers in whole steps: their state, their plans and their traces."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F


def classifier(*middle):
    rl.random.seed(0)
    front = nn.Conv2d(1, 3, 3, padding=1), *middle, nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*front, nn.Flatten(), nn.LayerNorm(12), nn.Linear(12, 2))


def batch(rng, size=8):
    """Images that are brighter at the top or at the bottom."""
    labels = np.arange(size) % 2
    images = rng.normal(scale=0.3, size=(size, 1, 4, 4))
    images[range(size), 0, labels * 3] += 1
    return rl.tensor(images, dtype=rl.float32), rl.tensor(labels)


def stepper(model):
    optimizer = rl.optim.SGD(model.parameters(), lr=0.1)

    def step(images, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def test_a_model_learns_alike_in_a_plain_loop_and_in_one_trace(device, rng):
    plain = classifier(nn.BatchNorm2d(3, momentum=None), nn.Dropout(0.1))
    traced = copy.deepcopy(plain)
    batches, compiled = [batch(rng) for _ in range(15)], rl.compile(stepper(traced))
    curves = []
    for step in (stepper(plain), compiled):
        rl.random.seed(1)
        curves.append([step(*pair).item() for pair in batches])

    assert curves[0][-1] < curves[0][0] / 5 and len(compiled.traces) == 1
    assert_allclose(*curves, atol=1e-4)
    assert plain[1].num_batches_tracked.is_materialized
    assert traced[1].num_batches_tracked.item() == 15
    for name, value in plain.state_dict().items():
        assert_allclose(traced.state_dict()[name].numpy(), value.numpy(), atol=1e-4, err_msg=name)


@pytest.mark.parametrize("momentum", [0.25, None])
def test_batch_norm_evaluates_with_its_running_statistics(momentum, device, rng):
    layer, batches = nn.BatchNorm1d(2, momentum=momentum), rng.normal(3, 2, size=(3, 5, 2))
    mean, variance = np.zeros(2), np.ones(2)
    for count, x in enumerate(batches, 1):
        layer(rl.tensor(x, dtype=rl.float32).requires_grad_())
        share = momentum or 1 / count
        mean += share * (x.mean(0) - mean)
        variance += share * (x.var(0, ddof=1) - variance)

    output = layer.eval()(rl.tensor(batches[0], dtype=rl.float32))
    assert_allclose(output.numpy(), (batches[0] - mean) / np.sqrt(variance + 1e-5), atol=1e-5)
    assert layer.num_batches_tracked.item() == 3 and not layer.running_mean.requires_grad


def test_a_compiled_model_notices_what_changes_in_it(device):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Dropout(1.0), nn.PReLU(init=0.5)])

        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
            return x

    model, x = Model(), rl.tensor([-8.0])
    compiled = rl.compile(lambda x: model(x.astype(model.layers[1].weight.dtype)))
    changes = [
        (model.train, 0),
        (model.eval, -4),
        (lambda: model.load_state_dict({"layers.1.weight": rl.tensor([0.25])}), -2),
        (lambda: model.layers.append(nn.LeakyReLU(0.5)), -1),
        (lambda: model.register_forward_hook(lambda module, args, y: y * 3), -3),
        (lambda: model.to(rl.float64), -3),
    ]
    for change, expected in changes:
        change()
        assert compiled(x).item() == compiled(x).item() == expected
    assert compiled(x).dtype is rl.float64


def test_a_compiled_functional_call_is_traced_once(device):
    layer = nn.Linear(1, 1, bias=False)
    compiled = rl.compile(lambda w: nn.functional_call(layer, {"weight": w}, rl.ones(1)))
    assert [compiled(rl.full((1, 1), value)).item() for value in (1.0, 2.0, 3.0)] == [1, 2, 3]
    assert len(compiled.traces) == 1


def test_per_example_gradients_match_separate_backward_passes(device, rng):
    model, (images, labels) = classifier(), batch(rng, 3)

    def loss(weights, image, label):
        return F.cross_entropy(nn.functional_call(model, weights, image[None]), label[None])

    weights = {name: p.detach() for name, p in model.named_parameters()}
    each = rl.vmap(lambda *example: rl.grad(loss)(weights, *example))(images, labels)
    for index in range(3):
        model.zero_grad()
        loss({}, images[index], labels[index]).backward()
        for name, parameter in model.named_parameters():
            assert_allclose(each[name][index].numpy(), parameter.grad.numpy(), atol=1e-5)


ROW_FUNCTIONS = {
    "softmax": lambda x, labels: F.softmax(x, -1),
    "log_softmax": lambda x, labels: F.log_softmax(x, -1),
    "layer_norm": lambda x, labels: F.gelu(F.layer_norm(x, 100)),
    "rms_norm": lambda x, labels: F.rms_norm(x, 100),
    "cross_entropy": lambda x, labels: F.cross_entropy(x, labels, reduction="none"),
}


@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_a_row_function_is_one_kernel_each_way(name, rng):
    x = rl.tensor(rng.normal(size=(64, 100)), dtype=rl.float32).materialize().requires_grad_()
    y = ROW_FUNCTIONS[name](x, rl.tensor(rng.integers(100, size=64)))
    assert len(rl.explain(y).kernels) == 1

    y.materialize().backward(rl.tensor(np.ones(y.shape, np.float32)))
    assert len(rl.explain(x.grad).kernels) == 1


def test_batch_norm_in_evaluation_adds_no_pass_over_the_image():
    x = rl.tensor(np.zeros((2, 8, 32, 32), np.float32))
    convolution, norm = nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16).eval()
    with rl.no_grad():
        alone, both = rl.explain(convolution(x)), rl.explain(F.relu(norm(convolution(x))))
    # The scale and the shift may take a kernel, and a few bytes for each channel.
    assert len(both.kernels) <= len(alone.kernels) + 1
    assert both.peak_bytes < alone.peak_bytes * 1.1
