import copy
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import rushlight as rl
from rushlight.array.chance import sampling
from rushlight.array.chance.random import Generator
from rushlight.tensors.operands import wrap

DRAWS = 20_000
# The seeds are fixed, so this only has to tell a right distribution from a wrong one.
UNLIKELY = 1e-3


def assert_frequencies(draws, weights):
    weights = np.asarray(weights, float)
    counts = np.bincount(np.ravel(draws), minlength=len(weights))
    assert not counts[weights == 0].any()
    expected = weights[weights > 0] / weights.sum() * counts.sum()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("key", "counter", "word"),
    [
        (0, 0, 0x99BA4EFE_6B200159),
        (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
        (0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C),
    ],
)
def test_words_are_the_published_threefry_vectors(key, counter, word, device):
    generator = Generator()
    generator.set_state({"key": key, "counter": counter})
    assert generator.integers(2**64, dtype=rl.uint64).item() == word


def test_every_back_end_draws_the_same_integers_and_uniforms():
    def draws(device):
        generator = Generator(3)
        return [
            generator.integers(-5, 1000, 70, device=device),
            generator.integers(2**62 + 1, size=70, device=device),
            generator.uniform(size=(7, 10), device=device),
            generator.permutation(70, device=device),
            generator.categorical(logits=rl.linspace(0, 3, 9, device=device), size=70),
        ]

    for ours, reference in zip(draws("cpu"), draws("reference"), strict=True):
        assert_array_equal(ours.numpy(), reference.numpy(), strict=True)


def test_the_order_of_reads_does_not_change_draws(device):
    rl.random.seed(5)
    early = [rl.random.normal(size=9).tolist() for _ in range(3)]
    rl.random.seed(5)
    late = [rl.random.normal(size=9) for _ in range(3)]
    assert [x.tolist() for x in reversed(late)] == early[::-1]
    assert early[0] != early[1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_generator_continues_the_stream(clone):
    generator = Generator(1)
    generator.uniform(size=5)
    assert clone(generator).uniform(size=4).tolist() == generator.uniform(size=4).tolist()


def test_a_bad_state_leaves_the_generator_as_it_was():
    generator = Generator(1)
    for state in ({"key": 1}, {"key": 2, "counter": -1}, [1, 2]):
        with pytest.raises(ValueError, match="generator's"):
            generator.set_state(state)
    assert generator.get_state() == {"key": 1, "counter": 0}


def test_threads_never_share_counters():
    generator, draws = Generator(0), []

    def work():
        draws.extend([generator.integers(2**63, size=3) for _ in range(50)])

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({value for x in draws for value in x.tolist()}) == 600


def test_drawing_from_spares_the_default_stream():
    before = rl.random.default_generator.get_state()
    with rl.random.drawing_from(Generator(8)):
        inside = rl.random.uniform(size=3)
    assert inside.tolist() == Generator(8).uniform(size=3).tolist()
    assert rl.random.default_generator.get_state() == before


@pytest.mark.parametrize("dtype", [rl.float32, rl.float64])
def test_uniform_and_normal_have_their_distributions(dtype, device):
    generator = Generator(0)
    flat = generator.uniform(-2, 3, DRAWS, dtype=dtype).numpy()
    bell = generator.normal(1, 2, DRAWS, dtype=dtype).numpy()
    assert flat.dtype == bell.dtype == dtype.numpy
    assert stats.kstest(flat, stats.uniform(-2, 5).cdf).pvalue > UNLIKELY
    assert stats.kstest(bell, stats.norm(1, 2).cdf).pvalue > UNLIKELY
    assert stats.pearsonr(bell[1:], bell[:-1]).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16, rl.float32])
def test_rounding_never_reaches_the_upper_bound(dtype, device):
    high = 1 + 4 * rl.finfo(dtype).eps
    draws = Generator(0).uniform(1, high, 500, dtype=dtype).numpy().astype(float)
    assert draws.min() == 1 and 1 < draws.max() < high


def test_the_extreme_words_give_finite_normals(device):
    words = rl.tensor(np.array([0, 2**32 - 1, 2**63 + 2**62, 2**64 - 1], np.uint64))._node
    single = wrap(sampling.standard_normal(rl.float32, words)).numpy()
    double = wrap(sampling.standard_normal(rl.float64, words, words)).numpy()
    assert np.isfinite(single).all() and np.isfinite(double).all() and single.max() > 6


