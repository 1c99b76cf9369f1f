"""The templates run on the GPU under test, or else on CUDA's simulation."""

import pytest

from tests.backends.cuda.conftest import simulation

__all__ = ["simulation"]


@pytest.fixture
def compiled(request):
    for device in {"cuda", "webgpu"}.intersection(request.config.getoption("device") or ()):
        return device
    request.getfixturevalue("simulation")
    return "simulated"
