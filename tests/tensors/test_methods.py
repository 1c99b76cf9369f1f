"""The methods that `Tensor` takes from the array functions."""

import inspect
import pickle

import pytest

import rushlight as rl


@pytest.mark.parametrize("name", ["sum", "exp", "astype", "topk"])
def test_a_method_has_its_functions_docstring_and_signature(name):
    method, function = getattr(rl.Tensor, name), getattr(rl, name)
    assert method.__doc__ and method.__doc__ == function.__doc__
    assert inspect.signature(method) == inspect.signature(function)


def test_a_method_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(rl.Tensor.abs)) is rl.Tensor.abs
    assert pickle.loads(pickle.dumps(rl.ones(3).sum))().item() == 3
