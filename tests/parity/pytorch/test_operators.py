"""Single operators: some of PyTorch's own samples, and the values on which libraries disagree."""

import math

import pytest
import torch
from torch.nn import functional as F

from rushlight.pytorch.decompositions import decompositions, is_draw
from rushlight.pytorch.operators import rule_for
from tests.parity.pytorch import samples

# One or two from each chapter of the table. `samples.py` runs them all.
SAMPLED = (
    r"addmm|cdist|cat|div\.floor_rounding|fft\.irfft|gather|max\.reduction_with_dim|sort|unfold|var|"
    r"scatter_reduce\.amax|nn\.functional\.(avg_pool2d|batch_norm|conv_transpose1d|cross_entropy|"
    r"embedding_bag|gelu|group_norm|max_pool2d|pad\.reflect|scaled_dot_product_attention)"
)
NAN, INF = math.nan, math.inf
AWKWARD = torch.tensor([[NAN, 1.0, NAN, -0.0, 2.5, 2.5], [-INF, INF, 0.0, 1.0, 1.0, -3.5]])
INTEGERS = torch.tensor([-7, -1, 0, 3, 8])


@pytest.mark.parametrize("op", samples.operators(SAMPLED, torch.float32), ids=samples.name_of)
def test_pytorchs_samples_agree(op):
    outcome, detail = samples.verdict(op, torch.float32, count=2)
    assert outcome == "lowered", detail


def test_all_of_core_aten_is_lowered_but_what_is_left_to_pytorch_by_design():
    names = (
        x[6:].partition(".") for x in torch._C._dispatch_get_all_op_names() if x[:6] == "aten::"
    )
    every = (getattr(getattr(torch.ops.aten, name), kind or "default") for name, _, kind in names)
    lacking = {
        op.overloadpacket.__name__
        for op in every
        if torch.Tag.core in op.tags
        and not op._schema.is_mutable  # Tracing replaces these.
        and not (
            rule_for(str(op)) or op in decompositions(False) or is_draw(op) or op._can_decompose()
        )
    }
    lengths = {name for name in lacking if name.startswith("sym_")}
    assert lacking - lengths == {"_local_scalar_dense", "as_strided", "nonzero", "sort", "topk"}


def on_awkward_floats(x):
    return [
        *(x.sign(), x.relu(), x.clamp(0, 1), x.clamp(min=NAN), x.clamp(2, 1), x.round(), x.abs()),
        *(x % 2, x.fmod(-2), x.div(2, rounding_mode="floor"), x**-0.5, x**0, x.maximum(x.flip(0))),
        *(
            *x.max(1),
            *x.min(0),
            x.amax(1),
            x.argmax(),
            *x.sort(descending=True),
            *x.topk(3),
            x.repeat(1, 9).argsort(),
            x.repeat(1, 9).argsort(stable=True),
        ),
        *F.max_pool2d(x[None], (2, 3), return_indices=True),
        *F.adaptive_max_pool2d(x[None], (1, 4), return_indices=True),
        *(F.hardtanh(x), F.leaky_relu(x), x.softmax(0), x.cumsum(1), x.logsumexp(0)),
    ]


def on_mixed_dtypes(n):
    small, half = n.to(torch.uint8), n.to(torch.bfloat16) / 3
    return [
        *(n / 2, n // -2, n.div(-2, rounding_mode="trunc"), n % -3, n.fmod(-3), n**2, n * 0.5),
        *(small + 250, small - 9, small * n[3], small + n.to(torch.int8), small == -1, small.sum()),
        *(half * n[3].double(), half + n, half == 1 / 3, (n > 0) + (n < 0), (n > 0) * 2, n > 0.5),
        *((n * 1.5).to(torch.uint8), n.sqrt(), torch.where(n > 0, n, 0.5), n.clamp(0.5), n << 2),
    ]


def test_ties_nan_and_infinities_are_treated_as_in_eager_mode():
    compiled = torch.compile(on_awkward_floats, backend="rushlight")
    torch.testing.assert_close(compiled(AWKWARD), on_awkward_floats(AWKWARD), equal_nan=True)


def test_promotion_and_wrapping_are_those_of_eager_mode():
    compiled = torch.compile(on_mixed_dtypes, backend="rushlight")
    torch.testing.assert_close(compiled(INTEGERS), on_mixed_dtypes(INTEGERS), equal_nan=True)


def test_ties_share_gradients_as_in_eager_mode():
    def function(x):
        kinks = x.relu() + x.abs() + x.clamp(0, 1) + x.maximum(x.flip(0)) + F.hardtanh(x)
        return kinks.sum() + x.max() + x.max(1)[0].sum() + F.max_pool2d(x[None], 2, 1).sum()

    x = torch.tensor([[1.0, 1.0, 0.0], [1.0, 0.0, 0.0]], requires_grad=True)
    (expected,) = torch.autograd.grad(function(x), x)
    (found,) = torch.autograd.grad(torch.compile(function, backend="rushlight")(x), x)
    torch.testing.assert_close(found, expected)


BAD = {
    "embedding": lambda x, i: F.embedding(i - 9, x),
    "subscript": lambda x, i: x[i],
    "assignment": lambda x, i: x.index_put_((i,), x[0] * 0),
    "negative gather": lambda x, i: x.gather(0, -i[None] // 9),
    "label": lambda x, i: F.cross_entropy(x, i),
    "probability": lambda x, i: F.binary_cross_entropy(x, x),
    "division by zero": lambda x, i: i // i,
}


@pytest.mark.parametrize("name", BAD)
def test_bad_values_raise_eager_modes_error_and_nothing_is_written(name):
    x, indices, count = torch.arange(6.0).reshape(2, 3), torch.tensor([0, 8]), torch.zeros(())

    def function(x, indices):
        count.add_(1)
        return BAD[name](x, indices)

    with pytest.raises((IndexError, RuntimeError)) as expected:
        BAD[name](x.clone(), indices)
    with pytest.raises(expected.type) as found:
        torch.compile(function, backend="rushlight", options={"strict": True})(x, indices)
    assert str(found.value) == str(expected.value)
    assert count == 0 and x.flatten().tolist() == [*range(6)]
