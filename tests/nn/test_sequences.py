"""Recurrent layers, attention and decoding with a cache."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F


def normal(rng, *shape):
    return rl.tensor(rng.normal(size=shape), dtype=rl.float32)


def weights_of(module):
    return {name: x.numpy().astype(float) for name, x in module.state_dict().items()}


def rnn_step(x, h, hidden, cell):
    return np.tanh(x + h), cell


def gru_step(x, h, hidden, cell):
    x, h = np.split(x, 3), np.split(h, 3)
    reset, keep = expit(x[0] + h[0]), expit(x[1] + h[1])
    return (1 - keep) * np.tanh(x[2] + reset * h[2]) + keep * hidden, cell


def lstm_step(x, h, hidden, cell):
    i, f, g, o = np.split(x + h, 4)
    cell = expit(f) * cell + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(cell), cell


def unrolled(step, weights, suffix, sequence):
    hidden = cell = np.zeros(weights["weight_hh" + suffix].shape[1])
    outputs = []
    for x in sequence:
        from_input = weights["weight_ih" + suffix] @ x + weights["bias_ih" + suffix]
        from_hidden = weights["weight_hh" + suffix] @ hidden + weights["bias_hh" + suffix]
        hidden, cell = step(from_input, from_hidden, hidden, cell)
        outputs.append(hidden)
    return np.array(outputs)


STEPS = {"RNN": rnn_step, "GRU": gru_step, "LSTM": lstm_step}


@pytest.mark.parametrize("kind", STEPS)
def test_each_sequence_runs_to_its_own_length_in_both_directions(kind, device, rng):
    layer = getattr(nn, kind)(2, 3, batch_first=True, bidirectional=True)
    lengths, x = [4, 1, 2], rng.normal(size=(3, 4, 2)).astype(np.float32)
    x[np.arange(4) >= np.array(lengths)[:, None]] = np.nan

    output, state = layer(rl.tensor(x), lengths=lengths)
    output.sum().backward()

    final, weights = (state[0] if kind == "LSTM" else state).numpy(), weights_of(layer)
    for index, length in enumerate(lengths):
        ahead = unrolled(STEPS[kind], weights, "_l0", x[index, :length])
        back = unrolled(STEPS[kind], weights, "_l0_reverse", x[index, :length][::-1])
        expected = np.pad(np.hstack([ahead, back[::-1]]), [(0, 4 - length), (0, 0)])
        assert_allclose(output.numpy()[index], expected, atol=1e-5)
        assert_allclose(final[:, index], [ahead[-1], back[-1]], atol=1e-5)
    assert np.isfinite(layer.weight_ih_l0.grad.numpy()).all()


@pytest.mark.parametrize("kind", STEPS)
def test_a_layer_has_the_gradients_of_its_cell_in_a_loop(kind, device, rng):
    layer, cell, x = getattr(nn, kind)(2, 3), getattr(nn, f"{kind}Cell")(2, 3), normal(rng, 3, 2, 2)
    cell.load_state_dict({k.removesuffix("_l0"): v for k, v in layer.state_dict().items()})
    (layer(x)[0] ** 2).sum().backward()
    state, total = None, 0
    for row in x:
        state = cell(row, state)
        total += ((state[0] if kind == "LSTM" else state) ** 2).sum()
    total.backward()

    for ours, expected in zip(layer.parameters(), cell.parameters(), strict=True):
        assert_allclose(ours.grad.numpy(), expected.grad.numpy(), atol=1e-5)


def test_recurrent_layers_name_bad_input():
    layer, x = nn.LSTM(2, 3), rl.zeros((4, 1, 2))
    with pytest.raises(IndexError, match="5 is out of range"):
        layer(x, lengths=[5])
    with pytest.raises(ValueError, match="one length for each"):
        layer(x, lengths=[1, 1])
    with pytest.raises(TypeError, match="pair"):
        layer(x, rl.zeros((1, 1, 3)))
    with pytest.raises(ValueError, match=r"state of shape \(1, 1, 3\)"):
        layer(x, (rl.zeros((1, 3)), rl.zeros((1, 3))))
    with pytest.raises(ValueError, match="only LSTM"):
        nn.GRU(2, 3, proj_size=1)


@pytest.mark.parametrize(
    "mask",
    [[[True, True], [False, False]], [[0.0, 0.0], [-np.inf, -np.inf]]],
    ids=["bool", "float"],
)
def test_a_wholly_masked_query_gives_zeros_and_finite_gradients(mask, device):
    q, k, v = (rl.tensor(x, requires_grad=True) for x in ([[1.0], [1.0]],) * 2 + ([[2.0], [4.0]],))
    output = F.scaled_dot_product_attention(q, k, v, rl.tensor(mask))
    output.backward()
    assert output.tolist() == [[3], [0]]
    assert [x.grad.tolist() for x in (q, k, v)] == [[[0], [0]], [[-0.5], [0.5]], [[0.5], [0.5]]]


def test_multihead_attention_matches_numpy_and_zeroes_a_blind_row(device, rng):
    layer, x = nn.MultiheadAttention(4, 2, bias=False, batch_first=True), normal(rng, 2, 3, 4)
    padding = rl.tensor([[False, True, False], [True, True, True]])
    output, weights = layer(x, x, x, padding, average_attn_weights=False, is_causal=True)
    (output.sum() + (weights**2).sum()).backward()

    w = weights_of(layer)
    q, k, v = (x.numpy()[0] @ w["in_proj_weight"].T).reshape(3, 3, 2, 2).transpose(1, 2, 0, 3)
    allowed = np.tri(3, dtype=bool) & ~padding.numpy()[0]
    shares = softmax(np.where(allowed, q @ k.mT / np.sqrt(2), -np.inf), -1)
    expected = (shares @ v).transpose(1, 0, 2).reshape(3, 4) @ w["out_proj.weight"].T
    assert_allclose(weights.numpy(), [shares, 0 * shares], atol=1e-5)
    assert_allclose(output.numpy(), [expected, 0 * expected], atol=1e-5)
    assert np.isfinite(layer.in_proj_weight.grad.numpy()).all()


def test_attention_weights_take_no_memory_unless_they_are_read():
    layer, length = nn.MultiheadAttention(8, 1), 4096
    x = rl.zeros((length, 8)).materialize()
    output, weights = layer(x, x, x, is_causal=True)
    assert rl.explain(output).peak_bytes < length * length <= rl.explain(weights).peak_bytes


@pytest.mark.parametrize("compiled", [False, True])
def test_decoding_with_a_cache_matches_one_causal_pass(compiled, device, rng):
    block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=True)
    model, x = nn.TransformerEncoder(block, 2).eval(), normal(rng, 2, 5, 4)
    cache = model.make_cache(batch_size=2, capacity=5)

    @rl.no_grad()
    def decode(tokens):
        return model(tokens, cache=cache)

    decode = rl.compile(decode) if compiled else decode
    for _ in range(2):
        pieces = [decode(x[:, a:b].copy()) for a, b in ((0, 2), (2, 3), (3, 4), (4, 5))]
        assert_allclose(
            rl.concat(pieces, axis=1).numpy(), model(x, is_causal=True).numpy(), atol=1e-5
        )
        with pytest.raises(IndexError, match="capacity of 5 tokens"):
            decode(x[:, :1].copy())
        assert [layer.position.item() for layer in cache] == [5, 5]
        for layer in cache:
            layer.reset()
    assert not compiled or len(decode.traces) == 2
    assert not cache.state_dict()


def test_a_decoder_caches_its_own_past_but_sees_all_of_its_memory(device, rng):
    layer = nn.TransformerDecoderLayer(4, 2, 8).eval()
    x, memory, cache = normal(rng, 3, 4), normal(rng, 6, 4), layer.make_cache(1, capacity=8)
    pieces = rl.concat([layer(token[None], memory, cache=cache) for token in x])
    assert_allclose(pieces.numpy(), layer(x, memory, tgt_is_causal=True).numpy(), atol=1e-5)
    cache.reset()
    assert not cache.keys.requires_grad


def test_the_subsequent_mask_hides_the_future(device):
    assert nn.Transformer.generate_square_subsequent_mask(2).tolist() == [[0, -np.inf], [0, 0]]


def test_attention_names_bad_input():
    layer, x = nn.MultiheadAttention(4, 2), rl.zeros((3, 2, 4))
    with pytest.raises(ValueError, match="one batch size"):
        layer(x, x[:, :1], x[:, :1])
    with pytest.raises(ValueError, match=r"key_padding_mask of shape \(2, 3\)"):
        layer(x, x, x, rl.zeros((3, 2), dtype=rl.bool))
    with pytest.raises(TypeError, match="bool or a floating attn_mask"):
        layer(x, x, x, attn_mask=rl.zeros((3, 3), dtype=rl.int64))
    with pytest.raises(ValueError, match="this cache takes"):
        layer(x, x, x, cache=layer.make_cache(1, 8))
    with pytest.raises(ValueError, match="only with is_causal"):
        F.scaled_dot_product_attention(x, x, x, offset=1)


def test_a_cache_is_cropped_and_reordered(device, rng):
    cache, x = nn.KeyValueCache(3, 1, 6, 2), rng.standard_normal((3, 1, 5, 2), np.float32)
    cache(rl.tensor(x), -rl.tensor(x))
    for length, left in ((9, 5), (-1, 4), (rl.tensor(3), 3)):
        cache.crop(length)
        assert cache.position.item() == left
    cache.reorder([2, 0, 0])
    with pytest.raises(IndexError, match="3 rows"):
        cache.reorder([0, 1, 3])
    keys, values, offset = cache(rl.tensor(x[:, :, :1]), -rl.tensor(x[:, :, :1]))
    expected = np.concatenate([x[[2, 0, 0], :, :3], x[:, :, :1]], axis=2)
    assert offset.item() == 3
    assert keys[:, :, :4].tolist() == (-values[:, :, :4]).tolist() == expected.tolist()
    cache.crop(-9)
    assert cache.position.item() == 0


def test_rotary_positions_may_differ_by_row(device, rng):
    x, starts = rng.standard_normal((2, 2, 3, 2), np.float32), np.array([0, 5])
    turns = np.exp(1j * (starts[:, None, None] + np.arange(3)))
    expected = (x[..., 0] + 1j * x[..., 1]) * turns
    turned = nn.RotaryPositions()(rl.tensor(x), rl.tensor(starts)).numpy()
    np.testing.assert_allclose(turned[..., 0] + 1j * turned[..., 1], expected, atol=1e-5)
    with pytest.raises(ValueError, match="each row"):
        nn.RotaryPositions()(rl.tensor(x), rl.tensor([0, 1, 2]))
