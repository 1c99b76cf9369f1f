"""What makes programs fast, pinned by counting kernels and bytes."""

import numpy as np
import pytest

import rushlight as rl
from benchmarks.libraries.rushlight import trainer
from benchmarks.workloads import training
from rushlight import nn
from rushlight.codegen.objects import counters
from rushlight.nn import functional as F
from rushlight.runtime import cache


def stored(*shape, requires_grad=False):
    return rl.tensor(np.ones(shape, np.float32), requires_grad=requires_grad)


def kinds(*tensors):
    return [kernel.kind for kernel in rl.explain(*tensors).kernels]


def test_a_chain_is_one_pass_with_no_temporary():
    plan = rl.explain(stored(1000, 1000) * 2 + 1 - 3)
    assert [kernel.bytes_moved for kernel in plan.kernels] == [pytest.approx(8e6, abs=100)]
    assert (plan.kernels[0].flops, plan.arena_bytes) == (3e6, 0)


def test_normalization_and_what_follows_are_one_pass():
    x, weight = stored(512, 256), stored(256)
    assert kinds(F.softmax(x * 3, axis=-1)) == ["row"]
    assert kinds(F.gelu(F.layer_norm(x, (256,), weight, weight))) == ["row"]


def test_bias_activation_and_residual_are_an_epilogue():
    x = stored(600, 64)
    assert kinds(x + F.gelu(F.linear(x, stored(64, 64), stored(64)))) == ["contraction"]


def test_convolutions_pass_channels_last_and_absorb_batch_norm():
    def block(inputs):
        return nn.Conv2d(inputs, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()

    model = nn.Sequential(*block(3), *block(32), *block(32)).eval()
    rl.materialize(*model.state_dict().values())
    with rl.no_grad():
        kernels = rl.explain(model(stored(8, 3, 32, 32))).kernels
    activation = 8 * 32 * 32 * 32 * 4
    assert [x.kind for x in kernels if x.bytes_moved >= activation] == ["contraction"] * 3


def test_attention_holds_no_scores():
    q = stored(1, 2, 4096, 16, requires_grad=True)
    (grad,) = rl.autograd.grad(F.scaled_dot_product_attention(q, q, q, is_causal=True), q)
    assert rl.explain(grad).peak_bytes <= 8 * q.nbytes


def test_a_token_reads_int8_weights_once():
    layer = nn.quantize(nn.Sequential(nn.Linear(512, 512, bias=False)))
    rl.materialize(*layer.state_dict().values())
    with rl.no_grad():
        (kernel,) = rl.explain(layer(stored(1, 512))).kernels
    assert kernel.bytes_moved < 512 * 512 * 1.2


def test_weights_are_prepared_one_layer_at_a_time_around_writes():
    layers = nn.quantize(nn.Sequential(*(nn.Linear(256, 256) for _ in range(8))))
    rl.materialize(*layers.state_dict().values())
    caches, x = [stored(32, 256) for _ in layers], stored(16, 256)
    with rl.no_grad():
        for layer, kept in zip(layers, caches, strict=True):
            kept[:16] = layer(x)
            x = kept[8:24] * 2
    assert rl.explain(x, *caches).arena_bytes < 2 * 256 * 256 * 4


TRANSFORMER = {"width": 32, "heads": 2, "blocks": 2, "vocabulary": 64, "length": 32}
# The network, then its contractions, its kernels in all, and its temporaries in KiB.
STEPS = {
    "mlp": ((32, 96), {"widths": (96, 64, 48, 10)}, 8, 21, 24),
    "cnn": ((8, 1, 16, 16), {"side": 16, "channels": (16, 32), "hidden": 32}, 11, 37, 448),
    "transformer": ((4, 32), TRANSFORMER, 27, 106, 640),
    "lstm": ((8, 12, 16), {"inputs": 16, "hidden": 32}, 8, 36, 230),
}


@pytest.mark.parametrize("network", STEPS)
def test_a_training_step_is_one_lean_plan(network, rng, counting):
    shape, sizes, contractions, most_kernels, most_kibibytes = STEPS[network]
    workload = training(network, None, network, shape, **sizes)
    step = trainer(arrays := workload.arrays(rng), compiled=False, **workload.options)
    step(), step()
    compiled = counters.compiled
    with counting() as work:
        step()
    assert (work.plans_made, work.plans_run, counters.compiled) == (0, 1, compiled)
    kernels = set(work.kernels)
    assert sum(kernel.kind == "contraction" for kernel in kernels) == contractions
    assert len(kernels) <= most_kernels
    plan = max(cache._programs.entries.values(), key=lambda entry: entry.last_used).value.plan
    assert plan.arena_bytes <= most_kibibytes << 10
    # Weights and moments are updated where they lie, so new memory is for gradients at most.
    weights = sum(x.nbytes for name, x in arrays.items() if name not in ("x", "y"))
    assert plan.peak_bytes - plan.arena_bytes <= weights + 1024


def test_accumulating_gradients_plans_no_packing_twice(monkeypatch):
    layer, x = nn.Linear(64, 64), stored(8, 64)
    optimizer = rl.optim.SGD(layer.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        for _ in range(6):
            rl.tanh(layer(x)).sum().materialize().backward()
        assert layer.weight._node.data.copies
        optimizer.step()

    step(), step()
    monkeypatch.setattr(cache, "compile_graph", None)
    step()
