"""A published model on WebGPU, against the CPU."""

import pytest
from numpy.testing import assert_allclose

import rushlight as rl

PROMPT = [[504, 3575, 282, 4649, 314, 260, 2240, 282]]


def test_smollm_has_the_logits_of_the_cpu():
    if "webgpu" not in rl.devices():
        pytest.skip("needs an adapter")
    model, found = rl.models.load("HuggingFaceTB/SmolLM2-135M-Instruct"), []
    for device in ("cpu", "webgpu"):
        with rl.no_grad():
            found.append(model.to(device)(rl.tensor(PROMPT, device=device)).numpy())
    print(f"largest error {abs(found[1] - found[0]).max():.1e}")
    assert_allclose(found[1], found[0], rtol=0, atol=1e-3)
