"""The transforms, stacked in any order over each heavy primitive, against PyTorch and JAX."""

from itertools import permutations

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight as rl

SIZE = 24


def attention(m, x, **options):
    q, k, v = x.reshape(3, 1, 4, 2)
    return m.nn.functional.scaled_dot_product_attention(q, k, v, **options)


def writes(m, x):
    y = x.reshape(4, 6) * 1
    y[1] = (y[0] + 1) * x[:6]
    y[[3, 2], 1:3] = m.exp(x[:4]).reshape(2, 2)
    y[:, 4] += (y[:, 0] + 1) ** 3
    return y[m.argsort(x[:4])]


def definite(m, x):
    a = x[:9].reshape(3, 3)
    return a @ a.T + m.eye(3, dtype=x.dtype)


def pooled(name, *args):
    return lambda m, x: getattr(m.nn.functional, name)(m.tanh(x).reshape(1, 1, 4, 6), *args)


def convolved(name, **options):
    return lambda m, x: getattr(m.nn.functional, name)(
        x.reshape(1, 2, 3, 4), x[:16].reshape(2, 2, 2, 2), x[-2:], **options
    )


# Each takes `rushlight` or `torch`, and a vector that all its operands are cut from.
FUNCTIONS = {
    "attention": attention,
    "causal_attention": lambda m, x: attention(m, x, is_causal=True),
    "biased_attention": lambda m, x: attention(m, x, attn_mask=x[:16].reshape(4, 4)),
    "convolution": convolved("conv2d", padding=1, stride=2),
    "transposed_convolution": convolved("conv_transpose2d", stride=2),
    "max_pool": pooled("max_pool2d", 2, 1),
    "average_pool": pooled("avg_pool2d", 3, 2, 1),
    "adaptive_pool": pooled("adaptive_avg_pool2d", (3, 4)),
    "interpolate": pooled("interpolate", (5, 7), None, "bilinear"),
    "layer_norm": lambda m, x: m.nn.functional.layer_norm(x.reshape(4, 6), (6,), x[:6], x[6:12]),
    "cross_entropy": lambda m, x: m.nn.functional.cross_entropy(
        x.reshape(4, 6), m.argsort(x[:6])[:4]
    ),
    "writes": writes,
    "solve": lambda m, x: m.linalg.solve(definite(m, x), x[9:15].reshape(3, 2)),
    "cholesky": lambda m, x: m.linalg.cholesky(definite(m, x)),
    "determinant": lambda m, x: m.linalg.slogdet(x[:9].reshape(3, 3))[1],
    "eigenvalues": lambda m, x: m.linalg.eigvalsh(definite(m, x)),
    "singular_values": lambda m, x: m.linalg.svdvals(x.reshape(4, 6)),
    "qr": lambda m, x: m.linalg.qr(x.reshape(6, 4))[1] ** 2,
    "fourier": lambda m, x: m.abs(m.fft.rfft(x)),
}
# Their weights are the same for every example.
LAYERS = {
    "lstm": lambda nn: nn.LSTM(3, 2, bidirectional=True),
    "gru": lambda nn: nn.GRU(3, 2, num_layers=2),
    "rnn": lambda nn: nn.RNN(3, 2),
    "conv1d": lambda nn: nn.Conv1d(2, 4, 2, groups=2),
    "encoder": lambda nn: nn.TransformerEncoderLayer(3, 1, 4, dropout=0.0, activation="gelu"),
}


def pair(name):
    """Our function and PyTorch's, and the parameters of each."""
    if name in FUNCTIONS:
        return lambda x: FUNCTIONS[name](rl, x), lambda x: FUNCTIONS[name](torch, x), [], []
    torch.manual_seed(0)
    ours, theirs = LAYERS[name](rl.nn).to(rl.float64), LAYERS[name](torch.nn).double()
    ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})

    def first_result(layer):
        return lambda x: y[0] if isinstance(y := layer(x.reshape(4, 2, 3)), tuple) else y

    params = dict(ours.named_parameters())
    their_params = dict(theirs.named_parameters())
    return (
        first_result(ours),
        first_result(theirs),
        [*map(params.get, their_params)],
        [*their_params.values()],
    )


