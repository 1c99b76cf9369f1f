"""The ways of running a program.

Each raises `MismatchError` if Rushlight and the model differ, and gives the arrays that it read.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

import rushlight as rl
from rushlight.runtime import cache
from tests.programs.bounds import UnfitError, need, same_bits
from tests.programs.program import MismatchError, Program, cases_of, compare, default_device
from tests.programs.samples import is_float
from tests.programs.writer import Style

# The step of a finite difference, and the relative error that it should leave in float64.
STEP, TOLERANCE = 1e-5, 1e-5
# The error of a float32 gradient, relative to its largest element.
SINGLE_TOLERANCE = 2e-3
BATCH = 3
# A program counts as decided if the model could judge this many of its cases.
ENOUGH_CASES = 4


def values(program):
    """Run it line by line. Every snapshot is compared at the end, so later writes must spare it."""
    expected, got = program.expected(program.inputs()), []
    program.run(rl, map(rl.tensor, program.inputs()), lambda x: got.append(x.numpy()))
    compare(got, expected)
    return got


def _variants(program, count):
    """Sets of inputs that the model can follow, with the results for each."""
    found = [(program.inputs(), program.expected(program.inputs()))]
    for variant in range(1, count):
        try:
            found.append((program.inputs(variant), program.expected(program.inputs(variant))))
        except UnfitError:
            found.append(found[0])
    return found


def compiled(program):
    """Trace it once and replay it on other data. All the results are read at the end."""
    function, variants = rl.compile(program.function), _variants(program, BATCH)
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


class Perturbation:
    """A program as a function of its float inputs alone, and a random direction to move them in."""

    def __init__(self, program):
        self.program, self.arrays = program, program.inputs()
        self.moving = [i for i, array in enumerate(self.arrays) if is_float(array.dtype)]
        self.point = [self.arrays[i] for i in self.moving]
        self.expected = program.expected(self.arrays)
        self.smooth = [i for i, x in enumerate(self.expected) if is_float(x.dtype)]
        need(self.moving and self.smooth)
        rng = np.random.default_rng(0)
        self.direction = [np.asarray(rng.normal(size=x.shape)) for x in self.point]
        self.weights = [np.asarray(rng.normal(size=self.expected[i].shape)) for i in self.smooth]

    def merged(self, moved, convert):
        given = dict(zip(self.moving, moved, strict=True))
        return [given[i] if i in given else convert(x) for i, x in enumerate(self.arrays)]

    def outputs(self, *tensors):
        results = self.program.function(*self.merged(tensors, rl.tensor))
        return [results[i] for i in self.smooth]

    def loss(self, outputs):
        pairs = zip(outputs, self.weights, strict=True)
        return sum(rl.sum(y * rl.tensor(w, dtype=y.dtype)) for y, w in pairs)

    def modelled(self, *arrays):
        results = self.program.expected(self.merged(arrays, np.asarray))
        return [results[i].middle for i in self.smooth]

    def slopes(self, function):
        """The derivative of each result of `function`. A kink nearby makes a program unfit."""

        def at(step):
            return function(
                *(x + step * d for x, d in zip(self.point, self.direction, strict=True))
            )

        slopes = []
        for far_back, back, here, ahead, far_ahead in zip(
            *(at(k * STEP) for k in range(-2, 3)), strict=True
        ):
            need(np.isfinite([far_back, back, here, ahead, far_ahead]).all())
            forward = (4 * ahead - 3 * here - far_ahead) / (2 * STEP)
            backward = (3 * here - 4 * back + far_back) / (2 * STEP)
            need((np.abs(forward - backward) <= TOLERANCE / 4 * _scale(forward)).all())
            slopes.append((ahead - back) / (2 * STEP))
        return slopes


def _scale(x):
    return 1 + np.abs(x).max(initial=0)


def _compare_slopes(got, slopes, tolerance=TOLERANCE):
    for number, (tensor, slope) in enumerate(zip(got, slopes, strict=True)):
        array = tensor.numpy()
        if array.shape != slope.shape:
            raise MismatchError(f"type: derivative {number} is {array.shape}, not {slope.shape}")
        error = np.abs(array - slope).max(initial=0)
        if not error <= tolerance * _scale(slope):
            raise MismatchError(f"derivative: number {number} is off by {error} in {_scale(slope)}")
    return [tensor.numpy() for tensor in got]


def _check_backward(moved, leaves, outputs):
    slopes, loss = moved.slopes(moved.modelled), moved.loss(outputs)
    if loss.requires_grad:
        loss.backward()
    rl.materialize(*(x.grad for x in leaves if x.grad is not None))
    pairs = zip(leaves, moved.direction, strict=True)
    got = sum((x.grad.numpy() * d).sum() for x, d in pairs if x.grad is not None)
    terms = np.concat([np.ravel(s * w) for s, w in zip(slopes, moved.weights, strict=True)])
    if not abs(got - terms.sum()) <= TOLERANCE * (1 + np.abs(terms).sum()):
        raise MismatchError(f"derivative: backward gave {got}, not {terms.sum()}")
    compare([y.numpy() for y in outputs], [moved.expected[i] for i in moved.smooth])
    return [x.numpy() for x in (*outputs, *(x.grad for x in leaves)) if x is not None]


def gradient(program):
    """`backward`, after whatever the program stored or dropped, against finite differences."""
    moved = Perturbation(program)
    leaves = [rl.tensor(x, requires_grad=True) for x in moved.point]
    return _check_backward(moved, leaves, moved.outputs(*leaves))


def single_gradient(program):
    """Each element of a float32 gradient, against the reference back end's in float64."""
    moved = Perturbation(program)
    moved.slopes(moved.modelled)

    def gradients(dtype):
        moved.program = Program([line.replace("float64", dtype.name) for line in program.lines])
        inputs = [rl.tensor(x, dtype=dtype) for x in moved.point]
        found = rl.grad(lambda tensors: moved.loss(moved.outputs(*tensors)))(inputs)
        rl.materialize(*found)
        return found

    with default_device("reference"):
        expected = [g.numpy() for g in gradients(rl.float64)]
    return _compare_slopes(gradients(rl.float32), expected, SINGLE_TOLERANCE)


