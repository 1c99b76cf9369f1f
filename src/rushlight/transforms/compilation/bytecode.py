"""Which variables a function names, and which attributes it takes from each."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

# For `self.encoder.scale` it is `("encoder", "scale")`. An empty one uses the variable as a whole.
Path = tuple[str, ...]

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
# More than the functions behind any one model.
_REMEMBERED = 2048


class Names(NamedTuple):
    globals: dict[str, set[Path]]
    # Parameters and the variables of its closure.
    variables: dict[str, set[Path]]
    # Every attribute that it takes from anything, and every string that could name one.
    attributes: set[str]
    # The modules that it imports, with a dot in front for each level of a relative import.
    imports: set[str]


@lru_cache(_REMEMBERED)
def names_in(code: CodeType) -> Names:
    """What `code` and the functions defined in it name."""
    found = Names({}, {}, {x for x in code.co_consts if isinstance(x, str)}, set())
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for position, step in enumerate(steps):
        if step.opname in (*_ATTRIBUTES, "IMPORT_FROM"):
            found.attributes.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            found.imports.add("." * steps[position - 2].argval + step.argval)
        elif step.opname in _GLOBALS:
            found.globals.setdefault(step.argval, set()).add(_path(steps, position + 1))
        elif "LOAD_FAST" in step.opname or step.opname.endswith("_DEREF"):
            # Newer interpreters load two variables in one step.
            *others, last = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            if last in code.co_cellvars and step.opname.startswith("LOAD_FAST"):
                continue  # It only goes into the closure of a nested function.
            for name in others:
                found.variables.setdefault(name, set()).add(())
            found.variables.setdefault(last, set()).add(_path(steps, position + 1))
    if "__class__" in code.co_freevars and code.co_argcount:
        found.variables.setdefault(code.co_varnames[0], set()).add(())  # `super()` passes it on.
    for inner in (names_in(x) for x in code.co_consts if isinstance(x, CodeType)):
        for mine, theirs in ((found.globals, inner.globals), (found.variables, inner.variables)):
            for name, paths in theirs.items():
                mine.setdefault(name, set()).update(paths)
        found.attributes.update(inner.attributes)
        found.imports.update(inner.imports)
    return found


def _path(steps: list[dis.Instruction], start: int) -> Path:
    stop = start
    while stop < len(steps) and steps[stop].opname in _ATTRIBUTES:
        stop += 1
        if steps[stop - 1].opname.startswith(("STORE", "DELETE")):
            break
    return tuple([step.argval for step in steps[start:stop]])
