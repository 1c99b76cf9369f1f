"""Primitives that are recorded as one node, and computed as the formula that they expand to."""
