"""A decoder's logits, its cache and `generate`, against NumPy."""

import copy
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn
from rushlight.models.decoding import sessions
from rushlight.models.decoding.sampling import Sampler
from tests.models import tiny

PROMPT = list(range(5, 200, 5))


def written(model, prompt, count, **options):
    return list(model.generate(prompt, count, stop_tokens=(), **options))


def on(model, values):
    return rl.tensor(values, device=model.body.gain.device)


@rl.no_grad()
def test_a_left_padded_batch_goes_on_from_a_cache_that_is_cropped_and_reordered(model, rng):
    ids, mask = rng.integers(256, size=(2, 30)), np.arange(30) >= np.array([[0], [4]])
    expected = [tiny.logits(ids[0]), tiny.logits(ids[1, 4:])]
    cache = model.make_cache(2, 32)
    logits = model(on(model, ids), on(model, mask), cache=cache).numpy()
    assert_allclose(logits[0], expected[0], atol=1e-4)
    assert_allclose(logits[1, 4:], expected[1], atol=1e-4)

    cache.crop(-1)
    cache.reorder([1, 0])
    last = on(model, ids[::-1, -1:])
    with pytest.raises(IndexError, match="attention_mask"):
        model(last, on(model, mask[:, :5]), cache=cache)
    logits = model(last, on(model, mask[::-1]), cache=cache).numpy()
    assert_allclose(logits[:, 0], [expected[1][-1], expected[0][-1]], atol=1e-4)
    assert cache.position.item() == 30


def test_a_few_plans_serve_every_prompt_and_a_token_is_one_run_in_place(folder, counting):
    model = rl.models.load(folder, max_position_embeddings=1024)
    # By then the weights count as constant, which takes new plans once.
    for prompt in (PROMPT * 8, PROMPT[1:]) * 2:
        assert written(model, prompt, 8) == tiny.greedy(prompt, 8)
    tokens = model.generate(PROMPT[7:] * 3, stop_tokens=())
    with counting() as prompt:
        first = next(tokens)
    with counting() as token:
        second = next(tokens)
    assert [first, second] == tiny.greedy(PROMPT[7:] * 3, 2)
    assert (prompt.plans_made, token.plans_made, token.plans_run) == (0, 0, 1)
    cache_bytes = 2 * 1024 * 8 * 4
    copies = [x for x in token.kernels if x.kind != "attention" and x.bytes_moved >= cache_bytes]
    assert not copies


def test_the_cache_grows_up_to_the_end_of_the_context(model, monkeypatch):
    monkeypatch.setattr(sessions, "SHORT_CAPACITY", 20)
    monkeypatch.setattr(sessions, "USUAL_CAPACITY", 40)
    monkeypatch.setattr(sessions, "CHUNK", 16)
    monkeypatch.setattr(sessions, "LONG_CHUNK", 48)
    assert written(model, PROMPT[:18], 5) == tiny.greedy(PROMPT[:18], 5)
    prompt = (PROMPT * 3)[:93]
    assert written(model, prompt, None) == tiny.greedy(prompt, 4)


def test_a_shared_prefix_is_not_computed_again(model, monkeypatch):
    monkeypatch.setattr(sessions, "CHUNK", 8)
    fed, feed = [], sessions.Session._feed
    monkeypatch.setattr(sessions.Session, "_feed", lambda *x: fed.extend(x[1]) or feed(*x))
    written(model, PROMPT, 3)
    for prompt, new in (([*PROMPT[:30], 1, 2, 3], [1, 2, 3]), (PROMPT[:10], PROMPT[9:10])):
        fed.clear()
        assert written(model, prompt, 1) == tiny.greedy(prompt, 1)
        assert fed == new


