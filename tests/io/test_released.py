"""Files that an earlier release wrote."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight import nn
from tests.io.released.write import DTYPES, FOLDER, PLAIN, TOKENS, model


def test_a_nested_state_opens_whole(device):
    state = rl.load(FOLDER / "nested.safetensors")
    assert list(state) == ["plain", "dtypes", "a.b", "a"]
    assert repr(state["plain"]) == repr(PLAIN)
    assert tuple(state["dtypes"]) == DTYPES
    for name, tensor in state["dtypes"].items():
        expected = np.arange(6).reshape(2, 3).T.astype(name)
        assert_array_equal(tensor.numpy(), expected, strict=True)
    two, empty = state["a"]["b"]
    assert (state["a.b"].item(), two.item(), empty.shape) == (1, 2, (0, 4))


@pytest.mark.parametrize("kind", ["symmetric", "affine"])
def test_an_int8_state_gives_the_outputs_that_it_gave(kind, device):
    state = rl.load(FOLDER / f"int8_{kind}.safetensors")
    rl.random.seed(1)
    small = nn.quantize(model(), **state["options"])
    assert not np.allclose(small(rl.tensor(TOKENS)).numpy(), state["outputs"], atol=0.1)
    small.load_state_dict(state["model"])
    assert_allclose(small(rl.tensor(TOKENS)).numpy(), state["outputs"], rtol=1e-5, atol=1e-5)
