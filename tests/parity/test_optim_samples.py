"""The optimizers on PyTorch's own samples, sparse tables, and averaged weights."""

from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing._internal.common_optimizers import optim_db

import rushlight as rl

STEPS = 7  # RAdam changes its formula at the sixth.


def name_of(info):
    return info.optim_cls.__name__


@cache  # A tensor that is given twice stays one tensor.
def converted(x):
    return rl.tensor(x.detach().numpy(), requires_grad=x.requires_grad)


def translated(x):
    if isinstance(x, torch.Tensor):
        return converted(x)
    if isinstance(x, dict):
        return {key: translated(item) for key, item in x.items()}
    return type(x)(map(translated, x)) if isinstance(x, list | tuple) else x


def trained(library, name, options, sparse):
    rng, dtype = np.random.default_rng(0), np.float32
    shapes = [(7, 3), (2, 5)] + [(4,), (2, 3, 2)] * (name != "Muon" and not sparse)
    params = [library.tensor(rng.normal(size=x).astype(dtype), requires_grad=True) for x in shapes]
    optimizer = getattr(library.optim, name)(params, **options)
    for _ in range(2 if name == "LBFGS" else STEPS):
        ids = [library.tensor(rng.integers(len(x), size=4)) for x in params]
        goals = [rng.normal(size=(4, *x[1:]) if sparse else x).astype(dtype) for x in shapes]

        def closure(ids=ids, goals=goals):
            optimizer.zero_grad()
            embed = library.nn.functional.embedding
            used = [
                embed(i, x, sparse=True) if sparse else x for i, x in zip(ids, params, strict=True)
            ]
            pairs = zip(used, goals, strict=True)
            loss = sum(((x - library.tensor(y)) ** 2).mean() for x, y in pairs)
            loss.backward()
            return loss

        optimizer.step(closure)
    return params, optimizer.state_dict()["state"]


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("info", optim_db, ids=name_of)
def test_each_sample_gives_pytorchs_weights_and_state(info):
    name = name_of(info)
    # PyTorch's Muon rounds its iteration to bfloat16, and LBFGS takes 40 steps that cancel.
    tolerance = {"Muon": 3e-3, "LBFGS": 3e-4}.get(name, 2e-5)
    for sample in info.optim_inputs_func(device="cpu", dtype=torch.float32):
        kinds = [info.only_supports_sparse_grads]
        kinds += [True] * (info.supports_sparse and not sample.kwargs.get("weight_decay"))
        for sparse in kinds:
            ours, state = trained(rl, name, translated(sample.kwargs), sparse)
            theirs, expected = trained(torch, name, sample.kwargs, sparse)
            for a, b in zip(ours, theirs, strict=True):
                assert_allclose(a.numpy(), b.detach().numpy(), 0, tolerance, err_msg=sample.desc)
            for key, entries in () if name == "LBFGS" else expected.items():
                for entry, value in entries.items():
                    value = torch.as_tensor(value).to_dense().numpy()
                    assert_allclose(state[key][entry].numpy(), value, tolerance, tolerance)


@pytest.mark.parametrize("info", optim_db, ids=name_of)
def test_what_pytorch_refuses_is_refused(info):
    for case in info.optim_error_inputs_func(device="cpu", dtype=torch.float32):
        sample = case.optimizer_error_input
        is_mixed = len(set(map(type, sample.kwargs.get("betas", ())))) > 1
        # We have no sparse parameters, and take betas of two types, and names in some groups only.
        is_harmless = is_mixed or "with/without names" in sample.desc
        if is_harmless or "dense params" in sample.desc or issubclass(case.error_type, Warning):
            continue
        with pytest.raises((ValueError, TypeError)):
            params = [rl.ones((1, 1)).requires_grad_()] if sample.params is None else sample.params
            getattr(rl.optim, name_of(info))(translated(params), **translated(sample.kwargs))
            pytest.fail(sample.desc)


@pytest.mark.parametrize("rule", ["original", "match_rms_adamw"])
@pytest.mark.parametrize("nesterov", [False, True])
def test_muon_scales_its_step_as_pytorch_does(rule, nesterov):
    options = {"lr": 0.1, "adjust_lr_fn": rule, "nesterov": nesterov}
    for a, b in zip(*(trained(x, "Muon", options, False)[0] for x in (rl, torch)), strict=True):
        assert_allclose(a.numpy(), b.detach().numpy(), atol=0.02)


@pytest.mark.parametrize("kind", [None, "get_ema_multi_avg_fn", "get_ema_avg_fn", "get_swa_avg_fn"])
def test_averaged_weights_and_their_statistics_match(kind):
    def run(library):
        rng, nn, swa = np.random.default_rng(0), library.nn, library.optim.swa_utils
        model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
        keyword = "multi_avg_fn" if "multi" in str(kind) else "avg_fn"
        function = kind and getattr(swa, kind)(*[0.7] * ("ema" in kind))
        averaged = swa.AveragedModel(model, **{keyword: function})
        batches = [library.tensor(x) for x in rng.normal(size=(4, 5, 3)).astype(np.float32)]
        for x in batches:
            with library.no_grad():
                for param in model.parameters():
                    param[...] = library.tensor(rng.normal(size=param.shape).astype(np.float32))
                model(x)
            averaged.update_parameters(model)
        found = {k: x.numpy().copy() for k, x in averaged.state_dict().items()}
        swa.update_bn(batches, averaged)
        return found | {f"then {k}": x.numpy() for k, x in averaged.state_dict().items()}

    ours, theirs = run(rl), run(torch)
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        assert_allclose(ours[key], expected, atol=1e-5, err_msg=key, strict=True)


@pytest.mark.parametrize("options", [(0.01, 4), (0.3, 3, "linear"), (0.01, 0)])
def test_the_rate_for_averaging_matches(options):
    def rates(library):
        optimizer = library.optim.SGD([library.zeros(1, requires_grad=True)], lr=0.1)
        schedule = library.optim.swa_utils.SWALR(optimizer, *options)
        optimizer.step()
        return [(schedule.get_last_lr(), schedule.step())[0] for _ in range(7)]

    assert_allclose(rates(rl), rates(torch))