@pytest.mark.parametrize("change", ["write", "compiled write", "adapter", "hook"])
def test_a_changed_model_reuses_nothing(change, model):
    layer, gains = model.model.layers[0].self_attn.v_proj, [1.0]
    if change == "hook":
        layer.register_forward_hook(lambda _, args, output: output * gains[0])
    elif change == "adapter":
        nn.add_lora(model, rank=32, alpha=32, targets="v_proj")

    @rl.no_grad()
    def negate():
        if change == "adapter":
            layer.lora.A[...] = rl.eye(32, device="reference")
            layer.lora.B[...] = -2 * layer.weight
        else:
            layer.weight[...] = -layer.weight

    before = written(model, PROMPT, 4)
    {"hook": lambda: gains.insert(0, -1.0), "compiled write": rl.compile(negate)}.get(
        change, negate
    )()
    name = "model.layers.0.self_attn.v_proj.weight"
    expected = tiny.greedy(PROMPT, 4, tiny.WEIGHTS | {name: -tiny.WEIGHTS[name]})
    assert written(model, PROMPT, 4) == expected != before


def test_generators_may_take_turns(model):
    prompts = PROMPT, PROMPT[::-1]
    turns = zip(*(model.generate(x, 4, stop_tokens=()) for x in prompts), strict=True)
    assert [*map(list, zip(*turns, strict=True))] == [tiny.greedy(x, 4) for x in prompts]


def test_a_model_that_has_generated_is_copied_and_is_freed_at_once(folder):
    model = rl.models.load(folder).to("reference")
    assert written(model, PROMPT, 2) == written(copy.deepcopy(model), PROMPT, 2)
    gc.disable()
    try:
        body = weakref.ref(model.model)
        del model
        assert body() is None
    finally:
        gc.enable()


def test_it_stops_before_a_stop_token(model):
    free = tiny.greedy(PROMPT, 6)
    assert list(model.generate(PROMPT, 6, stop_tokens=free[3:4])) == free[: free.index(free[3])]
    assert model.stop_tokens == (tiny.END,) and written(model, PROMPT, 0) == []


def test_draws_follow_the_seed(model):
    def drawn(seed):
        rl.random.seed(1)
        return written(model, PROMPT, 5, temperature=2.0, seed=seed)

    assert drawn(3) == drawn(3) != drawn(4)
    assert drawn(None) == drawn(None) != written(model, PROMPT, 5, temperature=2.0)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((1.0, None, 1.0), [1, 4, 2, 0, 3]),
        ((0.5, None, 1.0), [1, 16, 4, 0, 9]),
        ((1.0, 3, 1.0), [0, 4, 2, 0, 3]),
        ((1.0, None, 0.65), [0, 4, 0, 0, 3]),
        ((1.0, 2, 0.5), [0, 1, 0, 0, 0]),
        ((1e-320, 9, 1.0), [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_probabilities(options, expected):
    logits, sampler = np.log(np.float32([1, 4, 2, 1, 3])), Sampler(*options, seed=0)
    logits[3] = -np.inf
    counts = np.bincount([sampler.choose(logits) for _ in range(2000)], minlength=5)
    assert_allclose(counts / 2000, np.divide(expected, sum(expected)), rtol=0.25)


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        ([], {}, "at least one token"),
        ([1] * 97, {}, "97 tokens do not fit the model's context of 96"),
        ([259], {}, "token 259 is not in"),
        ("text", {}, "tokenizer.encode"),
        ([[1, 2]], {}, "flat list"),
        ([1], {"temperature": -1}, "temperature"),
        ([1], {"top_k": 0}, "top_k"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
    ],
)
def test_a_bad_call_raises_at_its_own_line(prompt, options, words, model):
    with pytest.raises((ValueError, TypeError, IndexError), match=words):
        model.generate(prompt, **options)


def test_a_hook_is_heard_at_every_token(model):
    gains = [1.0]
    model.lm_head.register_forward_hook(lambda _, args, logits: logits * gains[0])
    tokens = model.generate(PROMPT, stop_tokens=())
    text = PROMPT + [next(tokens) for _ in range(3)]
    gains[0] = -1.0
    assert next(tokens) == tiny.logits(text)[-1].argmin()
