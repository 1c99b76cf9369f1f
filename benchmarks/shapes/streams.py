"""Rows that call one step on a stream of batches, and the speed-up that each aims for.

To profile one:

    step, batches = STREAMS["graph network"].start()
    for batch in batches:
        step(*batch)
"""

import importlib
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.harness import AGREEMENT
from benchmarks.shapes import loops, ppo
from benchmarks.shapes.loops import CLASSES, FEATURES
from benchmarks.workloads import MINILM_ONNX

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = MINILM_ONNX, "onnx/model.onnx"
QUANTISED_MINILM = MINILM_ONNX, "onnx/model_quantized.onnx"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# Training magnifies rounding, so only this many of a loop's first results are compared.
TRAINING_CHECKS = 3


@dataclass(frozen=True)
class Stream:
    name: str
    target: float
    # `(lib, wrap) -> step`, as in `loops`.
    build: Callable
    # It yields the arguments of each call, given a generator.
    batches: Callable
    peer: str = "pytorch"
    # How many of the first results must agree; all, if `None`.
    checks: int | None = TRAINING_CHECKS
    # The most by which they may differ, as a share of the largest.
    agreement: float = AGREEMENT
    # What makes one time of the calls' times.
    summary: Callable = statistics.median
    # The `(model, file)` pairs that it needs from Hugging Face.
    files: tuple[tuple[str, str], ...] = ()
    # Whether it has a second row, of `rl.compile` against the plain loop.
    compiles: bool = True

    def start(self, library="rushlight", compiled=False, seed=0):
        """A new step function, and the list of its calls' arguments."""
        lib = importlib.import_module(f"benchmarks.libraries.{library}")
        step = self.build(lib, lib.compile if compiled else loops.plain)
        return step, list(self.batches(np.random.default_rng(seed)))


def _distinct(rng, lowest, highest, count=None):
    return rng.permutation(np.arange(lowest, highest + 1))[:count].tolist()


def _graphs(rng):
    counts = _distinct(rng, 700, 900, 120), _distinct(rng, 1500, 1900, 120)
    for nodes, edges in zip(*counts, strict=True):
        x = rng.standard_normal((nodes, FEATURES), np.float32)
        yield rng.integers(CLASSES, size=nodes), x, *rng.integers(nodes, size=(2, edges))


def _padded(rng, longest, vocabulary):
    """Labels and tokens of 8 texts."""
    lengths = np.append(rng.integers(longest // 2, longest, size=7), longest)
    tokens = rng.integers(1, vocabulary, size=(8, longest))
    return rng.integers(CLASSES, size=8), tokens * (np.arange(longest) < lengths[:, None])


def _epoch(rng):
    # There are only 81 lengths, so the last 19 batches meet one again.
    for longest in _distinct(rng, 20, 100) + _distinct(rng, 20, 100, 19):
        yield _padded(rng, longest, 1000)


def _pairs(rng):
    for pair in np.reshape(_distinct(rng, 12, 36, 24), (-1, 2)):
        yield [_padded(rng, longest, 30522) for longest in pair]


def _prompts(rng, lowest, highest):
    for length in _distinct(rng, lowest, highest):
        yield (rng.integers(2000, 20000, size=(1, length)),)


def _texts(rng):
    for (tokens,) in _prompts(rng, 10, 70):
        others = {"attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
        yield ({"input_ids": tokens, **others},)


def _phonemes(rng):
    scales = np.float32([0, 1, 0])  # The usual pace, and no noise, so that the sounds agree.
    for length in _distinct(rng, 20, 60, 16):
        phonemes = rng.integers(14, 60, size=(1, length))
        yield ({"input": phonemes, "input_lengths": np.array([length]), "scales": scales},)


def _scripts(rng):
    for number in range(16):
        yield (rng.integers(2, size=ppo.ROLLOUT) if number < TRAINING_CHECKS else None,)


def _onnx(name, file, batches, target=0.8, **settings):
    def build(lib, wrap):
        return lib.onnx_model(hf_hub_download(*file), wrap)

    return Stream(
        name, target, build, batches, peer="onnxruntime", checks=None, files=(file,), **settings
    )


_ROWS = [
    Stream("graph network", 0.8, loops.graph_network, _graphs),
    Stream("small encoder, first epoch", 1.0, loops.small_encoder, _epoch, summary=sum),
    Stream("MiniLM-sized, accumulating", 1.3, loops.accumulating_encoder, _pairs),
    Stream(
        "SmolLM2, first token",
        1.3,
        lambda lib, wrap: lib.first_token(SMOLLM, wrap),
        partial(_prompts, lowest=32, highest=48),
        checks=None,
        files=((SMOLLM, "config.json"), (SMOLLM, "model.safetensors")),
    ),
    _onnx("ONNX MiniLM", MINILM, _texts),
    # One level that rounds the other way moves results by a few percent, in ONNX Runtime too.
    _onnx("Quantised ONNX MiniLM", QUANTISED_MINILM, _texts, target=1.0, agreement=0.1),
    # The length of the sound depends on computed values, which `rl.compile` refuses.
    _onnx("ONNX Piper", PIPER, _phonemes, compiles=False),
    Stream("PPO on CartPole", 0.8, ppo.iteration, _scripts, compiles=False),
]
STREAMS = {row.name: row for row in _ROWS}
