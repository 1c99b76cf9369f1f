"""What the host asks of the GPU: waits, graphs, memory, and the errors of all three."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight import nn
from rushlight.backends.cuda import products
from rushlight.ir.errors import DeviceError
from rushlight.nn import functional as F


def trainer(device, *, is_compiled=True):
    """A model, and a function that takes a step on a batch of NumPy arrays."""
    rl.random.seed(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)).to(device)
    optimizer = rl.optim.SGD(model.parameters(), lr=0.1)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    step, kept = rl.compile(step) if is_compiled else step, []

    def take(*arrays):
        # Batches that stay alive all have different addresses.
        kept.append([rl.tensor(array, device=device) for array in arrays])
        return step(*kept[-1])

    return model, take


def batches(count):
    rng = np.random.default_rng(0)
    return [(rng.normal(size=(5, 6)).astype("f"), rng.integers(3, size=5)) for _ in range(count)]


@pytest.mark.parametrize("staged", [products._STAGED_BYTES, 0], ids=["small", "large"])
def test_graphs_give_the_bits_of_single_launches(compiled, staged, monkeypatch):
    def losses(device):
        _, step = trainer(device)
        return [loss.item() for loss in [step(*batch) for batch in batches(12)]]

    monkeypatch.setattr(products, "_STAGED_BYTES", staged)
    in_graphs = losses(compiled)
    with rl.profile():
        assert losses(compiled) == in_graphs
    assert_allclose(in_graphs, losses("reference"), rtol=1e-5)


@pytest.mark.parametrize("is_compiled", [True, False], ids=["compiled", "plain"])
def test_a_steady_step_is_one_graph_and_waits_for_nothing(simulation, is_compiled):
    _, step = trainer("simulated", is_compiled=is_compiled)
    for batch in batches(30):
        step(*batch)
    simulation.events.clear()
    losses = [step(*batch) for batch in batches(3)]
    assert +simulation.events == {"graph": 3}
    losses[-1].item()
    assert simulation.events["wait"] == 1


def test_a_bad_label_stops_a_replayed_step_before_it_writes(compiled):
    model, step = trainer(compiled)
    for x, y in batches(8):
        step(x, y)
    before = model[0].weight.numpy()
    with pytest.raises(IndexError, match="3"):
        step(x, np.full_like(y, 3))
    assert_array_equal(model[0].weight.numpy(), before)


def test_computed_indices_are_checked_on_the_gpu(compiled):
    pick = rl.compile(lambda x, at: x[at * 2])
    x = rl.arange(5.0, device=compiled)
    for _ in range(3):
        assert pick(x, rl.tensor([2, 0], device=compiled)).tolist() == [4, 0]
        with pytest.raises(IndexError, match="6"):
            pick(x, rl.tensor([3, 0], device=compiled)).tolist()


def test_the_hosts_copy_of_indices_follows_writes(compiled):
    at = rl.tensor([0, 1, 2], device=compiled)
    for turn in range(3):
        at += 1
        assert at.tolist() == [turn + 1, turn + 2, turn + 3]


def test_running_out_of_memory_leaves_tensors_usable(compiled):
    x = rl.tensor([1.0, 2.0], device=compiled)
    side = rl.ones(1 << 19, device=compiled)
    with pytest.raises(MemoryError, match="1.0 TiB on cuda"):
        (side[:, None] + side + x[0]).materialize()
    assert (x * 2).tolist() == [2, 4]


def test_a_launch_that_fails_gives_no_result(simulation, monkeypatch):
    y = rl.tensor(np.eye(2)) @ rl.tensor(np.eye(2)) + 1
    with monkeypatch.context() as patch:
        patch.setattr(simulation, "multiply", lambda *_: lambda: 13)
        with pytest.raises(DeviceError, match="cuBLAS failed with status 13"):
            y.materialize()
    assert y.tolist() == [[2, 1], [1, 2]]


def test_mixing_devices_names_both(compiled):
    with pytest.raises(DeviceError, match=f"(?s){compiled}.*cpu"):
        rl.ones(2, device=compiled) + rl.ones(2, device="cpu")


def test_checkpoints_cross_devices(compiled, tmp_path):
    here, there = nn.Linear(3, 2).to(compiled), nn.Linear(3, 2).to("cpu")
    for source, target in ((here, there), (nn.Linear(3, 2).to("cpu"), here)):
        rl.save(source.state_dict(), tmp_path / "weights.safetensors")
        target.load_state_dict(rl.load(tmp_path / "weights.safetensors"))
        assert_array_equal(target.weight.numpy(), source.weight.numpy())
    assert (here.weight.device, there.weight.device) == (compiled, "cpu")


@pytest.mark.parametrize(
    "make",
    [rl.zeros, rl.arange, lambda n: rl.random.normal(size=n), lambda n: rl.tile(rl.ones(1), n)],
)
def test_a_new_tensor_is_measured_against_the_gpu_and_not_the_host(simulation, make, monkeypatch):
    monkeypatch.setattr(simulation, "capacity", 1 << 30)
    with pytest.raises(MemoryError, match="on simulated"):
        make(300_000_000)
    monkeypatch.setattr(simulation, "capacity", 1 << 60)
    assert make(1 << 46).shape == (1 << 46,)