def test_gradients_reach_the_parameters_of_a_normal(device):
    loc, scale = (rl.tensor([value] * 2, requires_grad=True) for value in (1.0, 2.0))
    draws = Generator(0).normal(loc, scale, (5, 2))
    draws.backward()
    assert loc.grad.tolist() == [5, 5]
    np.testing.assert_allclose(scale.grad.numpy(), (draws.numpy() - 1).sum(0) / 2, atol=1e-5)


def test_bernoulli_follows_each_probability(device):
    draws = Generator(0).bernoulli(rl.tensor([0, 0.2, 1]), (DRAWS, 3)).numpy()
    assert draws.dtype == bool and not draws[:, 0].any() and draws[:, 2].all()
    assert_frequencies(draws[:, 1], [0.8, 0.2])


@pytest.mark.parametrize("p", [1e-12, 1 - 1e-12, np.float32([1e-12])])
def test_an_outcome_of_one_in_a_trillion_does_not_happen(p):
    size = 2**26  # A float32 uniform is 0 about four times in so many draws.
    hits = Generator(0).bernoulli(p, size, device="cpu").sum().item()
    assert hits == size * np.round(p).item()


@pytest.mark.parametrize("form", [float, rl.tensor])
@pytest.mark.parametrize(
    ("p", "dtype"), [(3e-5, rl.float64), (1e-3, rl.float32), (0.9, rl.float32)]
)
def test_bernoulli_compares_a_uniform_that_is_fine_enough(p, dtype, form, device):
    expected = Generator(0).uniform(size=2**18, dtype=dtype).numpy() < p
    assert expected.any()
    assert_array_equal(Generator(0).bernoulli(form(p), 2**18).numpy(), expected)


@pytest.mark.parametrize("span", [1, 7, 2**32, 2**32 + 1, 3 * 2**62, 2**64 - 1])
def test_scaling_words_to_a_range_matches_exact_arithmetic(span, device, rng):
    words = rng.integers(2**64, size=(1 + (span > 2**32), 40), dtype=np.uint64)
    words[:, :2] = [0, 2**64 - 1]
    got = wrap(sampling.below(span, *(rl.tensor(row)._node for row in words))).tolist()
    digits = [int.from_bytes(column.astype(">u8").tobytes()) for column in words.T]
    assert got == [span * fraction >> 64 * len(words) for fraction in digits]


def test_integers_cover_their_range_evenly(device):
    draws = Generator(0).integers(-128, 127, DRAWS, dtype=rl.int8, endpoint=True).numpy()
    assert draws.dtype == np.int8
    assert_frequencies(draws.astype(int) + 128, np.ones(256))


def test_indexing_with_drawn_integers_computes_nothing():
    indices = Generator(0).integers(4, size=3)
    rl.ones(4)[indices]
    assert not indices.is_materialized


def test_categorical_follows_each_row(device):
    probs = np.array([[0, 1, 2, 0, 5, 0], [3, 0, 0, 1, 1, 1]], np.float32)
    logits = rl.log(rl.tensor(probs)) + 1000
    for given in ({"probs": rl.tensor(probs)}, {"logits": logits}):
        draws = Generator(0).categorical(**given, size=(DRAWS, 2)).numpy()
        for column, row in zip(draws.T, probs, strict=True):
            assert_frequencies(column, row)


def test_every_permutation_is_equally_likely():
    generator = Generator(0)
    orders = [tuple(generator.permutation(3).tolist()) for _ in range(300)]
    assert len(set(orders)) == 6
    assert_frequencies(np.unique(orders, axis=0, return_inverse=True)[1], np.ones(6))


def test_permutation_and_choice_take_whole_slices(device):
    x = rl.reshape(rl.arange(12), (2, 6))
    shuffled = Generator(0).permutation(x, axis=1).numpy()
    assert sorted(shuffled.T.tolist()) == x.numpy().T.tolist() != shuffled.T.tolist()
    chosen = Generator(0).choice(x, (2, 2), replace=False, axis=-1).numpy()
    assert chosen.shape == (2, 2, 2) and len(set(chosen[0].flat)) == 4
    assert_array_equal(chosen[1], chosen[0] + 6)


