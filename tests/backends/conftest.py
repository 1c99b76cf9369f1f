import pytest


@pytest.fixture
def compiled(request):
    """The back end that is compared with the reference."""
    chosen = request.config.getoption("device") or ["cpu"]
    return next((device for device in chosen if device != "reference"), "cpu")
