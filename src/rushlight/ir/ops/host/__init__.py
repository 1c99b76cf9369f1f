"""Primitives that NumPy computes, between native kernels."""
