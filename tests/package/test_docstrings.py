"""Examples that `--doctest-modules` can miss, since no file lies at their public path."""

import doctest

import numpy as np
import pytest

import rushlight as rl


@pytest.mark.parametrize("module", [rl.distributions, rl.fft, rl.linalg, rl.random, rl.special])
def test_the_examples_of_a_module_hold(module):
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner()
    names = {**vars(module), "np": np, "rl": rl}
    for name in module.__all__:
        for example in finder.find(getattr(module, name), name, module=False, globs=names):
            runner.run(example)
    assert runner.tries and not runner.failures
