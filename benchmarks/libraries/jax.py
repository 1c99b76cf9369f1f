from functools import partial
from itertools import cycle

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.wide.programs import namespace

xp = namespace(
    jnp,
    erf=jax.lax.erf,
    normal=lambda seed, shape: jax.random.normal(jax.random.key(seed[0]), shape),
    smallest=lambda x, k: jax.lax.top_k(-x, k)[1],
)


def set_threads(count):
    """JAX uses the cores that its process may run on, which the harness sets."""


def _variants(function, *arrays):
    def prepare():
        jitted, inputs = jax.jit(function), [jnp.asarray(array) for array in arrays]
        return lambda: jitted(*inputs).block_until_ready(), np.asarray(jitted(*inputs))

    yield "jit", prepare


def chain(arrays):
    return _variants(lambda x: x * 2 + 1 - 3, arrays["x"])


def softmax(arrays):
    return _variants(jax.nn.softmax, arrays["x"])


def _normalized(x, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * weight + bias


_gelu = partial(jax.nn.gelu, approximate=False)


def norm_gelu(arrays):
    return _variants(lambda x, w, b: _gelu(_normalized(x, w, b)), *arrays.values())


def matmul(arrays, transposed):
    def product(a, b):
        return (a.mT if "a" in transposed else a) @ (b.mT if "b" in transposed else b)

    return _variants(product, arrays["a"], arrays["b"])


def wide_program(arrays, program):
    jax.config.update("jax_enable_x64", any(x.dtype == np.float64 for x in arrays))
    return _variants(partial(program, xp), *arrays)


def _linear(p, name, x):
    return x @ p[f"{name}.weight"].T + p[f"{name}.bias"]


def _norm(p, name, x):
    return _normalized(x, p[f"{name}.weight"], p[f"{name}.bias"])


def _mlp(p, x, widths):
    for layer in range(len(widths) - 1):
        x = _linear(p, 2 * layer, jax.nn.relu(x) if layer else x)
    return x


def _cnn(p, x, **_):
    x = x.transpose(0, 2, 3, 1)
    for layer in (0, 3):
        layouts = ("NHWC", "OIHW", "NHWC")
        x = jax.lax.conv_general_dilated(
            x, p[f"{layer}.weight"], (1, 1), "SAME", dimension_numbers=layouts
        )
        x = jax.nn.relu(x + p[f"{layer}.bias"])
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
    return _linear(p, 9, jax.nn.relu(_linear(p, 7, x)))


def _transformer(p, tokens, heads, blocks, vocabulary, **_):
    x = p["tokens.weight"][tokens] + p["places.weight"]
    for name in (f"blocks.{n}" for n in range(blocks)):
        qkv = _linear(p, f"{name}.qkv", _norm(p, f"{name}.norm1", x))
        qkv = qkv.reshape(*x.shape[:2], 3, heads, -1)
        attended = jax.nn.dot_product_attention(
            *(qkv[:, :, part] for part in range(3)), is_causal=True
        )
        x = x + _linear(p, f"{name}.mix", attended.reshape(x.shape))
        x = x + _linear(
            p, f"{name}.down", _gelu(_linear(p, f"{name}.up", _norm(p, f"{name}.norm2", x)))
        )
    return _linear(p, "head", _norm(p, "norm", x)).reshape(-1, vocabulary)


def _lstm(p, x, hidden, **_):
    def step(state, projected):
        h, c = state
        i, f, g, o = jnp.split(projected + h @ p["lstm.weight_hh_l0"].T, 4, axis=-1)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

    projected = x.swapaxes(0, 1) @ p["lstm.weight_ih_l0"].T + (
        p["lstm.bias_ih_l0"] + p["lstm.bias_hh_l0"]
    )
    (h, _), _ = jax.lax.scan(step, (jnp.zeros((len(x), hidden)),) * 2, projected)
    return _linear(p, "head", h)


def training(arrays, network, **sizes):
    forward = {"mlp": _mlp, "cnn": _cnn, "transformer": _transformer, "lstm": _lstm}[network]

    def loss_of(p, x, y):
        return -jnp.take_along_axis(
            jax.nn.log_softmax(forward(p, x, **sizes)), y[:, None], 1
        ).mean()

    @partial(jax.jit, donate_argnums=0)
    def adam_step(state, x, y):
        p, m, v, t = state
        loss, g = jax.value_and_grad(loss_of)(p, x, y)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
        rate, correction = 1e-3 / (1 - 0.9**t), jax.lax.rsqrt(1 - 0.999**t)
        p = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) * correction + 1e-8), p, m, v)
        return (p, m, v, t + 1), loss

    def prepare():
        p = {name: jnp.asarray(value) for name, value in arrays.items() if name not in ("x", "y")}
        state = p, jax.tree.map(jnp.zeros_like, p), jax.tree.map(jnp.zeros_like, p), jnp.float32(1)
        batches = cycle(
            [
                (jnp.asarray(x), jnp.asarray(y))
                for x, y in zip(arrays["x"], arrays["y"], strict=True)
            ]
        )

        def run():
            nonlocal state
            state, loss = adam_step(state, *next(batches))
            return float(loss)

        return run, np.array([run() for _ in range(3)])

    yield "jit", prepare
