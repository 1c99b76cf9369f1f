"""What `import rushlight` offers, and what it leaves unloaded."""

import subprocess
import sys

import pytest

import rushlight as rl


@pytest.mark.parametrize("name", [*rl._MODULES, *rl._FUNCTIONS])
def test_each_lazy_name_loads(name):
    assert name in dir(rl) and getattr(rl, name).__name__.endswith(name)


def test_the_error_of_load_can_be_named_before_anything_is_loaded():
    subprocess.run(
        [sys.executable, "-c", "import rushlight as rl; rl.io.FileFormatError"], check=True
    )


def test_importing_loads_no_compiler_and_no_upper_layer():
    script = "import sys, rushlight; from rushlight import random; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    modules = set(loaded.stdout.split())
    assert "rushlight.array.chance.random" in modules
    assert not modules & {"llvmlite", "rushlight.nn", "rushlight.io", "rushlight.transforms"}


def test_the_namespace_describes_itself():
    info = rl.__array_namespace_info__()
    assert rl.ones(1).__array_namespace__(api_version=rl.__array_api_version__) is rl
    assert info.default_dtypes()["real floating"] is rl.tensor(1.0).dtype
    assert info.dtypes(kind="complex floating") == {
        "complex64": rl.complex64,
        "complex128": rl.complex128,
    }
    assert info.default_device() in info.devices()
    with pytest.raises(ValueError, match="1999.01"):
        rl.ones(1).__array_namespace__(api_version="1999.01")
