"""WAV files in the forms that programs write, against SciPy and plain formulas."""

import struct
import wave

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.io import wavfile

from rushlight import data

STEREO = np.array([[0, 0.5, -0.25], [-1, 0.125, 0.75]])
GUID_END = bytes.fromhex("00001000800000aa00389b71")


def chunk(name, body, size=None, order="<"):
    size = len(body) if size is None else size
    return name + struct.pack(f"{order}I", size) + body


def form(code=1, width=2, channels=2, order="<", extra=b""):
    fields = code, channels, 8000, 8000 * width * channels, width * channels, 8 * width
    return chunk(b"fmt ", struct.pack(f"{order}HHIIHH", *fields) + extra, order=order)


def pcm(width=2, order="little"):
    levels = (STEREO.T * 2 ** (8 * width - 1)).astype(int).ravel().tolist()
    return b"".join(x.to_bytes(width, order, signed=True) for x in levels)


def riff(*chunks, name=b"RIFF", size=None, order="<"):
    return chunk(name, b"WAVE" + b"".join(chunks), size, order)


SOUND = chunk(b"data", pcm())
FORMS = {
    "24 bits": riff(form(width=3), chunk(b"data", pcm(3))),
    "extensible": riff(
        form(0xFFFE, 3, extra=struct.pack("<HHII", 22, 24, 3, 1) + GUID_END), chunk(b"data", pcm(3))
    ),
    "big-endian": riff(
        form(width=3, order=">"), chunk(b"data", pcm(3, "big"), order=">"), name=b"RIFX", order=">"
    ),
    "tags": riff(chunk(b"JUNK", b"abc") + b"\0", form(), SOUND, chunk(b"id3 ", b"x", 99)),
    "unpadded tag": riff(form(), chunk(b"LIST", b"abc"), SOUND),
    "piped": riff(form(), chunk(b"data", pcm(), 0xFFFFFFFF), size=0xFFFFFFFF),
    "never closed": riff(form(), chunk(b"data", pcm(), 0), size=36),
    "RF64": riff(
        chunk(b"ds64", struct.pack("<QQQI", 0, 12, 3, 0)),
        form(),
        chunk(b"data", pcm(), 0xFFFFFFFF),
        chunk(b"LIST", b"abcd"),
        name=b"RF64",
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_a_file_gives_the_same_samples(name, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(FORMS[name])
    samples, rate = data.read_audio(path)
    assert (samples.tolist(), rate) == (STEREO.tolist(), 8000)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero"),
    [("u1", 2**7, 128), ("i2", 2**15, 0), ("i4", 2**31, 0), ("f4", 1, 0), ("f8", 1, 0)],
)
def test_what_scipy_writes_is_read(dtype, scale, zero, tmp_path):
    wavfile.write(path := tmp_path / "a.wav", 44100, (STEREO.T * scale + zero).astype(dtype))
    assert_allclose(data.read_audio(path)[0].numpy(), STEREO.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("code", "levels"),
    [
        (7, {0xFF: 0, 0xFE: 8, 0x80: 32124, 0x00: -32124, 0x4E: -988}),
        (6, {0xD5: 8, 0x55: -8, 0xAA: 32256, 0x2A: -32256, 0xC5: 264}),
    ],
)
def test_telephone_encodings_have_the_levels_of_g711(code, levels, tmp_path):
    (path := tmp_path / "a.wav").write_bytes(riff(form(code, 1, 1), chunk(b"data", bytes(levels))))
    assert (data.read_audio(path)[0] * 2**15).tolist() == [list(levels.values())]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no WAV file"),
        (b"ID3" + bytes(40), "no WAV file"),
        (riff(form(), SOUND)[:-2], "cut short"),
        (riff(SOUND), "lacks its format"),
        (riff(form(channels=0), SOUND), "0 channels"),
        (riff(form(0x11), SOUND), "compressed"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(content, cause, tmp_path):
    (path := tmp_path / "bad.wav").write_bytes(content)
    with pytest.raises(data.DataError, match=f"bad.wav.*{cause}"):
        data.read_audio(path)


def tone(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate)


@pytest.mark.parametrize(("old", "new"), [(44100, 16000), (8000, 22050)])
def test_resampling_keeps_a_tone_and_drops_one_that_is_too_high(old, new, tmp_path):
    wavfile.write(path := tmp_path / "a.wav", old, tone(440, old) + (old > new) * tone(15000, old))
    (samples,), rate = data.read_audio(path, new)
    assert (rate, len(samples)) == (new, new // 2)
    assert_allclose(samples.numpy()[500:-500], tone(440, new)[500:-500], atol=2e-3)


@pytest.fixture
def commands(tmp_path):
    """Laid out as Speech Commands is. Each file's level is its number of frames."""
    for frames, name in enumerate(["no/a", "no/b", "yes/a", "yes/b", "_background_noise_/a"], 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with wave.open(str(tmp_path / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(np.full(frames, frames, "<i2").tobytes())
    (tmp_path / "no/._a.wav").write_bytes(b"litter")
    (tmp_path / "validation_list.txt").write_text("no/b.wav\n")
    (tmp_path / "testing_list.txt").write_bytes(b"\xef\xbb\xbfyes\\a.wav\r\n\r\ngone/a.wav")
    return tmp_path


def test_clips_are_cut_or_padded_into_batches(commands):
    clips = data.AudioFolder(commands, length=3)
    ((waves, labels),) = data.DataLoader(clips, batch_size=4)
    assert (clips.classes, clips.sample_rate, labels.tolist()) == (
        ["no", "yes"],
        16000,
        [0, 0, 1, 1],
    )
    assert (waves[:, 0] * 2**15).tolist() == [[1, 0, 0], [2, 2, 0], [3, 3, 3], [4, 4, 4]]


def test_the_lists_part_the_subsets(commands):
    subsets = {"training": [1, 4], "validation": [2], "testing": [3]}
    for subset, lengths in subsets.items():
        assert [x.shape[1] for x, _ in data.AudioFolder(commands, subset=subset)] == lengths
    (commands / "testing_list.txt").write_text("yes/a\n")
    with pytest.raises(data.DataError, match="lists none"):
        data.AudioFolder(commands, subset="training")


def test_a_file_unlike_the_rest_is_converted_or_refused(commands):
    wavfile.write(commands / "yes/c.WAV", 8000, STEREO.T)
    with pytest.raises(data.DataError, match="(?s)8000 Hz.*sample_rate="):
        data.AudioFolder(commands)[-1]
    assert data.AudioFolder(commands, sample_rate=8000)[-1][0].tolist() == [STEREO.mean(0).tolist()]
    assert data.AudioFolder(commands, sample_rate=16000, mono=False)[-1][0].shape == (2, 6)
    (commands / "yes/d.mp3").touch()
    with pytest.raises(data.DataError, match="d.mp3"):
        data.AudioFolder(commands)
