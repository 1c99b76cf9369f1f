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

# Their tens of millions of threads take too long. `test_templates` has such kernels at small sizes.
_TOO_LARGE = {"test_offsets_have_64_bits", "test_an_unread_total_takes_flat_memory"}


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


def _is_wanted(item):
    is_generic = {"device", "compiled"} & set(getattr(item, "fixturenames", ()))
    return is_generic and item.originalname not in _TOO_LARGE


def pytest_collection_modifyitems(config, items):
    """Only the tests that are written for any back end."""
    config.hook.pytest_deselected(items=[item for item in items if not _is_wanted(item)])
    items[:] = filter(_is_wanted, items)
