"""Files that PyTorch wrote, and ours in PyTorch."""

import argparse
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight.graph import dtypes
from rushlight.io import FileFormatError
from tests.io.samples import damaged


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


def assert_same(ours, theirs):
    assert (f"torch.{ours.dtype}", ours.shape) == (str(theirs.dtype), theirs.shape)
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_views_of_one_storage(dtype, path, device):
    base = (torch.arange(24) % 5).to(getattr(torch, dtype.name)).reshape(2, 3, 4)
    views = [base, base.permute(2, 0, 1), base[1, :, 1::2], base[1, 2, 3], base[:, :0]]
    views += [base[0, 1].expand(5, 4), base.flatten().unfold(0, 4, 2)]
    torch.save(views, path)
    for ours, theirs in zip(rl.load(path), views, strict=True):
        assert_same(ours, theirs)
        assert_same(rl.concat([ours.flatten()] * 2), torch.cat([theirs.flatten()] * 2))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_whole_checkpoint(protocol, path):
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
    model.to(memory_format=torch.channels_last)
    noted, z = torch.ones(2), torch.tensor([1 + 2j])
    noted.note = "with an attribute"
    plain = {"epoch": 3, (1, 2): [None, 2**80, b"\xff", b"", 1j, {4}], "name": "é"}
    tensors = [model[0].weight, noted, z.conj(), z.clone().conj().imag]
    converted = {
        "best": np.float64(0.5),
        "args": argparse.Namespace(lr=0.1),
        "size": torch.Size([2]),
        "version": torch.__version__,
        "dtype": torch.float16,
    }
    saved = {"model": model.state_dict(), "plain": plain, "tensors": tensors, "other": converted}
    torch.save(saved, path, pickle_protocol=protocol)
    state = rl.load(path)
    assert state["plain"] == plain
    assert state["other"] == {**converted, "args": {"lr": 0.1}, "dtype": rl.float16}
    assert list(state["model"]) == list(model.state_dict())
    for ours, theirs in zip(
        [*state["model"].values(), *state["tensors"]],
        [*model.state_dict().values(), *tensors],
        strict=True,
    ):
        assert_same(ours, theirs)


def test_loading_imports_no_pytorch(path):
    torch.save({"w": torch.ones(2)}, path)
    code = "import sys, rushlight as rl; rl.load(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], check=True)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: torch.save(torch.nn.Linear(1, 1), path), "Linear.*state_dict"),
        (lambda path: torch.save(torch.eye(2).to_sparse(), path), "sparse"),
        (lambda path: torch.save(torch.ones(1).to(torch.float8_e5m2), path), "float8_e5m2"),
        (lambda path: torch.save({}, path, _use_new_zipfile_serialization=False), "bare pickle"),
        (lambda path: torch.jit.script(torch.nn.Linear(1, 1)).save(path), "TorchScript"),
    ],
)
def test_what_is_not_plain_data_is_named(write, cause, path):
    write(path)
    with pytest.raises(FileFormatError, match=cause):
        rl.load(path)


def test_damage_never_changes_a_value(path, rng):
    torch.save({"w": torch.arange(50.0)}, path)
    refusals = 0
    for contents in damaged(path.read_bytes(), rng, 900):
        path.write_bytes(contents)
        try:
            assert_array_equal(rl.load(path)["w"].numpy(), np.arange(50))
        except FileFormatError:
            refusals += 1
    assert refusals > 300


def test_pytorch_reads_our_flat_files(path):
    rl.save({"w": rl.arange(6).reshape(2, 3).T.astype(rl.bfloat16)}, path)
    assert_same(rl.load(path)["w"], safetensors.torch.load_file(path)["w"])
