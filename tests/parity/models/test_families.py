"""Every architecture and setting, on small random models, against `transformers`."""

import json

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn

SIZES = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
LLAMA = SIZES | {"intermediate_size": 64, "num_key_value_heads": 2, "max_position_embeddings": 64}
STRETCHED = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 16}
DECODERS = {
    "llama": ("Llama", LLAMA),
    "tied, with biases": (
        "Llama",
        LLAMA | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
    **{
        kind: ("Llama", LLAMA | {"rope_parameters": {"rope_type": kind, **rope}})
        for kind, rope in {
            "linear": {"rope_theta": 100.0, "factor": 4.0},
            "dynamic": {"rope_theta": 100.0, "factor": 4.0},
            "llama3": STRETCHED | {"low_freq_factor": 0.5, "high_freq_factor": 2.0},
            "yarn": STRETCHED,
        }.items()
    },
    "mistral": ("Mistral", LLAMA | {"sliding_window": 5}),
    "mistral, no window": ("Mistral", LLAMA | {"sliding_window": None, "head_dim": 16}),
    "qwen2": (
        "Qwen2",
        LLAMA | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    ),
    "qwen3": ("Qwen3", LLAMA | {"head_dim": 16, "tie_word_embeddings": True}),
    "gpt2": ("GPT2", SIZES | {"n_positions": 64, "scale_attn_by_inverse_layer_idx": True}),
}
ENCODERS = {"Bert": SIZES | {"intermediate_size": 64}, "DistilBert": SIZES | {"hidden_dim": 64}}
HEADS = "Model ForMaskedLM ForSequenceClassification ForTokenClassification ForQuestionAnswering"


def published(family, head, settings, folder, **options):
    """A model in which every parameter matters, and its files."""
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**settings)
    model = getattr(transformers, family + head)(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) * 0.2
    model.save_pretrained(folder, **options)
    return model


def decoder(case, folder, **options):
    family, settings = DECODERS[case]
    head = "LMHeadModel" if family == "GPT2" else "ForCausalLM"
    return published(family, head, settings, folder, **options)


def assert_close(ours, theirs):
    assert_allclose(np.asarray(ours), theirs.detach().numpy(), rtol=0, atol=1e-3)


@pytest.mark.parametrize("case", DECODERS)
@rl.no_grad()
def test_a_decoder_matches(case, tmp_path, rng):
    theirs, ours = decoder(case, tmp_path), rl.models.load(tmp_path)
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    ids = rng.integers(3, 96, (2, 20))
    assert_close(ours(rl.tensor(ids)), theirs(torch.tensor(ids)).logits)

    # A row that is padded on the left gives what it would alone.
    mask = np.arange(20) >= np.array([[0], [7]])
    padded = ours(rl.tensor(ids), attention_mask=rl.tensor(mask)).numpy()
    assert_close(padded[1:, 7:], theirs(torch.tensor(ids[1:, 7:])).logits)

    written = theirs.generate(
        torch.tensor(ids[:1]), max_new_tokens=20, do_sample=False, eos_token_id=None
    )
    assert list(ours.generate(ids[0], 20, stop_tokens=())) == written[0, 20:].tolist()


def test_the_layout_of_version_4_and_shards_load(tmp_path, rng):
    theirs, ids = decoder("llama3", tmp_path, max_shard_size="20KB"), rng.integers(96, size=(2, 20))
    config = json.loads((tmp_path / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    with rl.no_grad():
        assert_close(rl.models.load(tmp_path)(rl.tensor(ids)), theirs(torch.tensor(ids)).logits)


@pytest.mark.parametrize("head", HEADS.split())
@pytest.mark.parametrize("family", ENCODERS)
@rl.no_grad()
def test_an_encoder_matches_and_is_saved_whole(family, head, tmp_path, rng):
    theirs = published(
        family, head, ENCODERS[family] | {"num_labels": 2 + ("Cl" in head)}, tmp_path
    )
    ours = rl.models.load(tmp_path)
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    batch = {"input_ids": rng.integers(96, size=(2, 9)), "attention_mask": np.tri(2, 9, 7, int)}
    if family == "Bert":
        batch["token_type_ids"] = rng.integers(2, size=(2, 9))
    outputs = ours(**{name: rl.tensor(x) for name, x in batch.items()})
    rl.models.save(ours, tmp_path / "saved")
    again, report = type(theirs).from_pretrained(tmp_path / "saved", output_loading_info=True)
    assert not any(report.values())
    for model in (theirs, again):
        expected = model(**{name: torch.tensor(x) for name, x in batch.items()}).to_tuple()
        for x, y in zip(outputs if type(outputs) is tuple else [outputs], expected, strict=False):
            assert_close(x, y)


def test_a_new_head_loads_in_transformers(tmp_path, rng):
    published("Bert", "ForMaskedLM", ENCODERS["Bert"], tmp_path)
    ours, ids = rl.models.load(tmp_path, num_labels=3), rng.integers(96, size=(2, 9))
    rl.models.save(ours, tmp_path)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert_close(ours(rl.tensor(ids)).detach(), theirs(torch.tensor(ids)).logits)


def test_gradients_match(tmp_path, rng):
    theirs = decoder("qwen3", tmp_path).requires_grad_(True)
    ours, ids = rl.models.load(tmp_path), rng.integers(96, size=(2, 20))
    theirs(torch.tensor(ids), labels=torch.tensor(ids)).loss.backward()
    logits = ours(rl.tensor(ids))[:, :-1]
    nn.functional.cross_entropy(logits.flatten(0, 1), rl.tensor(ids[:, 1:]).flatten()).backward()
    for name, parameter in ours.named_parameters():
        assert_allclose(parameter.grad.numpy(), theirs.get_parameter(name).grad, atol=1e-5)


@pytest.mark.parametrize(
    ("case", "options", "targets"),
    [
        ("gpt2", {}, None),
        ("qwen3", {}, ["q_proj", "lm_head"]),
        ("qwen3", {"bits": 8}, None),
        ("llama", {"dtype": rl.bfloat16}, None),
    ],
)
@rl.no_grad()
def test_merged_adapters_load_in_transformers(case, options, targets, tmp_path, rng):
    decoder(case, tmp_path)
    ours = nn.add_lora(rl.models.load(tmp_path, **options), rank=2, alpha=2, targets=targets)
    for name, parameter in ours.named_parameters():
        if name.endswith("lora.B"):
            nn.init.normal_(parameter, std=0.1)
    rl.models.save(nn.merge_lora(ours), tmp_path / "merged")
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "merged", dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values())
    ids = rng.integers(96, size=(2, 20))
    logits = rl.models.load(tmp_path / "merged")(rl.tensor(ids))
    assert_close(logits, theirs(torch.tensor(ids)).logits)
    # Narrow layers round their inputs too, which those of the saved model do not.
    assert abs(ours(rl.tensor(ids)) - logits).max() < (0.1 if options else 1e-3)
