"""Primitives that hold a whole graph."""
