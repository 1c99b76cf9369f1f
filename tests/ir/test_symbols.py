"""Replaying a tape gives what running its code again would, or else refuses."""

import operator

import numpy as np
import pytest

from rushlight.ir.dtypes import float32
from rushlight.ir.generalize import Generalizer, Recordings
from rushlight.ir.graph import cut
from rushlight.ir.ops.movement import reshape
from rushlight.ir.ops.sources import argument
from rushlight.ir.symbols import Tape, concrete, decision, larger, opaque, smaller

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
ARITHMETIC += [smaller, larger, min, lambda a, b: abs(a), lambda a, b: -a]
TESTS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


def random_code(seed, inputs):
    rng, values = np.random.default_rng(seed), [*inputs, 0, 1, 2, 4, -3]

    def pick(items):
        return items[rng.integers(len(items))]

    for _ in range(10):
        function, test, a, b = pick(ARITHMETIC), pick(TESTS), pick(values), pick(values)
        if rng.random() < 0.2:
            values.append(a if test(a, b) else b + 1)
        else:
            values.append(function(a, b or 5) if function in ARITHMETIC[3:5] else function(a, b))
    return values


def test_random_code_replays_right_or_not_at_all(rng):
    replayed = 0
    for seed in range(500):
        tape = Tape()
        recorded = random_code(seed, tape.symbols(rng.integers(12, size=3).tolist()))
        tape.close()
        for inputs in rng.integers(12, size=(10, 3)).tolist():
            if (values := tape.replay(inputs)) is not None:
                assert [concrete(x, values) for x in recorded] == random_code(seed, inputs)
                replayed += 1
    assert replayed > 500


def test_whatever_needs_an_int_pins_the_symbol():
    tape = Tape()
    a, _ = tape.symbols([3, 4])
    assert list(range(a)) == [0, 1, 2]
    assert tape.replay([3, 9]) and not tape.replay([5, 4])


def test_an_opaque_function_adds_no_condition_and_a_decision_one():
    def longest(shape):
        return max(range(len(shape)), key=shape.__getitem__)

    free, held = Tape(), Tape()
    axis = opaque(longest)((*free.symbols([3, 4]), 5))
    assert decision(longest)((*held.symbols([3, 4]), 5)) == 2
    assert concrete(axis, free.replay([9, 4])) == 0
    assert held.replay([4, 3]) and not held.replay([9, 4])


def test_extents_become_symbols_as_they_change_and_part_when_they_differ():
    generalizer = Generalizer()
    for extents, made in [
        ([4, 4, 7], 1),
        ([5, 5, 7], 2),
        ([9, 9, 7], 2),
        ([5, 6, 7], 3),
        ([8, 2, 7], 3),
    ]:
        total, values = generalizer.find(extents, lambda x: x[0] * x[1] + x[2])
        assert (concrete(total, values), generalizer.made) == (extents[0] * extents[1] + 7, made)


@pytest.mark.parametrize("mistreats", ["differs", "raises"])
def test_code_that_tells_a_symbol_from_a_number_is_recorded_for_each_shape(mistreats):
    def record(extents):
        (n,) = extents
        assert mistreats == "differs" or isinstance(n, int)
        x = argument((n, 6), float32, "cpu")
        return cut([reshape(x, (n, 2, 3) if isinstance(n, int) else (n, 3, 2))], [x]).freeze(), ()

    recordings = Recordings()
    for n in (4, 5, 6):
        assert recordings.find([n], record)[0].results[0].shape == (n, 2, 3)
