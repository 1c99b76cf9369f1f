import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image, ImageOps

from rushlight import data

BYTE, TEXT, SHORT, LONG = 1, 2, 3, 4


def directory(entries):
    """A little-endian TIFF directory of `(tag, type, count, up to four bytes)`."""
    rows = b"".join(struct.pack("<HHI4s", *entry) for entry in sorted(entries))
    return struct.pack("<H", len(entries)) + rows + bytes(4)


def tiff(width, bits, samples, photometric=1, sample_format=1):
    tags = {256: width, 257: 1, 258: bits, 262: photometric, 273: 8, 339: sample_format}
    entries = [(tag, SHORT, 1, struct.pack("<H", value)) for tag, value in tags.items()]
    return b"II*\0" + struct.pack("<I", 8 + len(samples)) + samples + directory(entries)


def png(width, bits, colour_type, samples, transparent):
    chunks = [
        b"IHDR" + struct.pack(">2I5B", width, 1, bits, colour_type, 0, 0, 0),
        b"tRNS" + struct.pack(f">{len(transparent)}H", *transparent),
        b"IDAT" + zlib.compress(b"\0" + samples),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks
    )


def read(content, folder, mode="L"):
    (folder / "picture").write_bytes(content)
    return data.read_image(folder / "picture", mode).numpy()


# Each is black, a third of white, and white.
RAMPS = {
    "2-bit": tiff(3, 2, bytes([0b00011100, 0])),
    "4-bit negative": tiff(3, 4, b"\xfa\x00", photometric=0),
    "12-bit": tiff(3, 12, b"\x00\x05\x55\xff\xf0\x00"),
    "16-bit": tiff(3, 16, struct.pack("<3H", 0, 0x5555, 0xFFFF)),
    "16-bit negative": tiff(3, 16, struct.pack("<3H", 0xFFFF, 0xAAAA, 0), photometric=0),
    "32-bit": tiff(3, 32, struct.pack("<3I", 0, 0x55555555, 0xFFFFFFFF)),
    "float": tiff(3, 32, struct.pack("<3f", -1e-4, 1 / 3, 1.0001), sample_format=3),
    "float negative": tiff(3, 32, struct.pack("<3f", 1, 2 / 3, 0), 0, sample_format=3),
    "10-bit PGM": b"P5 3 1 1023\n" + struct.pack(">3H", 0, 341, 1023),
    "4-bit PGM": b"P2 3 1 15\n0 5 15\n",
    "2-bit, keyed": png(3, 2, 0, bytes([0b00011000]), [2]),
    "4-bit, keyed": png(3, 4, 0, b"\x05\x70", [7]),
    "8-bit, keyed": png(3, 8, 0, b"\x00\x55\x07", [7]),
    "16-bit, keyed": png(3, 16, 0, struct.pack(">3H", 0, 0x5555, 7), [7]),
    "48-bit, keyed": png(3, 16, 2, bytes(6) + b"\x55" * 6 + b"\x12\x00" * 3, [0x1200] * 3),
}


@pytest.mark.parametrize("name", RAMPS)
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_every_depth_runs_from_black_to_white(name, mode, tmp_path):
    pixels = read(RAMPS[name], tmp_path, mode)
    assert pixels.dtype == np.float32
    assert_allclose(pixels, [[[0, 1 / 3, 1]]] * len(mode), atol=1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((tiff(1, bits, bytes(4), sample_format=2), "signed") for bits in (8, 16, 32)),
        (tiff(2, 32, struct.pack("<2f", 0, 255), sample_format=3), "from 0.0 to 255.0"),
        (tiff(1, 32, struct.pack("<f", np.nan), sample_format=3), "from nan"),
    ],
    ids=["int8", "int16", "int32", "float", "nan"],
)
def test_samples_without_a_settled_white_are_refused(content, message, tmp_path):
    with pytest.raises(data.DataError, match=message) as caught:
        read(content, tmp_path)
    assert "picture" in str(caught.value)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_lab_and_palettes_with_alpha_are_converted(mode, tmp_path):
    Image.new("RGB", (1, 1), (51, 51, 51)).convert("LAB").save(tmp_path / "lab.tif")
    black = Image.new("P", (1, 1))
    black.putpalette([0, 0, 0])
    black.save(tmp_path / "palette.png", transparency=bytes([204]))
    with_alpha = black.convert("PA")
    with_alpha.putalpha(204)
    with_alpha.save(tmp_path / "palette.tif")
    for name in ("lab.tif", "palette.png", "palette.tif"):
        assert_allclose(data.read_image(tmp_path / name, mode).numpy(), 0.2, atol=0.01)


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("a.jpg", np.uint8), ("a.webp", np.uint8), ("a.png", np.uint16), ("a.tif", np.uint8)],
)
def test_every_orientation_is_turned_as_pillow_turns_it(orientation, name, dtype, tmp_path, rng):
    image = Image.fromarray(rng.integers(np.iinfo(dtype).max, size=(2, 3), dtype=dtype))
    image.save(tmp_path / name)
    stored = Image.fromarray(data.read_image(tmp_path / name, "L").numpy()[0])
    stored.getexif()[274] = orientation
    image.save(tmp_path / name, exif=stored.getexif())
    expected = np.asarray(ImageOps.exif_transpose(stored))
    assert_allclose(data.read_image(tmp_path / name, "L").numpy()[0], expected, strict=True)


def exif(*entries):
    return b"Exif\0\0II*\0\x08\0\0\0" + directory(entries)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize(
    ("block", "turned"),
    [
        (exif((274, SHORT, 1, b"\6"), (283, TEXT, 4, b"300")), True),
        (exif((274, SHORT, 1, b"\6"), (34665, LONG, 1, b"\xff\xff\xff")), True),
        *((exif((274, *form)), True) for form in [(BYTE, 1, b"\6"), (TEXT, 2, b"6")]),
        (exif((274, SHORT, 2, b"\6")), True),
        (exif((274, TEXT, 4, b"top")), False),
        (exif((274, SHORT, 1, b"\6"))[:12], False),
        (b"Exif\0\0not a directory", False),
    ],
    ids=["text tag", "lost pointer", "byte", "digit", "pair", "word", "cut", "noise"],
)
def test_odd_exif_data_does_not_stop_the_picture(name, block, turned, tmp_path):
    Image.new("RGB", (3, 2)).save(tmp_path / name, exif=block)
    assert data.read_image(tmp_path / name).shape == ((3, 3, 2) if turned else (3, 2, 3))
