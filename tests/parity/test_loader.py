"""`DataLoader` takes PyTorch's arguments, and gives its batches."""

import inspect

import numpy as np
import pytest
import torch

from rushlight import data


def test_the_arguments_are_pytorchs():
    ours, theirs = (
        [(x.name, x.kind) for x in inspect.signature(kit.DataLoader).parameters.values()]
        for kit in (data, torch.utils.data)
    )
    assert ours == theirs


OPTIONS = {
    "ready-made": lambda kit: {"batch_size": None},
    "ready-made, changed": lambda kit: {"batch_size": None, "collate_fn": lambda x: x[::-1]},
    "lists of indices": lambda kit: {
        "batch_size": None,
        "sampler": kit.BatchSampler([3, 0, 2], 2, False),
    },
    "tuning": lambda kit: {
        "batch_size": 3,
        "shuffle": None,
        "drop_last": True,
        "pin_memory": True,
        "prefetch_factor": None,
        "persistent_workers": False,
        "worker_init_fn": print,
    },
}


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("name", OPTIONS)
def test_the_batches_are_pytorchs(name):
    def batches(kit, convert):
        table = kit.TensorDataset(convert(np.arange(10).reshape(5, 2)), convert(np.arange(5)))
        loader = kit.DataLoader(kit.Subset(table, [4, 2, 1, 0]), **OPTIONS[name](kit))
        return len(loader), [[column.tolist() for column in batch] for batch in loader]

    assert batches(data, np.asarray) == batches(torch.utils.data, torch.tensor)
