"""Each example that trains a model, run for a few steps."""

import math
import re
import runpy
import sys

import numpy as np
import pytest
from PIL import Image

from tests.data.samples import write_mnist


@pytest.fixture
def run(pytestconfig, tmp_path, monkeypatch, capsys, rng):
    monkeypatch.chdir(tmp_path)
    write_mnist(tmp_path / "images", rng, counts=(20, 12))

    def run(command):
        name, *arguments = command.split()
        path = str(pytestconfig.rootpath / "examples" / name)
        monkeypatch.setattr(sys, "argv", [path, *arguments])
        runpy.run_path(path, run_name="__main__")
        return capsys.readouterr().out

    return run


def values(name, printed):
    found = [float(value) for value in re.findall(rf"{name} (\S+)", printed.replace(",", ""))]
    assert found and all(map(math.isfinite, found))
    return found


def picture(folder, name):
    (path,) = folder.rglob(name)
    pixels = np.asarray(Image.open(path))
    assert pixels.std() > 0
    return pixels


def test_fashion_mnist(run, tmp_path):
    printed = run("fashion_mnist.py images --epochs 4 --folder run")
    losses = values("train_loss", printed)
    assert losses[-1] < losses[0]
    picture(tmp_path, "curves.png")
    again = run("fashion_mnist.py images --epochs 4 --folder run --resume")
    assert "epoch" not in again
    assert values("test accuracy", again) == values("test accuracy", printed)


def test_char_transformer(run, tmp_path):
    (tmp_path / "text").write_text("déjà vu " * 20, "utf-8")
    log, sample = run("char_transformer.py text --steps 8 --sample 12").split("\n\n")
    first, last = values("loss", log)
    assert last < first
    assert re.fullmatch("[déjà vu]{12}\n", sample)


def test_lstm_forecaster(run, tmp_path):
    printed = run("lstm_forecaster.py --epochs 1 --length 640")
    assert values("error", printed) < values("against", printed)
    picture(tmp_path, "forecast.png")


def test_vae(run, tmp_path):
    losses = values("train_loss", run("vae.py images --epochs 4"))
    assert losses[-1] < losses[0]
    assert picture(tmp_path, "images.png").shape == (6 * 30 + 2, 12 * 30 + 2)


def test_gan(run, tmp_path):
    losses = values("discriminator", run("gan.py images --epochs 3"))
    assert losses[-1] < losses[0]
    assert picture(tmp_path, "gan.png").shape == (6 * 30 + 2, 12 * 30 + 2)


def test_ppo(run):
    printed = run("ppo.py --iterations 2 --steps 10")
    assert len(values("return", printed)) == 2
    assert all(0 < moved < 0.5 for moved in values("divergence", printed))


def test_graph_attention(run):
    assert values("accuracy", run("graph_attention.py --nodes 600 --epochs 30"))[-1] > 0.7
