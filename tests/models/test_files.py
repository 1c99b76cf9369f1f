"""Loading and saving a model's folder."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import rushlight as rl
from rushlight import nn
from tests.models import tiny

IDS, NORM = [3, 1, 4, 1, 5], "model.norm.weight"


@pytest.fixture(autouse=True)
def _compile_nothing():
    before = rl.get_default_device()
    rl.set_default_device("reference")
    yield
    rl.set_default_device(before)


@rl.no_grad()
def logits(model):
    return model(rl.tensor([IDS]))[0].numpy()


def test_16_bit_files_are_widened_or_kept_and_nothing_else_is_rounded(tmp_path):
    halves = {name: x.astype(rl.bfloat16.numpy) for name, x in tiny.WEIGHTS.items()}
    tiny.publish(tmp_path, halves)
    for dtype, stored in ((None, rl.float32), ("auto", rl.bfloat16), (rl.float16, rl.float16)):
        model = rl.models.load(tmp_path, dtype)
        assert {x.dtype for x in model.parameters() if x.ndim == 2} == {stored}
        assert model.lm_head.weight is model.model.embed_tokens.weight and not model.training
        assert_allclose(logits(model), tiny.logits(IDS, halves), atol=1e-4)
    error = abs(logits(rl.models.load(tmp_path, rl.bfloat16)) - logits(model)).max()
    assert 1e-4 < error < 0.2


def test_loading_draws_no_random_numbers(folder):
    before = rl.random.default_generator.get_state()
    rl.models.load(folder)
    assert rl.random.default_generator.get_state() == before


@pytest.mark.parametrize(("bits", "error"), [(8, 0.05), (4, 0.5)])
def test_a_quantised_model_is_close_and_is_saved_as_floats(bits, error, folder):
    model, expected = rl.models.load(folder, bits=bits), tiny.logits(IDS)
    assert all(x.ndim == 1 for x in model.parameters())
    assert 0 < np.linalg.norm(logits(model) - expected) < error * np.linalg.norm(expected)
    rl.models.save(model, folder / "saved")
    saved = load_file(folder / "saved/model.safetensors")
    assert saved.keys() == tiny.WEIGHTS.keys()
    assert_array_equal(saved["model.embed_tokens.weight"], model.lm_head.weight.numpy())


@pytest.mark.parametrize("dtype", ["auto", rl.bfloat16, rl.float16], ids=str)
def test_a_model_loaded_in_16_bits_can_be_quantised_and_adapted(dtype, tmp_path):
    halves = {name: x.astype(rl.bfloat16.numpy) for name, x in tiny.WEIGHTS.items()}
    tiny.publish(tmp_path, halves)
    model, expected = nn.quantize(rl.models.load(tmp_path, dtype)), tiny.logits(IDS, halves)
    assert all(x.ndim == 1 for x in model.parameters())
    assert model.lm_head.int8 is model.model.embed_tokens.int8
    quantised = logits(model)
    rl.models.save(model, tmp_path / "saved")
    merged = logits(nn.merge_lora(nn.add_lora(model)))
    for found in (quantised, merged, logits(rl.models.load(tmp_path / "saved"))):
        assert found.dtype == np.float32
        assert 0 < np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


def test_saving_merges_adapters_in_the_file_only_and_may_replace_the_source(folder):
    model = nn.add_lora(rl.models.load(folder), targets=["q_proj", "lm_head"])
    for name, parameter in model.named_parameters():
        if name.endswith("lora.B"):
            nn.init.normal_(parameter, std=0.1)
    expected = logits(model)
    rl.models.save(model, folder)
    assert_array_equal(logits(model), expected)
    again = rl.models.load(folder)
    assert_allclose(logits(again), expected, atol=1e-4)
    assert rl.models.Chat(again).prompt("hi")[0] == tiny.START


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "mamba"}, "model_type is 'mamba', but what is implemented is 'llama'"),
        ({"architectures": ["MistralForGuessing"]}, "architectures"),
        ({"hidden_act": "mish"}, "hidden_act is 'mish'"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "rope_scaling.rope_type is 'longrope'"),
        ({"rope_parameters": {"mscale": 2}}, "'rope_parameters.mscale' is not implemented"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"bits": 4}}, "'quantization_config' is not implemented"),
        ({"final_logit_softcapping": 30}, "'final_logit_softcapping' is not implemented"),
        ({"hidden_size": None}, "lacks the setting hidden_size"),
        ({"hidden_size": "32"}, "hidden_size is '32', but must be a whole number"),
        ({"num_key_value_heads": 3}, "must divide 4"),
        ({"intermediate_size": 48}, r"has the shape \(64, 32\), but its config needs \(48, 32\)"),
        ({"tie_word_embeddings": False}, "lack 'lm_head.weight'"),
    ],
)
def test_a_setting_is_refused_by_name_in_one_line(settings, words, tmp_path):
    with pytest.raises(ValueError, match=words) as caught:
        rl.models.load(tiny.publish(tmp_path, **settings))
    assert "\n" not in str(caught.value)


def test_a_setting_can_be_replaced_or_removed(tmp_path):
    model = rl.models.load(tiny.publish(tmp_path, novel=1), novel=None, max_position_embeddings=7)
    assert model.context == 7


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"model.layers.1.mlp.up_proj.weight": np.zeros(1)}, "no place for the tensor"),
        ({"lm_head.weight": np.zeros((259, 32), np.float32)}, "differ"),
        ({NORM: np.ones(32, np.int8)}, "stored as I8"),
    ],
)
def test_weights_that_do_not_fit_are_refused(more, words, tmp_path):
    with pytest.raises(rl.io.FileFormatError, match=words):
        rl.models.load(tiny.publish(tmp_path, tiny.WEIGHTS | more))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_missing_or_cut_file_is_named(name, folder):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(rl.io.FileFormatError, match=name):
        rl.models.load(folder)
    (folder / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"it has no {name}"):
        rl.models.load(folder)


def test_shards_load_and_a_missing_one_is_named(folder):
    (folder / "model.safetensors").unlink()
    places = {name: f"{name == NORM}.safetensors" for name in tiny.WEIGHTS}
    for shard in set(places.values()):
        save_file({k: x for k, x in tiny.WEIGHTS.items() if places[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert_allclose(logits(rl.models.load(folder)), tiny.logits(IDS), atol=1e-4)
    (folder / "True.safetensors").unlink()
    with pytest.raises(rl.io.FileFormatError, match="True.safetensors"):
        rl.models.load(folder)


def test_an_encoder_gets_a_new_head_and_keeps_it(tmp_path):
    from rushlight.models.config import Config
    from rushlight.models.families.bert import BertForMaskedLM

    sizes = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
    config = {"model_type": "bert", "num_attention_heads": 2} | {x: tiny.CONFIG[x] for x in sizes}
    base = BertForMaskedLM(Config(config | {"architectures": ["BertForMaskedLM"]}, "test"))
    base.folder = tmp_path
    rl.models.save(base, tmp_path)

    model = rl.models.load(tmp_path, num_labels=3)
    assert logits(model).shape == (3,) and model.classifier.weight.std(correction=0) > 0.01
    assert_array_equal(logits(model.bert), logits(base.bert.eval()))
    rl.models.save(model, tmp_path)
    for settings in ({}, {"num_labels": 3}):
        assert_array_equal(logits(rl.models.load(tmp_path, **settings)), logits(model))
    assert logits(rl.models.load(tmp_path, num_labels=5)).shape == (5,)
