"""Whole models, and what the host asks of the GPU for them."""

from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight import nn
from rushlight.cli import main
from rushlight.nn import functional as F
from tests.backends.cuda.test_running import batches, trainer
from tests.robustness.test_interrupts import interrupted_at


@pytest.mark.parametrize("is_compiled", [True, False], ids=["compiled", "plain"])
def test_a_steady_step_is_one_submission_and_waits_for_nothing(gpu, is_compiled):
    _, step = trainer(rl.get_default_device(), is_compiled=is_compiled)
    for batch in batches(30):
        step(*batch)
    submissions, waits = gpu.submissions, gpu.waits
    losses = [step(*batch) for batch in batches(3)]
    assert (gpu.submissions - submissions, gpu.waits - waits) == (3, 0)
    losses[-1].item()
    assert gpu.waits - waits == 1


def test_a_loop_makes_no_buffers_or_bind_groups(gpu):
    x = rl.tensor(np.eye(20, dtype="f"))

    def run():
        for n in range(10):
            assert ((x @ x + n) @ x).sum().item() == 20 + 400 * n
        return len(gpu.pool.buffers), len(gpu._groups)

    assert run() == run()


def test_a_transformer_trains_as_on_the_cpu(gpu, rng):
    tokens = rng.integers(30, size=(2, 13))

    def train(device):
        rl.random.seed(0)
        with rl.no_grad():
            layers = [nn.Embedding(30, 16, device="cpu"), nn.Linear(16, 30, device="cpu")]
        block = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True, device="cpu")
        model = nn.Sequential(layers[0], block, layers[1]).to(device)
        optimizer, ids = rl.optim.AdamW(model.parameters(), 1e-2), rl.tensor(tokens, device=device)
        losses = []
        for _ in range(3):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(ids[:, :-1]).reshape(-1, 30), ids[:, 1:].reshape(-1))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, model[0].weight.numpy()

    for ours, theirs in zip(train(rl.get_default_device()), train("cpu"), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_an_interrupted_update_happens_once_or_not_at_all(core):
    @rl.compile
    def step(x, y):
        x += 1
        y += 2

    x, y = rl.tensor(np.zeros(9, "f")), rl.tensor(np.zeros(5, "f"))
    for _ in range(3):
        step(x, y)
    outcomes = set()
    for moment in count():
        before = x.tolist()[0]
        if not interrupted_at(moment, lambda: step(x, y)):
            break
        outcomes.add((now := x.tolist()[0]) - before)
        assert y.tolist()[0] == 2 * now
    assert outcomes == {0, 1}


def test_other_libraries_get_a_copy_in_main_memory(gpu):
    x = rl.arange(3) * 2
    assert_array_equal(np.from_dlpack(x), [0, 2, 4])
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(x, copy=False)


def test_explain_shows_wgsl(gpu):
    assert "@compute" in rl.explain(rl.tensor([1.0, 2.0]) * 3).llvm


def test_info_names_the_adapter_and_says_if_it_is_software(gpu, capsys):
    assert main(["info"]) == 0
    (line,) = (x for x in capsys.readouterr().out.splitlines() if x.startswith("webgpu"))
    assert gpu.name in line and ("software" in line or "llvmpipe" not in line)
