"""Files from elsewhere, whole and damaged."""

import io
import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from safetensors.numpy import save_file

import rushlight as rl
from rushlight.io import FileFormatError
from tests.io import samples
from tests.io.samples import ARRAYS, WRITERS, torch_tensor, write_torch

WITHOUT_CHECKSUMS = ("safetensors", "torch-pickles")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


def arrays_in(path):
    return {name: x.numpy() for name, x in rl.load(path).items()}


def refused(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(FileFormatError, match=f"{path.name}.*{cause}"):
            rl.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_is_known_by_its_contents(kind, path, device):
    WRITERS[kind](path)
    assert_equal(arrays_in(path), ARRAYS)
    assert rl.load(str(path), device="reference")["bias"].device == "reference"


def test_numpy_layouts_and_text(path, device):
    matrix = np.arange(6.0).reshape(2, 3)
    with path.open("wb") as file:
        np.savez(file, f=np.asfortranarray(matrix), big=matrix.astype(">i4"), names=["a", "bc"])
    state = rl.load(path)
    assert_array_equal((state["f"] + state["big"]).numpy(), 2 * matrix)
    assert state["names"] == ["a", "bc"]
    np.save(path, matrix)
    assert_array_equal(rl.load(path.with_suffix(".npy")).numpy(), matrix)


def test_tensors_on_one_storage_are_written_separately(path, device):
    write_torch(path)
    state = rl.load(path)
    state["bias"][...] = 0
    state["bias"].materialize()
    assert_array_equal(state["weight"].numpy(), ARRAYS["weight"])


def test_a_folder_stands_for_its_model(tmp_path):
    with pytest.raises(FileNotFoundError, match="none of"):
        rl.load(tmp_path)
    save_file(ARRAYS, tmp_path / "a.safetensors")
    assert_equal(arrays_in(tmp_path), ARRAYS)
    save_file({}, tmp_path / "b.safetensors")
    refused(tmp_path, "several")
    samples.write_shards(tmp_path / "model.safetensors.index.json")
    assert_equal(arrays_in(tmp_path), ARRAYS)


def test_shards_load_through_the_links_of_a_hub_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    samples.write_shards(snapshot / "index.json")
    for number, file in enumerate(list(snapshot.iterdir())):
        file.symlink_to(file.rename(blobs / str(number)))
    assert_equal(arrays_in(snapshot / "index.json"), ARRAYS)


def test_shards_load_from_the_store_that_a_whole_hub_cache_shares(tmp_path):
    store, repository = tmp_path / "blobs" / "ab", tmp_path / "models--a--b"
    blobs, snapshot = repository / "blobs", repository / "snapshots" / "main" / "encoder"
    for folder in store, blobs, snapshot:
        folder.mkdir(parents=True)
    index = snapshot / "model.safetensors.index.json"
    samples.write_shards(index)
    for number, file in enumerate(sorted(snapshot.iterdir())):
        blob = file.rename(blobs / str(number))
        file.symlink_to(blob)
        if file != index:
            blob.symlink_to(blob.rename(store / blob.name))
    assert_equal(arrays_in(snapshot), ARRAYS)

    (blobs / "0").unlink()
    (blobs / "0").symlink_to((store / "0").rename(tmp_path / "outside"))
    refused(index, "leads out of its folder")


@pytest.mark.parametrize("pattern", ["model-{}.safetensors", "pytorch_model-{}.bin"])
def test_shards_without_an_index_load_only_all_together(pattern, tmp_path):
    first, second = (tmp_path / pattern.format(f"0000{n}-of-00002") for n in (1, 2))
    save_file({"bias": ARRAYS["bias"]}, second)
    refused(tmp_path, f"1 of 2 shards, and lacks {first.name}")
    assert list(rl.load(second)) == ["bias"]
    save_file(ARRAYS, first)
    refused(tmp_path, "'bias' is in .* an earlier shard")
    save_file({"weight": ARRAYS["weight"]}, first)
    assert_equal(arrays_in(tmp_path), ARRAYS)


@pytest.mark.parametrize("name", ["../outside", "{outside}", "link", "a/../../outside", "..\\x"])
def test_an_index_cannot_lead_out_of_its_folder(name, tmp_path):
    outside, index = tmp_path / "outside", tmp_path / "model" / "index.json"
    save_file(ARRAYS, outside)
    index.parent.mkdir()
    index.with_name("link").symlink_to(outside)
    index.write_text(json.dumps({"weight_map": {"bias": name.format(outside=outside)}}))
    refused(index, "its folder")


def test_a_missing_shard_or_tensor_is_named(path):
    samples.write_shards(path)
    save_file({}, path.with_name("bias.shard"))
    refused(path, "bias.shard does not hold 'bias'")
    path.with_name("bias.shard").unlink()
    refused(path, "needs the file 'bias.shard'")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b'{"hidden_size": 3}', "weight_map"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a safetensors"),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "truncated"),
        (b"\x80\x02}.\x80\x02}.", "more after its first pickle"),
        (b"\x80\x02}q", "truncated"),
        (b"PK\x03\x04" + bytes(30), "corrupt zip"),
    ],
)
def test_the_wrong_kind_of_file_is_named(contents, cause, path):
    path.write_bytes(contents)
    refused(path, cause)


