"""Fixtures for every test. A test that takes `device` runs once on each back end."""

import zlib

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import rushlight as rl

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# They import CuPy and PyTorch, and have no doctests.
collect_ignore = ["src/rushlight/backends/cuda/system/driver.py", "src/rushlight/pytorch"]


def pytest_addoption(parser):
    parser.addoption("--device", action="append", help="test this back end only; may be repeated")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("device") or ["cpu", "reference"]
        metafunc.parametrize("device", chosen, indirect=True)


@pytest.fixture
def device(request):
    """The back end under test, which is also the default device meanwhile."""
    before = rl.get_default_device()
    rl.set_default_device(request.param)
    yield request.param
    rl.set_default_device(before)


@pytest.fixture
def without_kernels():
    """The reference back end as the default device, which spares many small cases their kernels."""
    before = rl.get_default_device()
    rl.set_default_device("reference")
    yield
    rl.set_default_device(before)


@pytest.fixture
def rng(request):
    """A NumPy generator that is seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(rl=rl, np=np)
