"""What wrote the files here, under commit c301ffa. A later release must not write them again."""

from pathlib import Path

import numpy as np

import rushlight as rl
from rushlight import nn

FOLDER = Path(__file__).parent
DTYPES = (
    *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
PLAIN = {"z": [1, 2.5, True, None, "é", (), {}, -(2**70), float("inf"), 1j, b"\0\xff"], 3: (-0.0,)}
TOKENS = [[0, 5, 2], [7, 1, 1]]


def model():
    layers = nn.Sequential(nn.Embedding(8, 40), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 8))
    layers[3].weight = layers[0].weight
    return layers


if __name__ == "__main__":
    grid = rl.arange(6).reshape(2, 3).T
    nested = {
        "plain": PLAIN,
        "dtypes": {name: grid.astype(getattr(rl, name)) for name in DTYPES},
        "a.b": rl.tensor(1),
        "a": {"b": (rl.tensor(2), np.zeros((0, 4), np.float32))},
    }
    rl.save(nested, FOLDER / "nested.safetensors")
    for name, options in [("symmetric", {}), ("affine", {"symmetric": False, "group_size": None})]:
        rl.random.seed(0)
        small = nn.quantize(model(), **options)
        state = {"model": small.state_dict(), "outputs": small(rl.tensor(TOKENS)).tolist()}
        rl.save({**state, "options": options}, FOLDER / f"int8_{name}.safetensors")