@pytest.mark.parametrize(
    ("operations", "cause"),
    [
        (torch_tensor(1, (3, 4), (4, 1)), "reaches element 12"),
        (torch_tensor(0, (2**62, 4), (4, 1)), "reaches element"),
        (torch_tensor(0, (3,), (-1,)), "malformed tensor"),
        (torch_tensor(0, (3,), (1,), length=2**33), "claims 8589934592"),
        (b"\x8e" + struct.pack("<Q", 2**33), "expected 8589934592 bytes"),
        (b"}Kx" + b"q\0h\0\x86" * 80 + b"Ns", "not plain data"),
    ],
    ids=["offset", "shape", "stride", "storage", "bytes", "slow-hash"],
)
def test_false_claims_in_a_pickle_allocate_nothing(operations, cause, path):
    write_torch(path, operations)
    refused(path, cause)


def test_false_sizes_in_headers_allocate_nothing(path):
    entry = {"dtype": "F32", "shape": [2**31], "data_offsets": [0, 2**33]}
    header = json.dumps({"w": entry}).encode()
    for length in (len(header), 2**40):
        path.write_bytes(struct.pack("<Q", length) + header)
        refused(path, "truncated")

    member = io.BytesIO()
    description = {"descr": "<f4", "fortran_order": False, "shape": (2**28,)}
    np.lib.format.write_array_header_1_0(member, description)
    for extra, cause in [(0, r"claims shape \(268435456,\)"), (2**30, r"claims \d+ bytes")]:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("w.npy", member.getvalue())
            archive.filelist[0].file_size += extra
        refused(path, cause)


@pytest.mark.parametrize("kind", WRITERS)
def test_damage_is_refused_or_harmless(kind, path, rng):
    WRITERS[kind](path)
    refusals = 0
    for contents in samples.damaged(path.read_bytes(), rng, 300):
        path.write_bytes(contents)
        try:
            found = rl.load(path)
        except FileFormatError as error:
            assert path.name in str(error)
            refusals += 1
        else:
            if kind not in WITHOUT_CHECKSUMS:
                assert_equal({name: x.numpy() for name, x in found.items()}, ARRAYS)
    assert refusals > (100 if kind in WITHOUT_CHECKSUMS else 150)


def test_a_false_length_cannot_hide_an_array(path):
    WRITERS["npz"](path)
    contents = bytearray(path.read_bytes())
    contents[contents.index(b"PK\x01\x02") + 32] = 0xFF  # The length of the first comment.
    path.write_bytes(contents)
    refused(path, "list of members is corrupt")


@pytest.mark.parametrize("kind", ["npz", "torch"])
def test_a_false_size_cannot_hide_the_list_of_members(kind, path):
    WRITERS[kind](path)
    contents = bytearray(path.read_bytes())
    contents[-10:-6] = bytes(4)
    path.write_bytes(contents)
    refused(path, "list of members is corrupt")


def test_a_damaged_array_is_refused_or_keeps_its_size(path, rng):
    whole, refusals = io.BytesIO(), 0
    np.save(whole, ARRAYS["weight"])
    for contents in samples.damaged(whole.getvalue(), rng, 150):
        path.write_bytes(contents)
        try:
            assert rl.load(path).numpy().nbytes == ARRAYS["weight"].nbytes
        except FileFormatError:
            refusals += 1
    assert refusals > 75


def test_damage_behind_a_right_checksum_is_refused_or_readable(path, rng):
    refusals = 0
    for operations in samples.damaged(samples.TORCH_STATE, rng, 600):
        write_torch(path, operations)
        try:
            state = rl.load(path)
        except FileFormatError:
            refusals += 1
            continue
        for value in state.values() if isinstance(state, dict) else ():
            if isinstance(value, rl.Tensor):
                assert np.isin(value.numpy(), ARRAYS["weight"]).all()
    assert refusals > 300
