"""Published weights against `transformers`, and `rushlight chat` and LoRA on SmolLM2."""

import re
import subprocess
import sys

import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import rushlight as rl
from examples import lora

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["The lamp went out at nine, and nobody came to mend it.", "Ça va? Splendid!"]


def assert_same_logits(ours, theirs, batch, **more):
    with rl.no_grad(), torch.no_grad():
        logits = ours(**{name: rl.tensor(x.numpy()) for name, x in batch.items()}).numpy()
        expected = theirs(**batch, **more).logits.numpy()
    real = batch["attention_mask"].bool().numpy() if logits.ndim == 3 else ...
    print(f"largest error {abs(logits - expected)[real].max():.1e}")
    assert_allclose(logits[real], expected[real], rtol=0, atol=1e-3)


def test_smollm_matches_on_a_left_padded_batch_and_in_a_conversation():
    ours = rl.models.load(SMOLLM, "auto")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM, padding_side="left")
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    positions = (batch.attention_mask.cumsum(1) - 1).clamp(min=0)
    assert_same_logits(ours, theirs, batch, position_ids=positions)

    chat = rl.models.Chat(ours)
    for text in ("My name is Ada. Say hello.", "What is my name?"):
        messages = [*chat.messages, {"role": "user", "content": text}]
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        assert chat.prompt(text) == prompt.input_ids[0].tolist()
        written = theirs.generate(**prompt, max_new_tokens=12, do_sample=False)
        expected = written[0, prompt.input_ids.shape[1] :]
        assert "".join(chat.reply(text, 12)) == tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    ],
)
def test_an_encoder_and_its_tokenizer_match(name):
    ours = rl.models.load(name)
    theirs = getattr(transformers, type(ours).__name__).from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    assert rl.models.load_tokenizer(name).encode(TEXTS[1]).ids == tokenizer(TEXTS[1]).input_ids
    batch = tokenizer(TEXTS, padding=True, return_token_type_ids=False, return_tensors="pt")
    assert_same_logits(ours, theirs, batch)


MEASURED = """
import re, sys
from pathlib import Path
from rushlight.cli import main

def peak():
    return re.search(r"VmHWM:\\s*(\\d+) kB", Path("/proc/self/status").read_text())[1]

sys.modules.update(torch=None, transformers=None)
before = peak()
assert main(sys.argv[1:]) == 0
print(before, peak())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_chat_needs_no_pytorch_and_little_more_memory_than_the_file():
    command = [sys.executable, "-c", MEASURED, "chat", SMOLLM, "--bits", "8", "--max-tokens", "12"]
    for _ in range(2):  # The first run fills the kernel cache.
        text = subprocess.check_output(command, input="What is the capital of France?\n", text=True)
    *_, before, peak = text.split()
    size = (rl.models.load(SMOLLM, "auto").folder / "model.safetensors").stat().st_size
    print(f"peak {int(peak) * 1024 / 1e6:.0f} MB, of which {int(before) * 1024 / 1e6:.0f} at first")
    assert "Paris" in text
    assert (int(peak) - int(before)) * 1024 < 1.3 * size


def test_the_lora_example_learns_and_its_merged_weights_load_in_transformers(run, tmp_path):
    printed = run(lora, tmp_path, "--steps", 8, "--batch-size", 2)
    lengths, losses = zip(*re.findall(r"length (\d+)  loss (\S+)", printed), strict=True)
    assert len(set(lengths)) > 1 and float(losses[-1]) < float(losses[0]) / 2
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(report.values())
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[0], return_tensors="pt")
    assert_same_logits(rl.models.load(tmp_path), theirs, batch)
