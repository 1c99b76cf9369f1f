"""What the ranks run: `python -m tests.parity.mpi.programs NAME FOLDER [ARGUMENT]`."""

import signal
import sys
from pathlib import Path

import numpy as np

import rushlight as rl
from rushlight import data, distributed, nn, optim, train
from rushlight.distributed import parallel, rank, world_size
from tests.train import problem


class Branched(nn.Module):
    def __init__(self):
        super().__init__()
        self.used = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
        self.unused = nn.Linear(2, 2)

    def forward(self, x):
        return self.used(x)


def model_and_optimizer():
    rl.random.seed(rank())  # Only the broadcast can make the ranks agree.
    model = Branched()
    return model, optim.SGD(model.parameters(), lr=0.2, momentum=0.9, weight_decay=0.01)


def plain_loop(folder):
    parallel.BUCKET_BYTES = 200
    module, optimizer = model_and_optimizer()
    model = distributed.DataParallel(module)
    dataset = data.TensorDataset(*problem.columns(48))
    loader = data.DataLoader(
        dataset, 8 // world_size(), sampler=distributed.DistributedSampler(dataset)
    )
    for _ in range(3):
        batches = iter(loader)
        for first, second in zip(batches, batches, strict=True):
            optimizer.zero_grad()
            with model.no_sync():
                nn.functional.cross_entropy(model(first[0]), first[1]).backward()
            nn.functional.cross_entropy(model(second[0]), second[1]).backward()
            optim.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
    rl.save({"model": module.state_dict()}, folder / f"rank{rank()}")


def sparse_table(folder):
    rl.random.seed(rank())
    table = nn.Embedding(12, 3, sparse=True)
    model, optimizer = distributed.DataParallel(table), optim.SparseAdam(table.parameters(), 0.1)
    for ids in rl.arange(24).reshape(3, 8) * 5 % 11 // 2:
        optimizer.zero_grad()
        rl.sin(model(ids[rank() :: world_size()])).mean().backward()
        optimizer.step()
    rl.save({"model": table.state_dict()}, folder / f"rank{rank()}")


def learner(folder, variant):
    model, optimizer = model_and_optimizer()
    # The last batch has one item, so one rank has none.
    dataset = data.TensorDataset(*problem.columns(48 if variant == "sampler" else 43))
    loader = data.DataLoader(dataset, 7, shuffle=True)
    if variant == "list":
        loader = list(data.DataLoader(dataset, 7))
    elif variant == "sampler":
        loader = data.DataLoader(
            dataset, 8 // world_size(), sampler=distributed.DistributedSampler(dataset)
        )
    learner = train.Learner(
        model,
        nn.CrossEntropyLoss(),
        optimizer,
        metrics=[train.Accuracy(), train.AUROC()],
        accumulate=2,
        clip_norm=0.5,
        folder=folder / "run",
        compile=variant == "compile",
    )
    history = learner.fit(loader, data.DataLoader(dataset, 6), epochs=3)
    rl.save({"model": model.state_dict(), "history": history}, folder / f"rank{rank()}")


def padded(folder, variant):
    rl.random.seed(0)
    model = nn.Conv1d(2, 3, 1)
    dataset = data.TensorDataset(*problem.padded_columns())
    # Of nine items the last batch has one, so a rank has none, or one that its sampler repeats.
    batches, valid = data.DataLoader(dataset, 2), data.DataLoader(dataset, 4)
    if variant == "sampler":
        batches, valid = (
            data.DataLoader(
                dataset, size // world_size(), sampler=distributed.DistributedSampler(dataset)
            )
            for size in (2, 6)
        )
    weighted = nn.CrossEntropyLoss(rl.tensor([0.2, 1.0, 5.0]))
    learner = train.Learner(
        model,
        weighted if variant == "layer" else problem.mixed_loss,
        optim.SGD(model.parameters(), lr=0.5),
        metrics=[train.Accuracy()],
        accumulate=1 if variant == "layer" else 3,
        folder=folder / "run",
        compile=variant == "compile",
    )
    history = learner.fit(batches, valid, epochs=3)
    rl.save({"model": model.state_dict(), "history": history}, folder / f"rank{rank()}")


def placed(folder, size):
    assert world_size() == int(size)
    assert distributed.all_gather(rank()) == list(range(int(size)))


def interrupted(folder, step):
    class Interrupt(train.Callback):
        def on_step_end(self, learner, loss):
            if rank() == 1 and learner.position.step == int(step):
                signal.raise_signal(signal.SIGTERM)

    problem.learner(folder, callbacks=[Interrupt()]).fit(*problem.loaders(), epochs=3, resume=True)
    draws = distributed.all_gather(rl.random.uniform().item())
    assert draws[0] != draws[1], "the ranks would share dropout masks"


def unseeded_split(folder):
    part, _ = data.random_split(data.TensorDataset(*problem.columns()), [0.5, 0.5])
    problem.learner(folder).fit(data.DataLoader(part, 8), epochs=1)


def collectives(_):
    distributed.collectives.MESSAGE_BYTES = 16  # As an array of gigabytes would be, each is cut.
    own = rl.arange(9.0) * (rank() + 1)
    parallel.broadcast_tensors([own])
    assert own.tolist() == list(range(9))

    mine = np.arange(6).reshape(2, 3) + 10 * rank()
    both = np.stack([mine - 10 * rank(), mine + 10 * (1 - rank())])
    for dtype in (rl.float32, rl.bfloat16, rl.float64, rl.int64):
        for op in ("sum", "max", "min") if dtype is rl.int64 else ("sum", "mean"):
            x = rl.tensor(mine, dtype=dtype).T
            assert distributed.all_reduce(x, op) is x and x.dtype is dtype
            assert x.tolist() == getattr(both, op)(axis=0).T.tolist()
    assert distributed.broadcast(rl.tensor(mine), root=1).tolist() == both[1].tolist()

    model = nn.ModuleList([nn.Linear(1, 1), nn.Linear(1, 1)])
    model[rank()](rl.ones((4, 1))).sum().backward()
    parallel.reduce_gradients(model.parameters())
    assert [x.grad.item() for x in model.parameters()] == [2] * 4


def threads(_):
    before = rl.get_num_threads()
    rank()
    assert rl.get_num_threads() == max(before // 2, 1)


def failing(_, how):
    if rank() == 1 and how == "raises":
        raise ZeroDivisionError("rank 1 gives up")
    if rank() == 1 and how == "exits":
        sys.exit(3)
    if rank() == 1 and how == "dies":
        signal.raise_signal(signal.SIGKILL)
    distributed.DataParallel(nn.Linear(2, 2 + rank()))


if __name__ == "__main__":
    name, folder, *arguments = sys.argv[1:]
    globals()[name](Path(folder), *arguments)
