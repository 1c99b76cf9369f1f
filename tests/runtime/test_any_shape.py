"""Shapes that never repeat take a handful of plans, flat memory, and give the same bits."""

import gc
import sys
import warnings
from copy import deepcopy

import numpy as np
import pytest

import rushlight as rl
from rushlight.backends.cpu import jit
from rushlight.runtime import cache
from rushlight.runtime.execution import counters
from tests.programs.program import default_device
from tests.runtime.changing import NETWORKS, Training

SHAPES = np.random.default_rng(0).permutation(200).tolist()


def blocks():
    gc.collect()
    return sys.getallocatedblocks()


@pytest.mark.parametrize("name", NETWORKS)
def test_200_shapes_take_a_handful_of_plans_and_few_kernels(name):
    training = Training(name)
    training.losses(SHAPES[:1])
    plans, kernels = counters.plans_made, jit.routine.cache_info().misses
    training.losses(SHAPES[1:])
    assert counters.plans_made - plans <= 4
    assert jit.routine.cache_info().misses - kernels <= 40


@pytest.mark.parametrize("name", NETWORKS)
def test_a_new_shape_leaves_only_small_entries_in_bounded_caches(name, monkeypatch):
    monkeypatch.setattr(cache, "MAX_PROGRAMS", 16)
    training = Training(name)
    training.losses(SHAPES[:30])
    # Keeping each shape's program would take well over a thousand of Python's blocks.
    before = blocks()
    training.losses(SHAPES[30:70])
    assert blocks() - before < 40 * 600


@pytest.mark.parametrize("name", NETWORKS)
def test_bound_plans_agree_with_the_reference(name, device):
    found = Training(name).losses(SHAPES[:6])
    with default_device("reference"):
        expected = Training(name).losses(SHAPES[:6])
    np.testing.assert_allclose(found, expected, rtol=2e-4)


@pytest.mark.parametrize("wrap", [lambda step: step, rl.compile], ids=["plain", "compiled"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(name, wrap):
    unbroken = Training(name, wrap)
    unbroken.losses(SHAPES[:10])
    state = [deepcopy(x.state_dict()) for x in (unbroken.model, unbroken.optimizer)]
    rl.random.seed(1)
    expected = unbroken.losses(SHAPES[10:13])

    cache.clear()
    resumed = Training(name, wrap)
    resumed.model.load_state_dict(state[0])
    resumed.optimizer.load_state_dict(state[1])
    rl.random.seed(1)
    assert resumed.losses(SHAPES[10:13]) == expected
    for x, y in zip(resumed.model.parameters(), unbroken.model.parameters(), strict=True):
        assert x.detach().numpy().tobytes() == y.detach().numpy().tobytes()


def test_a_compiled_step_takes_new_shapes_without_plans_or_warnings():
    training = Training("GraphNetwork", rl.compile)
    training.losses(SHAPES[:20])
    plans = counters.plans_made
    with warnings.catch_warnings(action="error"):
        training.losses(SHAPES[20:80])
    assert counters.plans_made - plans <= 1
