import re
import subprocess
import sys

import pytest

import rushlight as rl
from rushlight.cli import main
from tests.data.samples import write_mnist


def test_the_demo_learns_the_bundled_digits(capsys):
    assert main(["demo"]) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert float(re.fullmatch(r"test accuracy (\d\.\d{4})", last)[1]) > 0.97


def test_the_demo_takes_a_folder(device, tmp_path, rng, capsys):
    write_mnist(tmp_path, rng)
    assert main(["demo", "--data", str(tmp_path), "--epochs", "2", "--device", device]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == f"12 training and 5 test images, on {device}"
    assert [line[:9] for line in lines[1:]] == ["epoch 1/2", "epoch 2/2", "test accu"]


@pytest.mark.parametrize("fault", ["missing", "truncated", "empty", "device"])
def test_a_fault_gives_one_line(fault, tmp_path, rng, capsys):
    write_mnist(tmp_path, rng, counts=(12, 0 if fault == "empty" else 5))
    path = tmp_path / "t10k-labels-idx1-ubyte.gz"
    if fault == "missing":
        path.unlink()
    elif fault == "truncated":
        path.write_bytes(path.read_bytes()[:-9])
    device = "abacus" if fault == "device" else rl.get_default_device()
    assert main(["demo", "--data", str(tmp_path), "--device", device]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert {"empty": "no test images", "device": "abacus"}.get(fault, path.name) in line


@pytest.mark.parametrize("arguments", [[], ["demo", "--epochs", "0"], ["demo", "--epochs", "x"]])
def test_bad_arguments_show_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert capsys.readouterr().err.startswith("usage: rushlight")


def test_info_gives_target_threads_and_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_NUM_THREADS", "3")
    monkeypatch.setenv("RUSHLIGHT_CACHE_DIR", str(tmp_path))
    shown = subprocess.check_output([sys.executable, "-m", "rushlight", "info"], text=True)
    facts = dict(line.split(maxsplit=1) for line in shown.splitlines())
    assert facts["target"] and facts["threads"].startswith("3") and str(tmp_path) in facts["cache"]
