"""The sentence similarity example on the published weights, against `transformers`."""

import torch
from numpy.testing import assert_allclose
from transformers import AutoModel, AutoTokenizer

import rushlight as rl
from examples import sentence_similarity as example


def test_a_padded_batch_matches():
    sentences = [*example.SENTENCES[:2], "", "Ça va? 你好", "far too long " * 100]
    model, tokenizer = rl.models.load(example.MODEL), rl.models.load_tokenizer(example.MODEL)
    vectors = example.embed(model, tokenizer, sentences).numpy()

    batch = AutoTokenizer.from_pretrained(example.MODEL)(
        sentences, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    with torch.no_grad():
        expected = AutoModel.from_pretrained(example.MODEL)(**batch).last_hidden_state
    counted = batch.attention_mask[..., None]
    means = (expected * counted).sum(1) / counted.sum(1)

    with rl.no_grad():
        features = model(**{name: rl.tensor(x.numpy()) for name, x in batch.items()}).numpy()
    assert_allclose(features, expected.numpy(), rtol=0, atol=1e-3)
    assert_allclose(vectors, torch.nn.functional.normalize(means).numpy(), rtol=0, atol=1e-5)


def test_the_script_ranks_by_meaning_and_not_by_shared_words(run):
    question, best, *others = run(example).splitlines()
    assert "shirt" in question and "Soak the fabric" in best and len(others) == 3
