"""A compiled function does not freeze state that another library keeps."""

import numpy as np
import pytest
import scipy.stats
import torch

import rushlight as rl


@pytest.mark.parametrize(
    "read",
    [
        lambda held: held.item(),
        float,
        lambda held: float(held * 1),
        lambda held: rl.tensor(np.array(held.numpy())),
        lambda held: rl.from_dlpack(held) * 1,
    ],
)
def test_a_pytorch_tensor_is_read_at_each_call(read):
    held = torch.tensor(2.0)
    f, x = rl.compile(lambda x: x * read(held)), rl.tensor(1.0)
    assert [f(x).item() for _ in range(3)] == [2, 2, 2]
    held.add_(1)
    assert f(x).item() == 3


@pytest.mark.parametrize("draw", [lambda: torch.rand(()).item(), lambda: scipy.stats.norm.rvs()])
def test_the_draws_of_other_libraries_are_new_at_each_call(draw):
    torch.manual_seed(0), np.random.seed(0)
    f, x = rl.compile(lambda x: x * float(draw())), rl.tensor(1.0)
    assert len({f(x).item() for _ in range(5)}) == 5
