"""Data parallelism: the same model on every rank, with the gradients combined."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.distributed.collectives import (
    Operation,
    all_gather,
    broadcast_in_place,
    reduce_in_place,
)
from rushlight.distributed.world import World, world
from rushlight.ir.dtypes import widened
from rushlight.nn import Module
from rushlight.tensors import autograd, sparse
from rushlight.tensors.tensor import Tensor

# Large enough to hide the latency of a call, and small beside a model that needs several.
BUCKET_BYTES = 1 << 24
_NONE, _SPARSE, _DENSE = range(3)


def _meet(job: World, doing: str, tensors: Sequence[Tensor]) -> None:
    kinds = [(x.shape, x.dtype.numpy.name) for x in tensors]
    digest = zlib.crc32(repr(kinds).encode())
    job.meet(
        f"{doing} {len(tensors)} tensors of {sum(x.size for x in tensors)} elements ({digest:08x})"
    )


def broadcast_tensors(tensors: Sequence[Tensor]) -> None:
    """Overwrite `tensors` with those of rank 0."""
    if (job := world()) is None:
        return
    _meet(job, "broadcasting", tensors)
    rl.materialize(*tensors)
    with rl.no_grad():
        for x in tensors:
            values = np.array(x.detach().numpy(), order="C")
            broadcast_in_place(job, values)
            # Rank 0 takes them too, so that all have one layout and go on to make the same plans.
            x[...] = rl.asarray(values, device=x.device)
    rl.materialize(*tensors)


def reduce_gradients(parameters: Iterable[Tensor], op: Operation = "mean") -> None:
    """Combine each parameter's gradient over the ranks. Where a rank has none, it counts as 0."""
    if (job := world()) is None:
        return
    parameters = list(parameters)
    rl.materialize(*(part for x in parameters for part in autograd.grad_parts(x)))
    _meet(job, "combining the gradients of", parameters)
    # The sum is dense if any rank's gradient is.
    kinds = np.array([_kind_of_gradient(x) for x in parameters], np.int32)
    reduce_in_place(job, kinds, "max")
    for x in compress(parameters, kinds == _SPARSE):
        _gather_rows(x, job.size if op == "mean" else 1)
    for bucket in _buckets(list(compress(parameters, kinds == _DENSE))):
        flat = np.zeros(sum(x.size for x in bucket), widened(bucket[0].dtype).numpy)
        pieces = np.split(flat, np.cumsum([x.size for x in bucket])[:-1])
        slots = [(x, piece.reshape(x.shape)) for x, piece in zip(bucket, pieces, strict=True)]
        for x, slot in slots:
            if x.grad is not None:
                slot[...] = x.grad.detach().numpy()
        reduce_in_place(job, flat, op)
        for x, slot in slots:
            x.grad = rl.asarray(slot, dtype=x.dtype, device=x.device)


def _kind_of_gradient(x: Tensor) -> int:
    return _SPARSE if sparse.is_sparse(x) else _NONE if x.grad is None else _DENSE


def _gather_rows(x: Tensor, divisor: int) -> None:
    """Give `x` the rows of every rank's sparse gradient."""
    rows = sparse.rows_of(x)
    own = None if rows is None else [part.detach().numpy() for part in rows]
    columns = zip(*filter(None, all_gather(own)), strict=True)
    indices, values = (rl.asarray(np.concatenate(parts), device=x.device) for parts in columns)
    sparse.set_rows(x, indices, values / divisor)


def _buckets(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Runs of tensors of one dtype, each ending once it has `BUCKET_BYTES`."""
    bucket: list[Tensor] = []
    size = 0
    for x in tensors:
        if bucket and (size >= BUCKET_BYTES or x.dtype != bucket[0].dtype):
            yield bucket
            bucket, size = [], 0
        bucket.append(x)
        size += x.size * x.dtype.itemsize
    if bucket:
        yield bucket


class DataParallel(Module):
    """`module` with the weights of rank 0, whose gradients each `backward()` averages over ranks.

    Give each rank other data of the same length, as `DistributedSampler` does. Save
    `self.module.state_dict()`. A `Learner` does all this by itself, and needs no wrapper.
    """

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module = module
        self._syncing = True
        self._hooks: list[autograd.HookHandle] = []
        broadcast_tensors([*module.parameters(), *module.buffers()])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if world() is not None:
            # Parameters may have been thawed, converted or replaced since the last call.
            for hook in self._hooks:
                hook.remove()
            trained = [x for x in self.parameters() if x.requires_grad]
            self._hooks = [x.register_hook(self._on_gradient) for x in trained]
        return self.module(*args, **kwargs)

    def _on_gradient(self, _: Tensor) -> None:
        if self._syncing:
            autograd.after_backward(self._average)

    def _average(self) -> None:
        reduce_gradients(self.parameters())

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let gradients add up on each rank. The next `backward()` outside averages them all."""
        before, self._syncing = self._syncing, False
        try:
            yield
        finally:
            self._syncing = before
