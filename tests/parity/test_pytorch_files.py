"""Files that PyTorch wrote, and ours in PyTorch."""

import argparse
import io
import pickle
import struct
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import safetensors.torch
import torch
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight import nn
from rushlight.io import FileFormatError, StandIn
from rushlight.ir import dtypes
from tests.io.samples import damaged


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


@pytest.fixture(params=[True, False], ids=["zip", "pickles"])
def save(request, path):
    return lambda state, **options: torch.save(
        state, path, _use_new_zipfile_serialization=request.param, **options
    )


def assert_same_state(ours, theirs):
    assert list(ours) == list(theirs)
    for name, tensor in theirs.items():
        assert_same(ours[name], tensor)


def assert_same(ours, theirs):
    assert (f"torch.{ours.dtype}", ours.shape) == (str(theirs.dtype), theirs.shape)
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_views_of_one_storage(dtype, save, path, device):
    base = (torch.arange(24) % 5).to(getattr(torch, dtype.name)).reshape(2, 3, 4)
    views = [base, base.permute(2, 0, 1), base[1, :, 1::2], base[1, 2, 3], base[:, :0]]
    views += [base[0, 1].expand(5, 4), base.flatten().unfold(0, 4, 2)]
    save(views)
    for ours, theirs in zip(rl.load(path), views, strict=True):
        assert_same(ours, theirs)
        assert_same(rl.concat([ours.flatten()] * 2), torch.cat([theirs.flatten()] * 2))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_whole_checkpoint(protocol, save, path):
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
    save(saved, pickle_protocol=protocol)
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


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(2))
        self.body = torch.nn.Sequential(
            torch.nn.Linear(2, 2, bias=False), torch.nn.BatchNorm1d(2), torch.nn.ReLU()
        )
        self.head = torch.nn.Linear(2, 2)
        self.head.weight = self.body[0].weight

    def forward(self, x):
        return self.head(self.body(x)) * self.gain


def test_a_module_saved_whole_gives_its_state_dict(save, path):
    model = Net()
    model.register_buffer("cache", torch.ones(1), persistent=False)
    model.again, model.activation, model.owners = model.body, torch.nn.functional.gelu, [model]
    optimizer = torch.optim.Adam(model.parameters(), lr=0.25)
    model(torch.rand(3, 2)).sum().backward()
    optimizer.step()
    save({"model": model, "optimizer": optimizer})
    state = rl.load(path)
    assert_same_state(state["model"].state_dict(), model.state_dict())
    assert state["model"]["owners"][0] is state["model"]
    moments = state["optimizer"]["state"][state["model"]["_parameters"]["gain"]]
    assert_same(moments["exp_avg"], optimizer.state[model.gain]["exp_avg"])
    with pytest.raises(TypeError, match=r"saved whole.*state_dict\(\)"):
        nn.Linear(2, 2).load_state_dict(state["model"])
    with pytest.raises(nn.StateError, match=r"state\['model'\].state_dict\(\)"):
        nn.Linear(2, 2).load_state_dict(state)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_gives_its_weights_unless_it_is_frozen(path):
    model = Net().eval()
    for program in torch.jit.script(model), torch.jit.trace(model, torch.ones(3, 2)):
        program.save(path)
        assert_same_state(rl.load(path).state_dict(), model.state_dict())
    torch.jit.freeze(program).save(path)
    with pytest.raises(FileFormatError, match="frozen TorchScript"):
        rl.load(path)


def test_an_optimizer_and_a_schedule_beside_the_weights(save, path):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5])
    model(torch.rand(3, 2)).sum().backward()
    optimizer.step()
    save([optimizer.state_dict(), schedule.state_dict(), torch.get_rng_state()])
    ours, steps, generator = rl.load(path)
    assert ours["param_groups"] == optimizer.state_dict()["param_groups"]
    assert_same_state(ours["state"][1], optimizer.state[model.bias])
    assert steps == schedule.state_dict()
    assert_same(generator, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_kinds_of_tensor_do_not_hide_the_weights(save, path):
    odd = {
        "sparse": torch.eye(2).to_sparse(),
        "float8_e5m2": torch.ones(2, 2).to(torch.float8_e5m2),
        "qtensor": torch.quantize_per_tensor(torch.ones(2, 2), 0.5, 0, torch.qint8),
        "meta": torch.ones(2, 2, device="meta"),
    }
    save({**odd, "w": torch.arange(3.0)})
    state = rl.load(path)
    assert state["w"].tolist() == [0, 1, 2]
    for kind in odd:
        assert isinstance(state[kind], StandIn)
        with pytest.raises(nn.StateError, match=f"stand-in for .*{kind}"):
            nn.Linear(2, 2).load_state_dict({"weight": state[kind]}, strict=False)

    safetensors.torch.save_file({"odd": odd["float8_e5m2"], "w": torch.arange(3.0)}, path)
    state = rl.load(path)
    assert (state["odd"].name, state["w"].tolist()) == ("a tensor of F8_E5M2", [0, 1, 2])


def test_tensors_under_the_pickle_module(path):
    state = Net().state_dict()
    path.write_bytes(pickle.dumps(state))
    assert_same_state(rl.load(path), state)


def test_the_first_format_which_is_a_tar_archive(path):
    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return str(value.real) if isinstance(value, np.int64) else None

    def pickles(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    structure = io.BytesIO()
    Pickler(structure, 2).dump({"w": np.int64(3), "b": np.int64(4)})
    storage = struct.pack("<q6f", 6, *range(6))
    members = {
        "storages": pickles(1, (1, "cpu", torch.FloatStorage)) + storage + pickles([(2, 1, 3, 3)]),
        "tensors": pickles(2, (3, 1, torch.FloatTensor))
        + struct.pack("<6q", 2, 3, 2, 1, 3, 0)
        + pickles((4, 2, torch.FloatTensor))
        + struct.pack("<4q", 1, 2, 1, 1),
        "pickle": structure.getvalue(),
    }
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    assert_same_state(rl.load(path), torch.load(path, weights_only=False))
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(FileFormatError, match="truncated"):
        rl.load(path)


def test_a_file_without_checksums(path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"w": torch.arange(3.0)}, path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert rl.load(path)["w"].tolist() == [0, 1, 2]


def test_a_file_cut_anywhere_is_refused(save, path):
    save({"w": torch.arange(5.0), "b": torch.ones(1)})
    whole = path.read_bytes()
    for length in range(0, len(whole), 3):
        path.write_bytes(whole[:length])
        with pytest.raises(FileFormatError):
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
