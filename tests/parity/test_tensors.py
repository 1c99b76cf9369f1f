"""Tensors go to PyTorch and back, and a method call ported from it means the same or raises."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.ir.dtypes import ALL
from tests.parity.test_op_db import op_db, spellings_of

# Each is run on a float matrix `x`, with `i` a matrix of indices and `xp` the library.
SAME = """
    x.abs() x.all(1) x.any() x.argmax() x.argmax(1) x.argmin(0) x.argsort() x.argsort(0)
    x.ceil() x.clip(0,1) x.clip(max=0) x.conj() x.cos() x.detach() x.exp() x.expm1() x.flatten()
    x[None].flatten(0,1) x.flip(1) x.floor() x.index_add(1,i[0],x[:,:2],alpha=2) x.isfinite()
    x.isinf() x.isnan() x.abs().log() x.abs().log1p() x.matmul(x.T) x.max() x.mean() x.mean(1)
    x.min() x.mT x.pow(2) x.prod(0) x.quantile(0.3) x.quantile(0.3,1) x.real x.reciprocal()
    x.relu() x.reshape(2,-1) x.roll(1) x.roll(1,1) x.round() x.round(decimals=1) x.abs().rsqrt()
    x.scatter(1,i,x) x.scatter(1,i,2.0) x.scatter_add(1,i,x) x.sign() x.sin() x.abs().sqrt()
    x.square() x[None].squeeze() x[None].squeeze(0) x.std(1,correction=1) x.sum() x.sum(0)
    x.sum((0,1)) x.swapaxes(0,1) x.take(i) x.tanh() x.tile((2,)) x.to(xp.float64) x.to('cpu')
    x.topk(2)[0] x.topk(2,0,False)[1] x.tril(1) x.triu() x.var(correction=0) x.view(-1)
    x.view(6,2) i.sum(1) i/2 i//-2 i%-2 i*0.5 (x>0).sum()
    x.max(x) x.std(False) x.std(1,True) x.sum(1,True) x.mean(1,True) x.argmax(1,True)
    x.argsort(0,True) x.squeeze(0) x.size(0) x.data x.tile(2,2) x.view(xp.int32) x.flip(0,1) x.to(i)
    x.copy_(x[0].flip(0)) x.cpu() x.detach_() x.dim() x.element_size() x.fill_diagonal_(2)
    x.is_complex() x.is_contiguous() x.is_cpu x.is_cuda x.is_floating_point() x.is_sparse x.itemsize
    x.ndimension() x.nelement() x.new_tensor([1,2]) x.numel() x.relu_() x[:,:3].slogdet()[1]
    x.type(xp.int64) i.type_as(x)
"""
RAISES = """
    x.max(1) x.min(0) x.median() x.median(1) x.sort() x.sort(0) x.var() x.var(1)
    x.transpose(0,1) x.split(2) x.repeat(1,2) x.nonzero() x.equal(x)
"""


def run(xp, call):
    values = np.random.default_rng(0).normal(size=(3, 4))
    names = {"x": xp.tensor(values.astype(np.float32)), "i": xp.tensor([[3, 0], [1, 2]]), "xp": xp}
    return eval(call, names)


@pytest.mark.parametrize("call", SAME.split())
def test_a_ported_call_means_the_same(call):
    ours, theirs = (np.asarray(run(xp, call)) for xp in (rl, torch))
    assert_allclose(ours, theirs, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("call", RAISES.split())
def test_a_ported_call_that_would_differ_raises(call):
    run(torch, call)
    with pytest.raises((TypeError, AttributeError, ValueError, rl.DeviceError)):
        run(rl, call)


def test_every_shared_method_is_compared():
    shared = {name for name in dir(rl.ones(1)) if name[0] != "_" and hasattr(torch.Tensor, name)}
    not_computations = """
        backward cuda device dtype grad is_leaf nbytes ndim numpy register_hook
        requires_grad requires_grad_ retain_grad shape tolist
    """
    sampled = {label for op in op_db for label, *_ in spellings_of(op)}
    left = {
        name for name in shared if f"x.{name}" not in sampled and f".{name}" not in SAME + RAISES
    }
    assert left <= set(not_computations.split())


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_dlpack_goes_both_ways_and_copies(dtype):
    x = rl.arange(6).reshape(2, 3).astype(dtype).T[::-1]
    theirs = torch.from_dlpack(x)
    assert (theirs.dtype, theirs.tolist()) == (getattr(torch, dtype.name), x.tolist())
    back = rl.from_dlpack(theirs.T)
    theirs.zero_()
    assert (back.dtype, back.T.tolist()) == (dtype, x.tolist()) and x.any()


def test_memory_is_shared_on_request():
    theirs = torch.arange(4.0)
    x = rl.from_dlpack(theirs, copy=False)
    assert x.numpy().ctypes.data == theirs.data_ptr()
    assert torch.from_dlpack(x, copy=False).data_ptr() == theirs.data_ptr()
    assert rl.asarray(theirs).tolist() == theirs.tolist()
