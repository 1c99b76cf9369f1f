"""What IPython's `??`, debuggers and doctest need in order to find the source."""

import inspect
from operator import attrgetter

import pytest

import rushlight as rl

MODULES = [name for name in rl.__all__ if inspect.ismodule(getattr(rl, name))]


@pytest.mark.parametrize("path", ["", "nn.functional", "optim.lr_scheduler", *MODULES])
def test_every_public_class_and_function_shows_its_source(path):
    module = attrgetter(path)(rl) if path else rl
    things = [getattr(module, name) for name in module.__all__]
    ours = [x for x in things if getattr(x, "__module__", "").startswith("rushlight")]
    assert ours
    for thing in ours:
        if inspect.isclass(thing):
            assert f"class {thing.__name__}" in inspect.getsource(thing)
        elif inspect.isroutine(thing):
            assert inspect.getsource(thing)
