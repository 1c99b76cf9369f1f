"""The templates run on the CUDA back end, or on its simulation."""

from tests.backends.cuda.conftest import compiled, simulation

__all__ = ["compiled", "simulation"]