@pytest.fixture(autouse=True)
def plain_layer_norm(monkeypatch):
    """PyTorch's own kernel gives other third derivatives than its formula does."""

    def layer_norm(x, shape, weight, bias, eps=1e-5):
        centred = x - x.mean(-1, keepdim=True)
        return centred / torch.sqrt((centred**2).mean(-1, keepdim=True) + eps) * weight + bias

    monkeypatch.setattr(torch.nn.functional, "layer_norm", layer_norm)


@pytest.mark.parametrize("name", [*FUNCTIONS, *LAYERS])
def test_a_batch_of_hessian_products_is_the_same_in_any_order(name, device, rng):
    ours, theirs, params, their_params = pair(name)
    batches, direction = rng.standard_normal((2, 3, SIZE)), rng.standard_normal(SIZE)

    def product(x):
        x = torch.tensor(x, requires_grad=True)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            (slope,) = torch.autograd.grad(torch.sin(theirs(x)).sum(), x, create_graph=True)
        return torch.autograd.grad(slope @ torch.tensor(direction), x, create_graph=True)[0]

    expected = [torch.stack([product(x) for x in batch]) for batch in batches]
    for_params = their_params and torch.autograd.grad(expected[1].sum(), their_params)
    transforms = {
        "grad": lambda f: rl.grad(lambda x: f(x).sum()),
        "jvp": lambda f: lambda x: rl.jvp(f, (x,), (rl.zeros_like(x) + direction,))[1],
        "vmap": rl.vmap,
        "compile": rl.compile,
        "checkpoint": rl.checkpoint,
    }
    orders = list(permutations(transforms))
    for order in rng.permutation(orders)[: 4 if device == "reference" else 1]:
        composed = lambda x: rl.sin(ours(x)).sum()  # noqa: E731
        for transform in order:
            composed = transforms[transform](composed)
        for batch, wanted in zip(batches, expected, strict=True):
            found = composed(rl.asarray(batch))
            assert_allclose(
                found.numpy(), wanted.detach(), rtol=1e-6, atol=1e-8, err_msg=str(order)
            )
        if params and device == "reference":
            for a, b in zip(rl.autograd.grad(found.sum(), params), for_params, strict=True):
                assert_allclose(a.numpy(), b, rtol=1e-6, atol=1e-8, err_msg=str(order))


def nested(m, tree, y):
    return {"p": m.sin(tree["a"]) @ y, "q": [tree["b"] * m.sum(y**3)]}


def scalar(m, tree, y):
    return m.sum(nested(m, tree, y)["p"] ** 2) * tree["b"], y * 2


# Each takes `rushlight` or `jax`, the two functions above, and their arguments.
CALLS = {
    "grad": lambda m, f, s, *args: m.grad(s, argnums=(1, 0), has_aux=True)(*args),
    "value_and_grad": lambda m, f, s, *args: m.value_and_grad(s, has_aux=True)(*args),
    "vjp": lambda m, f, s, *args: m.vjp(f, *args)[1](f(*args)),
    "jvp": lambda m, f, s, *args: m.jvp(s, args, args, has_aux=True),
    "jacobian": lambda m, f, s, *args: m.jacobian(f, argnums=(0, 1))(*args),
    "hessian": lambda m, f, s, *args: m.hessian(s, argnums=(0, 1), has_aux=True)(*args),
    "hessian_of_a_tree": lambda m, f, s, *args: m.hessian(f)(*args),
    "vmap": lambda m, f, s, *args: m.vmap(f, ({"a": 0, "b": None}, None), -1)(*args),
}


@pytest.mark.parametrize("name", CALLS)
def test_signatures_and_nesting_follow_jax(name, rng):
    a, b, y = (rng.standard_normal(shape).astype(np.float32) for shape in ((2, 3), (), 3))

    def call(module, arrays):
        args = {"a": arrays.asarray(a), "b": arrays.asarray(b)}, arrays.asarray(y)
        functions = (lambda *xs, f=f: f(arrays, *xs) for f in (nested, scalar))
        return jax.tree.flatten(CALLS[name](module, *functions, *args))

    (found, structure), (expected, their_structure) = call(rl, rl), call(jax, jax.numpy)
    assert structure == their_structure
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours.numpy(), np.asarray(theirs), rtol=1e-4, atol=1e-5, strict=True)
