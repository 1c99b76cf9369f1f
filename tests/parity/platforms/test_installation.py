"""Installing into clean environments outside the checkout, as a user would."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rushlight as rl
from tests.robustness.processes import ROOT

USER_CODE = """
import rushlight as rl
from rushlight import nn

x = rl.ones((2, 3))
model = nn.Linear(3, 4)
reveal_type(rl.exp(x @ x.T + 1).sum(axis=0))
reveal_type(x.shape)
reveal_type(rl.random.normal(size=(2,)))
reveal_type(rl.linalg.inv(x))
reveal_type(nn.functional.relu(x))
reveal_type(rl.optim.Adam(model.parameters()))
reveal_type(rl.compile(model))
rl.zeros((2,), no_such_option=1)
rl.no_such_function(x)
"""
TENSOR = "rushlight.tensors.tensor.Tensor"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A new virtual environment, in which only its own programs are on the path."""

    def __init__(self, folder, *requirement):
        self.folder, self.python = folder, folder / "venv/bin/python"
        output(sys.executable, "-m", "venv", folder / "venv")
        self.pip("install", "--no-compile", *requirement)

    def pip(self, *arguments):
        usual = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return output(self.python, "-m", "pip", *arguments, cwd=self.folder, env=usual)

    def run(self, *command):
        bare = {"PATH": str(self.python.parent), "HOME": str(self.folder)}
        return subprocess.run(command, cwd=self.folder, env=bare, capture_output=True, text=True)

    def assert_runs_the_demo(self):
        where = self.run("python", "-c", "import rushlight; print(rushlight.__file__)")
        assert Path(where.stdout).is_relative_to(self.folder)
        demo = self.run("rushlight", "demo")
        assert (demo.returncode, demo.stderr) == (0, "")
        assert float(re.search(r"test accuracy (.*)", demo.stdout)[1]) > 0.97


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository with what a commit of the working tree would hold."""
    folder = tmp_path_factory.mktemp("repository")
    listed = output("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Everything"]):
        output("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("from-wheel")
    output(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    (wheel,) = folder.glob("rushlight-*-py3-none-any.whl")
    return Environment(folder, "--only-binary=:all:", wheel)


def test_a_wheel_runs_the_demo_with_no_compiler(from_wheel):
    from_wheel.assert_runs_the_demo()


def test_a_git_url_runs_the_demo_with_no_compiler(repository, tmp_path):
    Environment(tmp_path, f"git+{repository.as_uri()}").assert_runs_the_demo()


def test_the_command_for_a_missing_extra_works(from_wheel):
    (from_wheel.folder / "dot.pgm").write_bytes(b"P5 1 1 255 \x07")
    reading = "python", "-c", "import rushlight as rl; print(rl.data.read_image('dot.pgm').shape)"
    pip, *arguments = shlex.split(from_wheel.run(*reading).stderr.rpartition("Run: ")[2])
    assert [pip, *arguments] == ["pip", "install", "pillow"]
    from_wheel.pip(*arguments)
    assert from_wheel.run(*reading).returncode == 0


def test_mypy_sees_the_types_from_outside(from_wheel):
    packages = {"rl": rl, **{f"rl.{x}": getattr(rl, x) for x in ("nn", "optim", "data", "train")}}
    every_name = [f"{path}.{name}\n" for path, x in packages.items() for name in x.__all__]
    (from_wheel.folder / "user.py").write_text("".join([USER_CODE, *every_name]))
    options = "--strict", "--python-executable", from_wheel.python
    report = from_wheel.run(sys.executable, "-m", "mypy", *options, "user.py").stdout
    assert re.findall(r'Revealed type is "(.*)"', report.replace("builtins.", "")) == [
        *(TENSOR, "tuple[int, ...]", TENSOR, TENSOR, TENSOR),
        *("rushlight.optim.adam.Adam", "rushlight.nn.layers.basic.Linear"),
    ]
    assert re.findall(r"error: .*\[(.*)\]", report) == ["call-arg", "attr-defined"]
