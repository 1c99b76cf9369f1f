import pytest

import rushlight as rl
from tests.models import tiny


@pytest.fixture
def folder(tmp_path):
    return tiny.publish(tmp_path)


@pytest.fixture
def model(folder):
    """On the reference back end, which compiles nothing."""
    return rl.models.load(folder).to("reference")
