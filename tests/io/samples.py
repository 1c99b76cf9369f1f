"""Small files in each format. PyTorch's is put together here, so that it need not be installed."""

import json
import pickle
import zipfile

import numpy as np
from safetensors.numpy import save_file

import rushlight as rl

ARRAYS = {"weight": np.arange(12, dtype=np.float32).reshape(3, 4), "bias": np.float32([4, 5, 6])}


def literal(value):
    """The operations that push `value`, without a pickle's header and end."""
    return pickle.dumps(value, protocol=2)[2:-1]


def call(name, *arguments):
    return b"c" + name.replace(" ", "\n").encode() + b"\n(" + b"".join(arguments) + b"tR"


def torch_tensor(offset, shape, strides, length=12, extra=()):
    reference = [
        literal("storage"),
        b"ctorch\nFloatStorage\n",
        *map(literal, ("0", "cpu", length, *extra)),
    ]
    details = map(literal, (offset, shape, strides, False))
    storage, hooks = b"(" + b"".join(reference) + b"tQ", call("collections OrderedDict")
    return call("torch._utils _rebuild_tensor_v2", storage, *details, hooks)


TORCH_STATE = b"".join(
    [
        call("collections OrderedDict") + b"(",
        literal("weight") + torch_tensor(0, (3, 4), (4, 1)),
        literal("bias") + torch_tensor(4, (3,), (1,)) + b"u",
    ]
)


def write_torch(path, operations=TORCH_STATE):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02" + operations + b".")
        archive.writestr("model/data/0", ARRAYS["weight"].tobytes())


def write_torch_pickles(path):
    """The format from before version 1.6."""
    state = [literal("weight"), torch_tensor(0, (3, 4), (4, 1), extra=[None])]
    state += [literal("bias"), torch_tensor(0, (3,), (1,), extra=[("view", 4, 3)])]
    parts = [*map(literal, (0x1950A86A20F9469CFC6C, 1001, {})), b"}(" + b"".join(state) + b"u"]
    pickles = b"".join(b"\x80\x02" + part + b"." for part in [*parts, literal(["0"])])
    path.write_bytes(pickles + np.int64(12).tobytes() + ARRAYS["weight"].tobytes())


def write_shards(path):
    places = {name: f"{name}.shard" for name in ARRAYS}
    for name, shard in places.items():
        save_file({name: ARRAYS[name]}, path.with_name(shard))
    path.write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=2))


def _with_numpy(save):
    def write(path):
        with path.open("wb") as file:
            save(file, **ARRAYS)

    return write


WRITERS = {
    "ours": lambda path: rl.save(ARRAYS, path),
    "safetensors": lambda path: save_file(ARRAYS, path),
    "shards": write_shards,
    "npz": _with_numpy(np.savez),
    "compressed": _with_numpy(np.savez_compressed),
    "torch": write_torch,
    "torch-pickles": write_torch_pickles,
}


def damaged(data, rng, count):
    """Copies of `data` that are cut short, have a bit flipped, or have a size made huge."""
    for turn in range(count):
        copy, at = bytearray(data), int(rng.integers(len(data)))
        if turn % 3 == 0:
            del copy[at:]
        elif turn % 3 == 1:
            copy[at] ^= 1 << int(rng.integers(8))
        else:
            huge = [b"\xff\xff\xff\x7f", b"\xff" * 8, b"99999999999"][rng.integers(3)]
            copy[at : at + len(huge)] = huge
        yield bytes(copy)
