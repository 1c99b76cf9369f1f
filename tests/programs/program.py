"""A program that can run on Rushlight and on the model, and the comparison of their results."""

import random
import re
from contextlib import contextmanager

import numpy as np

import rushlight as rl
from tests.programs import layers, model
from tests.programs.bounds import UnfitError
from tests.programs.extents import count_cases, with_cases
from tests.programs.samples import sample
from tests.programs.value import Value
from tests.programs.writer import REJECTIONS


class MismatchError(AssertionError):
    pass


@contextmanager
def default_device(device):
    before = rl.get_default_device()
    rl.set_default_device(device)
    try:
        yield
    finally:
        rl.set_default_device(before)


def cases_of(lines):
    """A program for each case of the extents in `lines`."""
    text = "\n".join(lines)
    return [Program(with_cases(text, [k]).splitlines()) for k in range(count_cases(text))]


class Program:
    """Lines that get their data from `draw` and hand their results to `check`."""

    def __init__(self, lines, names=None):
        self.lines, self._modelled = lines, {}
        self.draws = [eval(f"({text})") for text in re.findall(r"= draw\((.*)\)", "\n".join(lines))]
        # A real function, because `compile` does not replay what calls `exec`.
        body = "\n    ".join(re.sub(r"= draw\(.*", "= draw()", line) for line in lines)
        names = {} if names is None else names
        exec(compile(f"def body(rl, F, draw, check):\n    {body}", "<program>", "exec"), names)
        self.body = names.pop("body")

    def inputs(self, variant=0):
        return [sample(seed + variant, *rest) for seed, *rest in self.draws]

    def choices(self):
        """A seeded source for a trial's own choices. It survives most of the shrinker's cuts."""
        return random.Random(self.draws[0][0] if self.draws else 0)

    def variants(self, count):
        """Sets of inputs that the model can follow, with the results for each."""
        found = [(self.inputs(), self.expected(self.inputs()))]
        for variant in range(1, count):
            try:
                found.append((self.inputs(variant), self.expected(self.inputs(variant))))
            except UnfitError:
                found.append(found[0])
        return found

    def run(self, library, inputs, check):
        functional, supply = layers if library is model else rl.nn.functional, iter(inputs)
        self.body(library, functional, lambda: next(supply), check)

    def expected(self, arrays):
        key, results = tuple(x.tobytes() for x in arrays), []
        if key not in self._modelled:
            try:
                with np.errstate(all="ignore"):
                    self.run(model, map(Value.exactly, arrays), lambda x: results.append(x.copy()))
            except (*REJECTIONS, NameError) as error:
                raise UnfitError from error
            self._modelled[key] = results
        return self._modelled[key]

    @property
    def function(self):
        """The program as a function from its inputs to its results."""
        body = self.body

        def call(*tensors):
            results, supply = [], list(tensors)
            body(rl, rl.nn.functional, lambda: supply.pop(0), lambda x: results.append(x.copy()))
            return results

        return call


def compare(got, expected, symptom="value"):
    for number, (array, bounds) in enumerate(zip(got, expected, strict=True)):
        if (array.shape, array.dtype) != (bounds.shape, bounds.dtype):
            raise MismatchError(
                f"type: check {number} gave {array.dtype}{array.shape}, "
                f"not {bounds.dtype}{bounds.shape}"
            )
        with np.errstate(invalid="ignore"):
            wrong = np.argwhere(~bounds.admits(array))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            raise MismatchError(
                f"{symptom}: check {number} has {len(wrong)} of {array.size} wrong; "
                f"at {at} it gave {array[at]}, not between {bounds.low[at]} and {bounds.high[at]}"
            )
