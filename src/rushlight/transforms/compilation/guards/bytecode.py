"""Which variables a piece of code names, and which attributes it takes from each."""

from __future__ import annotations

import dis
import re
import sys
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_GLOBALS = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_ATTRIBUTES = (*_LOADS, "STORE_ATTR", "DELETE_ATTR")
# The ways to an attribute whose name is not in the code.
_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_REFLECTION = {"vars", "dir", "attrgetter", "methodcaller", "__dict__", "__getattribute__"}
_REMEMBERED = 2048  # More than the functions behind any one model.


class Use(NamedTuple):
    """`self.encoder.scale` uses `self` along the path `("encoder", "scale")`.

    What lies at the end is called, or else *escapes*: there is no telling where it goes.
    """

    path: tuple[str, ...] = ()
    is_call: bool = False


class Names(NamedTuple):
    globals: dict[str, set[Use]]
    # Parameters and the variables of its closure, as the functions defined in it use them too.
    variables: dict[str, set[Use]]
    # Every attribute that it takes from anything, and every string that could name one.
    attributes: set[str]
    # The modules that it imports, with a dot in front for each level of a relative import.
    imports: set[str]
    is_reflective: bool


def attributes_in(text: str) -> list[str]:
    """The attributes that a string could name, as in `"inner.scale"` or `"{0.scale}"`."""
    return [text] if "." not in text else re.findall(r"^\w+(?=\.\w)|(?<=\.)\w+", text)


@lru_cache(_REMEMBERED)
def names_in(code: CodeType) -> Names:
    found = Names({}, {}, set(), set(), not _REFLECTION.isdisjoint(code.co_names))
    for constant in code.co_consts:
        found.attributes.update(attributes_in(constant) if isinstance(constant, str) else ())
    steps = [x for x in dis.get_instructions(code) if x.opname not in ("EXTENDED_ARG", "PRECALL")]
    for position, step in enumerate(steps):
        op, name = step.opname, step.argval
        if op in (*_ATTRIBUTES, "IMPORT_FROM", "LOAD_SUPER_ATTR"):
            found.attributes.add(name)
        elif op == "IMPORT_NAME":
            found.imports.add("." * steps[position - 2].argval + name)
        if op in (*_GLOBALS, "LOAD_NAME"):
            found.globals.setdefault(name, set()).add(_use(steps, position))
            if name in _BY_NAME and _literal_name(steps, position + 1) is None:
                found = found._replace(is_reflective=True)
        if "LOAD_FAST" in op or op.endswith("_DEREF") or op == "LOAD_NAME":
            # Newer interpreters load two variables in one step.
            *others, last = name if isinstance(name, tuple) else (name,)
            for other in others:
                found.variables.setdefault(other, set()).add(Use())
            # A cell that is loaded itself only goes into the closure of a nested function.
            if "LOAD_FAST" not in op or last not in (*code.co_cellvars, *code.co_freevars):
                found.variables.setdefault(last, set()).add(_use(steps, position))
    escaping = code.co_varnames[:1] if "super" in code.co_names else ()
    if not {"locals", "vars", "eval", "exec", "f_locals"}.isdisjoint(code.co_names):
        escaping = (*code.co_varnames, *code.co_freevars)
    for name in escaping:
        found.variables.setdefault(name, set()).add(Use())
    for inner in (x for x in code.co_consts if isinstance(x, CodeType)):
        for name in inner.co_freevars:
            found.variables.setdefault(name, set()).update(names_in(inner).variables.get(name, ()))
    return found


def _end_of_path(steps: list[dis.Instruction], start: int) -> int:
    stop = start + 1
    while steps[stop].opname in _LOADS:
        stop += 1
    return stop + (steps[stop].opname in _ATTRIBUTES)


def _literal_name(steps: list[dis.Instruction], start: int) -> str | None:
    """The `"b"` of `getattr(a, "b")` or `getattr(a, "b", None)`, where `a` is at `start`."""
    if not steps[start].opname.startswith("LOAD_") or isinstance(steps[start].argval, tuple):
        return None
    name, *rest = steps[_end_of_path(steps, start) :][:3]
    after = [x.opname for x in rest if x.opname not in ("LOAD_CONST", "LOAD_SMALL_INT")]
    is_literal = name.opname == "LOAD_CONST" and isinstance(name.argval, str)
    return name.argval if is_literal and after[:1] == ["CALL"] else None


def _use(steps: list[dis.Instruction], start: int) -> Use:
    stop = _end_of_path(steps, start)
    path = tuple([step.argval for step in steps[start + 1 : stop]])
    before, first, last = steps[start - 1], steps[start], steps[stop - 1]
    is_lookup = before.opname == "LOAD_GLOBAL" and before.argval in ("getattr", "hasattr")
    if is_lookup and (name := _literal_name(steps, start)):
        return Use((*path, name))
    # A callee is loaded as a method or beside a NULL, which the low bit of an argument may ask for.
    beside = steps[stop] if sys.version_info >= (3, 13) else before
    flagged = [first] * (first.opname == "LOAD_GLOBAL")
    if sys.version_info >= (3, 12) and last.opname == "LOAD_ATTR":
        flagged.append(last)
    is_call = beside.opname == "PUSH_NULL" or last.opname == "LOAD_METHOD"
    return Use(path, is_call or any((step.arg or 0) & 1 for step in flagged))
