"""Unmodified models, in outputs and gradients."""

import pytest
import torch

from benchmarks.pytorch_models.architectures import ARCHITECTURES
from rushlight.runtime.execution import counters
from tests.parity.pytorch.published import errors


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_agrees_with_eager_mode_with_no_fallback_and_no_compiler(name, monkeypatch):
    monkeypatch.setenv("PATH", "")
    model, inputs = ARCHITECTURES[name].build(full=False)
    if name == "MobileNetV2":  # No setting makes it shallower, so its repeated blocks are dropped.
        blocks = [block for block in model.mobilenet_v2.layer if not block.use_residual]
        model.mobilenet_v2.layer = torch.nn.ModuleList(blocks)
    output, gradient = errors(model, inputs)
    assert output < 1e-5 and gradient < 1e-3


def test_generate_gives_the_same_tokens():
    model, inputs = ARCHITECTURES["SmolLM2-135M"].build(full=False)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    settings = {"max_new_tokens": 12, "min_new_tokens": 12, "do_sample": False, "pad_token_id": 0}
    expected, before = model.generate(**inputs, **settings), counters.plans_run
    options = {"strict": True, "freeze": True}
    model.forward = torch.compile(model.forward, backend="rushlight", dynamic=True, options=options)
    assert torch.equal(model.generate(**inputs, **settings), expected)
    assert counters.plans_run >= before + 12
