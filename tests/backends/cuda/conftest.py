from functools import cache

import pytest

from rushlight.backends.cuda.backend import CudaBackend
from rushlight.runtime import devices
from tests.backends.cuda.simulation.device import SimulatedGpu


@cache
def _backend():
    return CudaBackend(SimulatedGpu())


@pytest.fixture
def simulation(monkeypatch):
    """The GPU behind the device "simulated", which is the default meanwhile."""
    monkeypatch.setitem(devices._BACKENDS, "simulated", _backend)
    monkeypatch.setattr(devices, "_default", "simulated")
    _backend().gpu.events.clear()
    return _backend().gpu


@pytest.fixture
def compiled(request):
    """ "cuda" if it is under test, and otherwise its simulation."""
    if "cuda" in (request.config.getoption("device") or ()):
        return "cuda"
    request.getfixturevalue("simulation")
    return "simulated"
