"""The GPT-2 example on the published weights, against `transformers`."""

import math
import subprocess
import sys
from pydoc_data.topics import topics

import pytest
import torch
from numpy.testing import assert_allclose
from transformers import GPT2LMHeadModel

import rushlight as rl
from examples import gpt2
from rushlight.nn import functional as F

PROMPT = "When the ferry finally reached the island, the first thing she noticed was"
PAGE_TOKENS = 700


@pytest.fixture(scope="module")
def pretrained():
    return rl.models.load(gpt2.MODEL), rl.models.load_tokenizer(gpt2.MODEL)


@pytest.fixture(scope="module")
def theirs():
    return GPT2LMHeadModel.from_pretrained(gpt2.MODEL).eval().requires_grad_(False)


def test_logits_match(pretrained, theirs):
    model, tokenizer = pretrained
    ids = tokenizer.encode(PROMPT).ids
    batch = [ids, ids[::-1]]
    with rl.no_grad():
        ours = model(rl.tensor(batch)).numpy()
    assert_allclose(ours, theirs(torch.tensor(batch)).logits.numpy(), rtol=0, atol=1e-3)


def test_fifty_greedy_tokens_are_identical(pretrained, theirs):
    model, tokenizer = pretrained
    for text, count in ((PROMPT, 50), ("A second and shorter one", 8)):
        ids = tokenizer.encode(text).ids
        expected = theirs.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
        assert list(model.generate(ids, count)) == expected[0, len(ids) :].tolist()


def test_int8_keeps_the_perplexity_of_a_page_within_two_percent(pretrained):
    model, tokenizer = pretrained
    # The prose of Python's own manual, on objects, values and types.
    page = rl.tensor(tokenizer.encode(" ".join(topics["objects"].split())).ids[:PAGE_TOKENS])
    assert len(page) == PAGE_TOKENS

    @rl.no_grad()
    def perplexity(model):
        return math.exp(F.cross_entropy(model(page[None, :-1])[0], page[1:]).item())

    exact, rounded = perplexity(model), perplexity(rl.models.load(gpt2.MODEL, bits=8))
    print(f"perplexity {exact:.3f} in float32, {rounded:.3f} in int8")
    assert exact < 100
    assert 0 < abs(rounded / exact - 1) < 0.02


MEASURED = """
import re, sys
from pathlib import Path
from examples import gpt2
gpt2.main()
print(re.search(r"VmHWM:\\s*(\\d+) kB", Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_loading_and_generating_peak_under_one_and_a_half_times_the_weights(
    pretrained, pytestconfig
):
    command = [sys.executable, "-c", MEASURED, "--tokens", "50", "--temperature", "0"]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=600)
    *words, kilobytes = printed.split()
    weights = sum(x.size * x.dtype.itemsize for x in pretrained[0].parameters())
    print(f"peak {int(kilobytes) * 1024 / 1e6:.0f} MB for weights of {weights / 1e6:.0f} MB")
    assert len(words) > 30
    assert int(kilobytes) * 1024 < 1.5 * weights


def test_the_script_samples_repeatably_in_int8(run):
    command = gpt2, "Café “au lait” is", "--int8", "--tokens", "12"
    text = run(*command)
    assert text.startswith("Café “au lait” is") and len(text.split()) > 8
    assert run(*command) == text


def test_the_script_refuses_more_than_the_context(run, capsys):
    with pytest.raises(SystemExit):
        run(gpt2, "--tokens", "1024")
    assert "1024 fit" in capsys.readouterr().err