def compiled_gradient(program):
    """`backward` through the compiled program."""
    moved = Perturbation(program)
    leaves = [rl.tensor(x, requires_grad=True) for x in moved.point]
    return _check_backward(moved, leaves, rl.compile(moved.outputs)(*leaves))


def tangent(program):
    """`jvp` against finite differences, element by element."""
    moved = Perturbation(program)
    slopes = moved.slopes(moved.modelled)
    point, direction = (tuple(map(rl.tensor, arrays)) for arrays in (moved.point, moved.direction))
    return _compare_slopes(rl.jvp(moved.outputs, point, direction)[1], slopes)


def curvature(program):
    """`grad` of `grad`, against finite differences of the first gradient."""
    moved = Perturbation(program)
    moved.slopes(moved.modelled)
    first = rl.grad(lambda tensors: moved.loss(moved.outputs(*tensors)))
    slopes = moved.slopes(lambda *xs: [g.numpy() for g in first([rl.tensor(x) for x in xs])])

    def along(tensors):
        pairs = zip(first(tensors), moved.direction, strict=True)
        return sum(rl.sum(g * rl.tensor(d)) for g, d in pairs)

    return _compare_slopes(rl.grad(along)([rl.tensor(x) for x in moved.point]), slopes)


@dataclass(frozen=True)
class Trial:
    run_case: Callable
    style: Style
    share: int  # Of a mixed run.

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


TRIALS = {
    trial.run_case.__name__: trial
    for trial in (
        Trial(values, Style.ANY, 11),
        Trial(gradient, Style.SMOOTH, 2),
        Trial(single_gradient, Style.SMOOTH, 2),
        Trial(compiled, Style.PURE, 1),
        Trial(batched, Style.PURE, 1),
        Trial(compiled_gradient, Style.SMOOTH, 1),
        Trial(tangent, Style.SMOOTH, 1),
        Trial(curvature, Style.SMOOTH, 1),
    )
}
