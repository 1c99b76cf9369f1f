"""Seeded random programs, checked against NumPy.

A program is a list of lines of Python. `writer` makes one up, `trials` runs it on Rushlight and on
`model`, an eager stand-in built on NumPy, and `shrinker` cuts a failure down. Each program has
several sets of `extents`, and every trial runs them all.
"""
