"""Reading pickles without importing or running anything that they name.

`parsing` turns the stream into a graph of the calls that it asks for. `building` then makes values
of those that a table of makers knows (`python`, `numpy`), and stand-ins of the rest.

The standard unpickler can be restricted too, but a hostile stream can still make it allocate
without bound, hash for ever, or set attributes on the functions that it is allowed.
"""
