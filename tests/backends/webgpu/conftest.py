"""The tests that take `gpu` need an adapter, and run only with `--device webgpu`."""

from functools import cache

import pytest

from rushlight.backends.webgpu import adapter
from rushlight.backends.webgpu.backend import WebGpuBackend
from rushlight.runtime import cache as programs
from rushlight.runtime import devices


@cache
def _backend(level):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUSHLIGHT_WEBGPU", "core" if level == "core" else "")
        if level == "like Metal":
            patch.setattr(adapter.find(), "_features", adapter.find().features - {"shader-f64"})
        return WebGpuBackend()


@pytest.fixture
def install(request, monkeypatch):
    """`install(make)` makes a back end the default device, under a name of its own."""
    if "webgpu" not in (request.config.getoption("device") or ()):
        pytest.skip("needs --device webgpu")

    def put(make):
        backend = make()
        monkeypatch.setitem(devices._BACKENDS, name := f"webgpu {id(backend)}", lambda: backend)
        monkeypatch.setattr(devices, "_default", name)
        return backend.gpu

    yield put
    programs.clear()


@pytest.fixture(params=["all features", "core"])
def gpu(request, install):
    return install(lambda: _backend(request.param))


@pytest.fixture(params=["core", "like Metal"])
def without_float64(request, install):
    return install(lambda: _backend(request.param))


@pytest.fixture
def core(install):
    """With the default limits, and no optional feature."""
    return install(lambda: _backend("core"))


@pytest.fixture
def own(install):
    """A device that the test may ruin."""
    return install(WebGpuBackend)
