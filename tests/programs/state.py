"""Feeds a program from Python state, and changes that between calls of a traced function."""

import os
import re
from contextlib import suppress
from unittest.mock import patch

import rushlight as rl
from tests.programs.bounds import UnfitError
from tests.programs.program import Program, compare

# The program's globals. Every number in them starts as 1.
PLACES = """
import contextvars, dataclasses, functools, os, types
import numpy as np

number, table, items, array = 1, {"key": 1}, [1], np.ones(2)
space, module = types.SimpleNamespace(number=1), types.ModuleType("module")
variable = contextvars.ContextVar("variable", default=1)
module.number, os.environ["PROGRAM_NUMBER"] = 1, "1"

def enclose(number=1):
    def write(new):
        nonlocal number
        number = new
    return lambda: number, write

def default(number=1):
    return number

class Base:
    shared = inherited = 1
    def method(self):
        return self.own

class Child(Base):
    inherited = None
    def __init__(self):
        self.own = self.hidden = 1
    def method(self):
        return super().method()
    def from_base(self):
        return super().inherited
    shown = property(lambda self: self.hidden)

@dataclasses.dataclass(slots=True)
class Options:
    number: int = 1

def replaced():
    return 1

child, options, (enclosed, set_enclosed) = Child(), Options(), enclose()
bound = functools.partial(lambda found: found["key"], {"key": 1})
"""
# How a program reads each place, and how its user writes a number there.
SOURCES = {
    "number": "number = {}",
    "globals()['number']": "number = {}",
    "table['key']": "table['key'] = {}",
    "sum(table.values())": "table['key'] = {}",
    "items[-1]": "items.append({})",
    "len(items)": "items[:] = [1] * {}",
    "int(array[1])": "array[1] = {}",
    "space.number": "space.number = {}",
    "getattr(space, 'ab' + 'sent', 1)": "space.absent = {}",
    "module.number": "module.number = {}",
    "variable.get()": "variable.set({})",
    "int(os.environ['PROGRAM_NUMBER'])": "os.environ['PROGRAM_NUMBER'] = '{}'",
    "int(os.getenv('PROGRAM_OTHER', '1'))": "os.environ['PROGRAM_OTHER'] = '{}'",
    "enclosed()": "set_enclosed({})",
    "default()": "default.__defaults__ = ({},)",
    "replaced()": "replaced = lambda: {}",
    "bound()": "bound.args[0]['key'] = {}",
    "options.number": "options.number = {}",
    "child.shared": "Base.shared = {}",
    "(child.shared or 1)": "child.shared = {}",
    "child.shown": "child.hidden = {}",
    "child.method()": "child.own = {}",
    "Child.method(child)": "Base.method = lambda self: {}",
    "child.from_base()": "Base.inherited = {}",
}
# The state is a number in one, and makes a choice in the other.
USES = ("{x} * {source}", "{x} * 2 if {source} > 1 else {x}")
CHANGES = 4


def _scanned(function):
    def step(carries, slices, constants):
        return carries, function(*constants)

    return lambda *tensors: [x[1, ...] for x in rl.scan(step, [], [rl.arange(2)], tensors)[1]]


def _fused(function):
    return rl.fused(lambda *tensors: tuple(function(*tensors)))


def _reading(lines, sources, random):
    """The lines, with the state worked into each result and some variables."""
    for line in lines:
        use, source = random.choice(USES), random.choice(sources)
        if found := re.fullmatch(r"check\((v\d+)\)", line):
            yield f"check({use.format(x=found[1], source=source)})"
        elif not re.search(r"materialize|cache", line):  # `fused` and `scan` store nothing.
            yield line
            if (found := re.match(r"(v\d+) = (?!draw)", line)) and random.random() < 0.2:
                yield f"{found[1]} = {use.format(x=found[1], source=source)}"


def check_state(program, sources=None, transform=None):
    random, places = program.choices(), {"__name__": "program"}
    # Few sources, since one that rightly stops all replays would hide the others.
    sources = sources or random.sample(list(SOURCES), random.choice([1, 1, 2]))
    transform = transform or random.choice(TRANSFORMS)
    lines, arrays = list(_reading(program.lines, sources, random)), program.inputs()
    with patch.dict(os.environ):
        exec(PLACES, places)
        function, number = transform(Program(lines, places).function), 1
        for _ in range(CHANGES):
            with suppress(UnfitError):
                expected = Program(lines, places).expected(arrays)
                for _ in range(2):  # The second call may be a replay.
                    got = [x.numpy() for x in function(*map(rl.tensor, arrays))]
                    compare(got, expected, f"stale {transform.__name__} of {' and '.join(sources)}")
            number = random.choice([n for n in (1, 2, 3) if n != number])
            exec(SOURCES[random.choice(sources)].format(number), places)


TRANSFORMS = (rl.compile, rl.compile, _fused, _scanned)
