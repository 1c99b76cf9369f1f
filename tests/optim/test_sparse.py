"""Sparse gradients give what dense ones do, at the cost of the rows that they name."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn, optim, train

IDS = np.array([[[1, 7, 1], [0, 3, 7]], [[2, 2, 2], [7, 0, 9]], [[5, 1, 4], [4, 6, 2]]])


def table(sparse, rows=10, width=4):
    rl.random.seed(0)
    return nn.Embedding(rows, width, padding_idx=0, sparse=sparse)


def backward(layer, ids):
    rl.sin(layer(rl.asarray(ids))).sum().backward()


def accumulated(layer, optimizer, ids):
    optimizer.zero_grad(set_to_none=False)
    for shift in range(3):  # More rows in all than the table has.
        backward(layer, (ids + shift) % 10)


def clipped(layer, optimizer, ids):
    layer.zero_grad()
    (layer(ids) * layer(ids[:1])).sum().backward()
    optim.clip_grad_norm_(layer.parameters(), 1.0)
    optim.clip_grad_value_(layer.parameters(), 0.2)


def written(layer, optimizer, ids):
    optimizer.zero_grad()
    backward(layer, ids)
    layer.weight.grad *= 3
    backward(layer, ids[0])
    layer.weight.grad.detach()[8] = 1


def tied(layer, optimizer, ids):
    optimizer.zero_grad()
    backward(layer, ids)
    (layer(ids) @ layer.weight.T).mean().backward()
    backward(layer, ids)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("gradients", [accumulated, clipped, written, tied])
def test_sgd_matches_the_dense_table(gradients, compile):
    def run(sparse):
        def step(ids):
            gradients(layer, optimizer, ids)
            optimizer.step()

        layer = table(sparse)
        optimizer, step = optim.SGD(layer.parameters(), 0.1), rl.compile(step) if compile else step
        for ids in [*IDS, *IDS]:
            step(rl.tensor(ids))
        assert not compile or len(step.traces) <= 2
        return layer.weight.numpy(), layer.weight.grad.numpy()

    assert_allclose(run(True), run(False), atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda x: x, rl.compile, rl.checkpoint])
def test_sparse_adam_moves_the_rows_that_were_named_and_no_others(wrap, device):
    layer = table(True)
    weights, (mean, square) = layer.weight.numpy().astype(float), np.zeros((2, 10, 4))
    optimizer, forward = optim.SparseAdam(layer.parameters(), 0.1), wrap(layer)
    for t, ids in enumerate(IDS, 1):
        optimizer.zero_grad()
        (forward(rl.tensor(ids)) ** 2 * rl.tensor(ids != 2)[..., None]).sum().backward()
        grad, rows = layer.weight.grad.to_dense().numpy(), np.unique(ids)
        optimizer.step()
        mean[rows] = 0.9 * mean[rows] + 0.1 * grad[rows]
        square[rows] = 0.999 * square[rows] + 0.001 * grad[rows] ** 2
        rate = 0.1 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t)
        weights[rows] -= rate * mean[rows] / (np.sqrt(square[rows]) + 1e-8)
    assert_allclose(layer.weight.numpy(), weights, atol=1e-5)


def test_many_repeats_of_an_index_add_up_accurately():
    layer = nn.Embedding.from_pretrained(rl.zeros((3, 2)), freeze=False, sparse=True)
    (layer(rl.ones(1_000_000, dtype=rl.int64)) * 0.1).sum().backward()
    optim.SGD(layer.parameters(), 1.0).step()
    assert_allclose(layer.weight.numpy()[:, 0], [0, -100_000, 0], rtol=1e-7)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("kind", [optim.SGD, optim.SparseAdam])
def test_a_step_copies_no_table(kind, compile, counting):
    def step(ids):
        optimizer.zero_grad()
        for part in ids:
            loss = rl.checkpoint(users)(part) * items(part + 1)
            loss.sum().backward()
        optim.clip_grad_norm_(both, 1.0)
        optimizer.step()
        return loss

    users, items = table(True, 50_000, 16), table(True, 60_000, 16)
    both = [users.weight, items.weight]
    optimizer, step = kind(both), rl.compile(step) if compile else step
    for ids in IDS:
        kept = step(rl.tensor(ids))
    tracemalloc.start()
    with counting() as work:
        kept = step(rl.tensor(IDS[0]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert kept.shape == (3, 16) and peak < users.weight.nbytes / 4
    assert not [x for x in work.kernels if np.prod(getattr(x, "shape", ())) > 10_000]


def test_a_compiled_function_follows_the_table_that_it_is_given():
    @rl.compile
    def fill(weight):
        nn.functional.embedding(rl.arange(2), weight, sparse=True).sum().backward()

    weights = [rl.zeros((3, 1), requires_grad=True) for _ in range(3)]
    for weight in weights:
        fill(weight)
    assert [x.grad.tolist() for x in weights] == [[[1], [1], [0]]] * 3


def test_other_derivatives_are_dense():
    def loss(weight, ids):
        return (nn.functional.embedding(ids, weight, sparse=True) ** 3).sum()

    weight, ids = rl.full((3, 1), 2.0), rl.tensor([[0, 0], [2, 1]])
    each = rl.vmap(lambda row: rl.grad(loss)(weight, row))(ids)
    assert each[..., 0].tolist() == [[24, 0, 0], [0, 12, 12]]
    assert rl.grad(lambda x: rl.grad(loss)(x, ids[0]).sum())(weight).tolist() == [[24], [0], [0]]


@pytest.mark.parametrize(
    ("make", "sparse", "message"),
    [
        (optim.AdamW, True, "AdamW cannot take a sparse gradient"),
        (lambda x: optim.SGD(x, weight_decay=0.1), True, "weight_decay"),
        (optim.SparseAdam, False, "needs sparse gradients"),
    ],
)
def test_a_gradient_of_the_wrong_kind_changes_nothing(make, sparse, message):
    layer = table(sparse)
    optimizer = make(layer.parameters())
    backward(layer, IDS[0])
    with pytest.raises(rl.GradientError, match=message):
        optimizer.step()
    assert not optimizer.state and (layer.weight == table(sparse).weight).all()
    assert (copy.deepcopy(layer).weight.grad == layer.weight.grad).all()


@pytest.mark.parametrize("compile", [False, True])
def test_a_learner_accumulates_and_clips_them(compile, tmp_path):
    def run(sparse):
        layer = table(sparse)
        options = {"accumulate": 2, "clip_norm": 0.5, "compile": compile, "progress": False}
        optimizer = optim.Adagrad(layer.parameters(), 0.1)
        learner = train.Learner(
            layer, nn.MSELoss(), optimizer, folder=tmp_path / str(sparse), **options
        )
        learner.fit([(ids, rl.ones((2, 3, 4))) for ids in IDS], epochs=2)
        assert layer.weight.grad.is_sparse == sparse
        return layer.weight.numpy()

    assert_allclose(run(True), run(False), atol=1e-5)


@pytest.mark.parametrize("compile", [False, True])
def test_a_table_and_a_head_train_with_their_own_optimizers_and_resume(compile, tmp_path):
    def parts():
        model = nn.Sequential(table(True), nn.Linear(4, 1))
        return model, optim.SparseAdam(model[0].parameters()), optim.Adam(model[1].parameters())

    batches = [(rl.tensor(ids), rl.ones((2, 3, 1))) for ids in IDS]
    for epochs in (1, 3):
        model, *optimizers = parts()
        both = optim.Combined(*optimizers)
        options = {
            "step_scheduler": optim.lr_scheduler.ExponentialLR(both, 1.5),
            "compile": compile,
        }
        learner = train.Learner(
            model, nn.MSELoss(), both, folder=tmp_path, progress=False, **options
        )
        learner.fit(batches, epochs=epochs, resume=True)

    expected, *optimizers = parts()
    for ids, target in batches * 3:
        expected.zero_grad()
        nn.functional.mse_loss(expected(ids), target).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 1.5
    for ours, theirs in zip(model.parameters(), expected.parameters(), strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)
