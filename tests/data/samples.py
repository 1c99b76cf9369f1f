"""Small files in the formats of the well-known data sets."""

import gzip
import io
import struct
import tarfile

import numpy as np


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_mnist(folder, rng, *, gzipped=True, side=28, counts=(12, 5)):
    """Write the four files, and give `{train: (images, labels)}`."""
    folder.mkdir(parents=True, exist_ok=True)
    parts = {}
    for part, count in zip(("train", "t10k"), counts, strict=True):
        images = rng.integers(256, size=(count, side, side), dtype=np.uint8)
        labels = rng.integers(10, size=count, dtype=np.uint8)
        for name, array in (
            (f"{part}-images-idx3-ubyte", images),
            (f"{part}-labels-idx1-ubyte", labels),
        ):
            if gzipped:
                (folder / f"{name}.gz").write_bytes(gzip.compress(idx(array)))
            else:
                (folder / name).write_bytes(idx(array))
        parts[part == "train"] = images, labels
    return parts


def write_tar(path, files):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
