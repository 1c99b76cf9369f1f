"""Integer products are exact, and follow their weights."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import rushlight as rl
from tests.onnx.models import build, saved

PAIRS = [("uint8", "int8"), ("uint8", "uint8"), ("int8", "int8"), ("int8", "uint8")]


def extremes(rng, dtype, *shape):
    """Random ones, after a first slice of each end of the range."""
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    values = rng.choice(ends, shape)
    values[0], values[1] = ends
    return values


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_a_product_at_the_extremes(left, right, tmp_path, rng, device):
    a, b = extremes(rng, left, 5, 2051), extremes(rng, right, 19, 2051).T.copy()
    p, q = extremes(rng, left, 5)[::-1], extremes(rng, right, 19)[::-1]
    text = f"({left}[n, 2051] a) => (int32[n, 19] y) {{ y = MatMulInteger(a, b, p, q) }}"
    model = rl.onnx.load(saved(build(text, b=b, p=p, q=q), tmp_path / "m"))
    for weight in (b, b[::-1, ::-1].copy()):
        model.load_state_dict({"b": rl.tensor(weight)})
        expected = (a.astype(int) - p[:, None]) @ (weight.astype(int) - q)
        assert_array_equal(model(a).numpy(), expected.astype(np.int32), strict=True)


@pytest.mark.parametrize(("left", "right"), PAIRS[:2])
def test_a_padded_convolution_at_the_extremes(left, right, tmp_path, rng, device):
    x, w = extremes(rng, left, 3, 70, 9), extremes(rng, right, 4, 35, 3)
    p, q = np.array(200, left), extremes(rng, right, 4)[::-1]
    text = f"""({left}[3, 70, 9] x) => (int32[3, 4, 5] y) {{
        y = ConvInteger <group = 2, pads = [2, 1], strides = [2]> (x, w, p, q) }}"""
    model = rl.onnx.load(saved(build(text, w=w, p=p, q=q), tmp_path / "m"))
    patches = sliding_window_view(np.pad(x.astype(int) - p, [(0, 0), (0, 0), (2, 1)]), 3, 2)
    filters = (w.astype(int) - q[:, None, None]).reshape(2, 2, 35, 3)
    expected = np.einsum("ngclk,gfck->ngfl", patches[:, :, ::2].reshape(3, 2, 35, 5, 3), filters)
    assert_array_equal(model(x).numpy(), expected.reshape(3, 4, 5))
