"""The trials of derivatives, against finite differences of the model."""

import numpy as np

import rushlight as rl
from tests.programs.bounds import need
from tests.programs.program import MismatchError, Program, compare, default_device
from tests.programs.samples import is_float

# The step of a finite difference, and the relative error that it should leave in float64.
STEP, TOLERANCE = 1e-5, 1e-5
# The error of a float32 gradient, relative to its largest element.
SINGLE_TOLERANCE = 2e-3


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
