"""A program that can run on Rushlight and on the model, and the comparison of their results."""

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

    def __init__(self, lines):
        self.lines, self._modelled = lines, {}
        self.draws = [eval(f"({text})") for text in re.findall(r"= draw\((.*)\)", "\n".join(lines))]
        # A real function, because `compile` does not replay what calls `exec`.
        body = "\n    ".join(re.sub(r"= draw\(.*", "= draw()", line) for line in lines)
        names = {}
        exec(compile(f"def body(rl, F, draw, check):\n    {body}", "<program>", "exec"), names)
        self.body = names["body"]

    def inputs(self, variant=0):
        return [sample(seed + variant, *rest) for seed, *rest in self.draws]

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


def compare(got, expected):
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
                f"value: check {number} has {len(wrong)} of {array.size} wrong; at {at} it gave "
                f"{array[at]}, not between {bounds.low[at]} and {bounds.high[at]}"
            )
