"""The ways of running a program.

Each raises `MismatchError` if Rushlight and the model differ, and gives the arrays that it read.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

import rushlight as rl
from rushlight.runtime import cache
from tests.programs import derivatives
from tests.programs.bounds import UnfitError, need, same_bits
from tests.programs.memory import check_memory
from tests.programs.program import MismatchError, cases_of, compare
from tests.programs.state import check_state
from tests.programs.threads import check_threads
from tests.programs.writer import Style

BATCH = 3
# A program counts as decided if the model could judge this many of its cases.
ENOUGH_CASES = 4


def values(program):
    """Run it line by line. Every snapshot is compared at the end, so later writes must spare it."""
    expected, got = program.expected(program.inputs()), []
    program.run(rl, map(rl.tensor, program.inputs()), lambda x: got.append(x.numpy()))
    compare(got, expected)
    return got


def compiled(program):
    """Trace it once and replay it on other data. All the results are read at the end."""
    function, variants = rl.compile(program.function), program.variants(BATCH)
    results = [function(*map(rl.tensor, arrays)) for arrays, _ in variants]
    got = [x.numpy() for tensors in results for x in tensors]
    compare(got, [bounds for _, expected in variants for bounds in expected])
    return got


def batched(program):
    """Map it over a first or a last axis of some inputs, and share the others."""
    need(program.draws)
    axes = [(0, -1, None)[seed % 3] for seed, *_ in program.draws]
    axes[0] = axes[0] or 0
    shared = program.inputs()
    examples = [
        [old if axis is None else new for axis, old, new in zip(axes, shared, arrays, strict=True)]
        for arrays in map(program.inputs, range(BATCH))
    ]
    expected = [program.expected(arrays) for arrays in examples]
    inputs = [
        rl.tensor(column[0] if axis is None else np.stack(column, axis))
        for axis, column in zip(axes, zip(*examples, strict=True), strict=True)
    ]
    results = [x.numpy() for x in rl.vmap(program.function, in_axes=tuple(axes))(*inputs)]
    for position, bounds in enumerate(expected):
        compare([array[position, ...] for array in results], bounds)
    return results


@dataclass(frozen=True)
class Trial:
    run_case: Callable
    style: Style
    share: int  # Of a mixed run.
    check: Callable | None = None  # A costly one, which only the last case gets.

    def run(self, lines):
        """Try each case in turn through the same caches, and then each alone with empty ones."""
        cases, results = cases_of(lines), {}
        cache.clear()
        for program in cases:
            with suppress(UnfitError):
                results[program] = self.run_case(program)
        for program, warm in list(results.items())[1:]:
            cache.clear()
            for number, (a, b) in enumerate(zip(warm, self.run_case(program), strict=True)):
                if not same_bits(a, b).all():
                    raise MismatchError(
                        f"bits: array {number} of case {cases.index(program)} differs with empty "
                        f"caches in {np.sum(~same_bits(a, b))} of {a.size} elements"
                    )
        need(len(results) >= min(len(cases), ENOUGH_CASES))
        if self.check:
            self.check(list(results)[-1])


TRIALS = {
    "values": Trial(values, Style.ANY, 13),
    "gradient": Trial(derivatives.gradient, Style.SMOOTH, 2),
    "single_gradient": Trial(derivatives.single_gradient, Style.SMOOTH, 2),
    "compiled": Trial(compiled, Style.PURE, 1),
    "batched": Trial(batched, Style.PURE, 1),
    "compiled_gradient": Trial(derivatives.compiled_gradient, Style.SMOOTH, 1),
    "tangent": Trial(derivatives.tangent, Style.SMOOTH, 1),
    "curvature": Trial(derivatives.curvature, Style.SMOOTH, 1),
    "memory": Trial(values, Style.SMOOTH, 1, check_memory),
    "state": Trial(values, Style.PURE, 1, check_state),
    "threads": Trial(values, Style.PURE, 1, check_threads),
}
