"""Finding and starting a GPU, and capturing graphs on it."""

import runpy
import sys
import tomllib
from functools import partial
from types import SimpleNamespace

import pytest

import rushlight as rl
from rushlight.backends.cuda.system import presence, toolkit
from rushlight.ir.errors import DeviceError
from rushlight.runtime import devices
from tests.backends.cuda.simulation import cupy_runtime


@pytest.fixture
def install(monkeypatch):
    def install(has_cupy, version, capabilities):
        library = cupy_runtime.management_library(version, capabilities)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(presence, "find_spec", lambda name: has_cupy or None)
        monkeypatch.setattr(presence, "_driver", presence._driver.__wrapped__)
        monkeypatch.setattr(presence.ctypes, "CDLL", lambda name: library)

    return install


@pytest.fixture
def start(monkeypatch):
    def start(major, minor):
        for name, module in cupy_runtime.modules(major, minor).items():
            monkeypatch.setitem(sys.modules, name, module)
        # Run apart, so that no later import finds a module that holds the stand-ins.
        return runpy.run_module("rushlight.backends.cuda.system.driver")["CupyGpu"]()

    return start


@pytest.mark.parametrize(
    ("has_cupy", "version", "capabilities", "advice"),
    [
        (False, 13, [(9, 0)], "pip install .cupy-cuda13x"),
        (True, 0, [], "Install version 580"),
        (True, 12, [(9, 0)], "Install version 580"),
        (True, 13, [], "none is visible"),
        (True, 13, [(6, 1), (7, 0)], "(?s)capability 7.5 or later.*7.0"),
    ],
)
def test_what_is_missing_is_named(has_cupy, version, capabilities, advice, install):
    install(has_cupy, version, capabilities)
    assert "cuda" not in rl.devices()
    with pytest.raises(DeviceError, match=advice):
        devices._cuda()


def test_an_old_gpu_is_refused_only_if_it_is_the_chosen_one(install, start):
    install(True, 13, [(6, 1), (7, 5)])
    assert "cuda" in rl.devices()
    assert start(7, 5).name == "a GPU"
    with pytest.raises(DeviceError, match=r"(?s)6\.1.*CUDA_VISIBLE_DEVICES"):
        start(6, 1)


def test_the_hint_installs_the_whole_extra(request):
    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text())["project"]
    assert presence.INSTALL_HINT.split('"')[1::2] == project["optional-dependencies"]["cuda"]


@pytest.mark.parametrize(
    ("load", "name"), [(toolkit.cublas, "cuBLAS"), (toolkit.libdevice.__wrapped__, "libdevice")]
)
def test_cupy_without_the_toolkit_is_told_what_to_add(load, name, monkeypatch):
    def find(_):
        raise LookupError

    finder = SimpleNamespace(load_nvidia_dynamic_lib=find, find_bitcode_lib=find)
    finder.DynamicLibNotFoundError = finder.BitcodeLibNotFoundError = LookupError
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", finder)
    with pytest.raises(DeviceError, match=rf"(?s)needs {name}.*\[ctk\].*nvidia-nvvm"):
        load()


def interrupt():
    raise KeyboardInterrupt


def test_a_failed_capture_gives_its_own_error_and_is_ended(start):
    gpu, done = start(9, 0), []
    with pytest.raises(cupy_runtime.CudaError, match="Unsupported"):
        gpu.record(lambda queue: [queue.stream.fail])
    with pytest.raises(KeyboardInterrupt):
        gpu.record(lambda queue: [interrupt])
    graph = gpu.record(lambda queue: [partial(queue.stream.queue, partial(done.append, 1))])
    assert not done
    graph()
    assert done == [1]
