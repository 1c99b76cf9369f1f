"""The examples that are built on function transforms, run in full."""

import re
import runpy
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.integrate import solve_ivp


@pytest.fixture
def run(pytestconfig, tmp_path, monkeypatch):
    def run(name):
        path = str(pytestconfig.rootpath / "examples" / name)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [path])
        return runpy.run_path(path, run_name="__main__")

    return run


def test_the_network_solves_its_equation_and_is_plotted(run, tmp_path):
    script = run("pinn.py")
    times = script["times"].numpy()
    integrated = solve_ivp(
        lambda t, u: (u[1], -2 * u[1] - 64 * u[0]), (0, 1), (1, 0), t_eval=times, rtol=1e-8
    )
    assert_allclose(script["found"].numpy(), integrated.y[0], rtol=0, atol=1e-3)
    assert len(script["step"].traces) == 1
    assert np.asarray(Image.open(tmp_path / "pinn.png")).std() > 0


def test_per_example_gradients_average_to_the_batchs_and_find_wrong_labels(run, capsys):
    run("per_example_gradients.py")
    printed = capsys.readouterr().out
    assert float(re.search(r"batch's gradient (\S+)", printed)[1]) < 1e-5
    assert int(re.search(r"include (\d+) of the 20", printed)[1]) >= 15
