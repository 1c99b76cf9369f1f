"""A GPU made of the host, which runs the very IR that a real one is given.

    python -m pytest -p tests.backends.cuda.simulation --device cuda

runs the suite on it. It fails a kernel that leaves its memory, loads from a misaligned address, or
whose threads disagree about a barrier or a shuffle.
"""

import hashlib
from pathlib import Path

import pytest

from rushlight.backends.cuda.backend import CudaBackend
from rushlight.runtime import devices
from tests.backends.cuda.simulation.device import SimulatedGpu


def pytest_addoption(parser):
    parser.addoption("--kernels", type=Path, help="a folder for the IR of each GPU kernel")


def pytest_configure(config):
    folder = config.getoption("kernels")

    def keep(ir):
        if folder is not None:
            (folder / f"{hashlib.sha256(ir.encode()).hexdigest()}.ll").write_text(ir)

    patch = pytest.MonkeyPatch()
    patch.setitem(devices._BACKENDS, "cuda", lambda: CudaBackend(SimulatedGpu(keep)))
    config.add_cleanup(patch.undo)


def pytest_collection_modifyitems(config, items):
    """Only the tests that are written for any back end."""
    wanted = [bool({"device", "compiled"} & set(getattr(x, "fixturenames", ()))) for x in items]
    config.hook.pytest_deselected(
        items=[x for x, keep in zip(items, wanted, strict=True) if not keep]
    )
    items[:] = [x for x, keep in zip(items, wanted, strict=True) if keep]
