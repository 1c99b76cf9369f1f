"""Guards: the conditions on Python state under which a trace may be replayed.

`monitoring` reports the code that a trace runs, `bytecode` says what that code names, `reachable`
follows the names to objects, `purity` knows which of those are safe, and `checks` holds the guards.
`observer` puts them together.
"""
