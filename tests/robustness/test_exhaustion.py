"""Running out of memory or of disk gives a clear error, and loses nothing."""

import errno
import os
import resource
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from tests.robustness.processes import isolated, linux_only, memory_bytes, run, thread_count
from tests.robustness.workloads import Training, threaded_sum

pytestmark = linux_only
MIB = 1 << 20


@contextmanager
def memory_left(nbytes):
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (memory_bytes("VmSize") + nbytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@isolated
def test_what_does_not_fit_is_named_and_can_be_computed_later():
    x = rl.tensor(np.ones((4000, 2), np.float32))
    result = x @ x.T
    temporary = ((x @ x.T) @ x).sum()
    with memory_left(48 * MIB):
        with pytest.raises(MemoryError, match=r"61\.0 MiB for shape \(4000, 4000\)"):
            result.materialize()
        with pytest.raises(MemoryError, match=r"cannot allocate 6\d\.\d MiB"):
            temporary.item()
        with pytest.raises(MemoryError, match="cannot allocate"):
            rl.ones((1 << 30, 1 << 30)).numpy()
        assert (x * 2).sum().item() == 16_000
    assert result[-1, -1].item() == 2


@isolated
def test_idle_memory_is_given_up_before_an_allocation_fails():
    rl.ones(10 * MIB).materialize()
    x = rl.tensor(np.ones((3000, 2), np.float32))
    # Its temporary takes 34 MiB, which only the 40 MiB that have just been freed can give.
    with memory_left(24 * MIB):
        assert ((x @ x.T) @ x).sum().item() == pytest.approx(4 * 3000**2)


@isolated
def test_a_write_goes_through_although_a_result_from_before_it_does_not_fit():
    x = rl.tensor(np.ones(4000, np.float32))
    outer = x[:, None] * x
    with memory_left(48 * MIB):
        x[0] = 5
        assert x.sum().item() == 4004
    assert outer[0, 0].item() == 1


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])
@isolated
def test_a_step_that_does_not_fit_leaves_a_model_that_can_go_on(compiled):
    def prepared():
        training = Training(compiled=compiled, width=512)
        training.step()
        return training, training.inputs, training.labels

    expected, _, _ = prepared()
    expected.step()
    training, inputs, labels = prepared()
    before = training.digest()
    training.inputs, training.labels = rl.tile(inputs, (1000, 1)), rl.tile(labels, (1000,))
    with memory_left(64 * MIB):
        with pytest.raises(MemoryError, match="cannot allocate"):
            training.step()
        # What a user would do next: try again with a smaller batch.
        assert training.digest() == before
        training.inputs, training.labels = inputs, labels
        training.step()
        assert training.digest() == expected.digest()


@isolated
def test_workers_that_cannot_start_cost_only_time():
    rl.set_num_threads(2)
    total = threaded_sum()
    rl.set_num_threads(64)
    with memory_left(32 * MIB):
        assert threaded_sum() == total
    assert thread_count() < 64


def fill_the_disk(folder):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", folder], check=True)
    path = Path(folder, "model.safetensors")
    rl.save({"w": rl.tensor([1.0, 2.0])}, path)
    big = rl.tensor(np.arange(MIB, dtype=np.float32))
    with pytest.raises(OSError, match=path.name) as caught:
        rl.save({"w": big}, path)
    assert caught.value.errno == errno.ENOSPC
    assert os.listdir(folder) == [path.name]

    with pytest.raises(OSError, match="No space"):
        Path(folder, "filler").write_bytes(bytes(MIB))
    os.environ["RUSHLIGHT_CACHE_DIR"] = folder
    assert (rl.load(path)["w"] * 2).tolist() == [2, 4]
    assert big[-1].item() == MIB - 1


def test_a_full_disk_spares_the_saved_file_and_stops_no_kernel(tmp_path):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private_mounts, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a process mount a small disk of its own")
    run(fill_the_disk, str(tmp_path), launcher=private_mounts)


@pytest.mark.parametrize("failing", ["step", "item", "backward"])
@isolated
def test_a_batch_that_does_not_fit_leaves_the_running_statistics_as_they_were(failing):
    model = rl.nn.Sequential(rl.nn.Linear(4, 512), rl.nn.BatchNorm1d(512), rl.nn.Linear(512, 1))
    optimizer = rl.optim.SGD(model.parameters())

    def step(x):
        optimizer.zero_grad()
        for _ in range(2 if failing == "backward" else 1):
            loss = model(x).mean()
            if failing == "item":
                loss.item()
            loss.backward()
        optimizer.step()

    def state():
        return {name: x.tolist() for name, x in model.state_dict().items()}

    small, large = (rl.tensor(np.eye(rows, 4, dtype=np.float32)) for rows in (8, 200_000))
    step(small)
    before = state()
    with memory_left(96 * MIB):
        with pytest.raises(MemoryError):
            step(large)
        assert state() == before
        step(small)
    assert state() != before
