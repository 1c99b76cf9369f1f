import warnings

import pytest
import torch


@pytest.fixture(autouse=True)
def _afresh():
    """No graph is left from another test, and nothing falls back unless the test expects it."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Rushlight cannot run")
        yield
