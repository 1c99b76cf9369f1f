"""What the package needs from the system and from other packages."""

import ast
import importlib
import os
import pkgutil
import re
import shlex
import signal
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

import rushlight as rl
from rushlight.extras import require
from tests.robustness.processes import ROOT, run

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
OPTIONAL = (
    "PIL cupy huggingface_hub jinja2 matplotlib mpi4py onnx pooch tensorboardX tokenizers wgpu"
)
POSIX_MODULES = "fcntl grp pty pwd resource termios tty"
POSIX_NAMES = {
    os: "fork getuid killpg register_at_fork sched_getaffinity sysconf uname",
    signal: "SIGALRM SIGHUP SIGKILL SIGPIPE SIGUSR1 pthread_sigmask setitimer",
}


def import_everything_as_on_windows():
    modules = [found.name for found in pkgutil.walk_packages(rl.__path__, "rushlight.")]
    # The other packages are loaded by now, and have chosen their own ways for the real platform.
    for name in [name for name in sys.modules if name.startswith("rushlight")]:
        del sys.modules[name]
    assert not sys.modules.keys() & OPTIONAL.split()
    sys.modules.update(dict.fromkeys(f"{OPTIONAL} {POSIX_MODULES}".split()))
    sys.platform, sys.modules["msvcrt"] = "win32", object()
    for module, names in POSIX_NAMES.items():
        for name in names.split():
            vars(module).pop(name, None)
    for name in modules:
        # The CUDA back end is imported only once CuPy has been found, and the other by PyTorch.
        if not name.startswith(
            ("rushlight.__main__", "rushlight.backends.cuda.", "rushlight.pytorch.")
        ):
            importlib.import_module(name)


def test_no_module_needs_posix_or_an_extra_to_be_imported():
    run(import_everything_as_on_windows)


def required_in_the_source():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    calls = (re.findall(r'\brequire(\("[\w.]+", "\w+"\))', source) for source in sources)
    return sorted({ast.literal_eval(arguments) for found in calls for arguments in found})


@pytest.mark.parametrize(("module", "extra"), required_in_the_source())
def test_a_missing_extra_names_its_install_command(module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match="Run: pip install") as caught:
        require(module, extra)
    first, *_ = shlex.split(str(caught.value).split("pip install ")[1])
    assert Requirement(first).name == Requirement(EXTRAS[extra][0]).name