def test_choice_follows_its_weights(device):
    generator = Generator(0)
    assert_frequencies(generator.choice(3, DRAWS, p=[0.1, 0, 0.9]).numpy(), [1, 0, 9])
    pairs = [generator.choice(4, 2, replace=False, p=[1, 0, 3, 6]).tolist() for _ in range(200)]
    assert all(first != second and 1 not in (first, second) for first, second in pairs)
    assert_frequencies([first for first, _ in pairs], [1, 0, 3, 6])


def test_nothing_can_be_drawn(device):
    assert rl.random.normal(size=(0, 3)).numpy().shape == (0, 3)
    assert rl.random.permutation(0).tolist() == rl.random.choice(0, 0).tolist() == []
    assert rl.random.categorical(probs=rl.ones((0, 3))).tolist() == []


def test_a_compiled_categorical_checks_each_call(device):
    draw = rl.compile(lambda probs: rl.random.categorical(probs=probs))
    assert draw(rl.tensor([0.0, 1.0])).item() == 1
    with pytest.raises(ValueError, match="not all zero"):
        draw(rl.tensor([0.0, 0.0])).item()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.seed(-1), ValueError, "-1"),
        (lambda g: g.uniform(2, 1), ValueError, "2 and 1"),
        (lambda g: g.uniform(-3e38, 3e38), ValueError, "finite range"),
        (lambda g: g.uniform((2, 3)), TypeError, "tuple"),
        (lambda g: g.uniform(size=-1), ValueError, "negative"),
        (lambda g: g.uniform(size=(2**40, 2**20)), MemoryError, "allocate"),
        (lambda g: g.normal(0, -1), ValueError, "scale"),
        (lambda g: g.normal(dtype=rl.int32), TypeError, "int32"),
        (lambda g: g.normal(rl.ones((2, 3)), size=3), ValueError, "broadcast to its size"),
        (lambda g: g.normal(rl.ones(2), device="reference"), RuntimeError, "device"),
        (lambda g: g.bernoulli(1.5), ValueError, "1.5"),
        (lambda g: g.integers(0), ValueError, "not empty"),
        (lambda g: g.integers(300, dtype=rl.uint8), ValueError, "uint8"),
        (lambda g: g.categorical(), TypeError, "exactly one"),
        (lambda g: g.categorical(probs=rl.tensor([2.0, -1.0])), ValueError, "negative"),
        (lambda g: g.categorical(logits=rl.tensor([0.0, rl.nan])), ValueError, "finite"),
        (lambda g: g.categorical(probs=rl.ones((2, 3)), size=5), ValueError, "ends in"),
        (lambda g: g.choice(3, 4, replace=False), ValueError, "4 of 3"),
        (lambda g: g.choice(3, 2, replace=False, p=[1, 0, 0]), ValueError, "not zero"),
        (lambda g: g.choice(3, p=[0.5, 0.5]), ValueError, "one weight"),
    ],
)
def test_bad_arguments_raise_at_the_call_and_draw_nothing(call, error, message):
    generator = Generator(0)
    with pytest.raises(error, match=message):
        call(generator)
    assert generator.get_state() == {"key": 0, "counter": 0}


@pytest.mark.parametrize(
    "wrap", [lambda f: f, rl.compile, rl.vmap], ids=["plain", "compile", "vmap"]
)
@pytest.mark.parametrize(
    ("draw", "bad"),
    [
        (lambda p: rl.random.bernoulli(p), 2.0),
        (lambda p: rl.random.bernoulli(p), np.nan),
        (lambda p: rl.random.normal(0.0, p), -1.0),
        (lambda p: rl.random.uniform(p, 1.0), 3.0),
    ],
)
def test_tensor_parameters_are_checked(draw, bad, wrap):
    draw = wrap(draw)
    assert len(draw(rl.tensor([0.0, 1.0], device="reference")).tolist()) == 2
    with pytest.raises(ValueError, match="needs a"):
        draw(rl.tensor([0.5, bad], device="reference"))
