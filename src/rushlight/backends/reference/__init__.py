"""The NumPy back end. It runs one primitive at a time, and is the oracle for the others."""

from rushlight.backends.reference.backend import ReferenceBackend

__all__ = ["ReferenceBackend"]
