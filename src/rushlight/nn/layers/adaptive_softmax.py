"""Grave and others' softmax for large vocabularies, which spends little on rare classes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import ShapeError
from rushlight.nn import functional as F
from rushlight.nn.containers import ModuleList, Sequential
from rushlight.nn.functional.arguments import require_floats, require_integers
from rushlight.nn.layers.basic import Linear
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class AdaptiveOutput(NamedTuple):
    """The log-probability of each target, and minus their mean."""

    output: Tensor
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """A classifier and its loss, for classes that are numbered from the commonest.

    The head scores the classes below `cutoffs[0]`, and each later cluster as a whole. A cluster's
    own layer, which is `div_value` times narrower each time, runs only on the rows that it holds.
    """

    @checked
    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if len(self.cutoffs) < 2 or any(a >= b for a, b in pairwise([0, *self.cutoffs])):
            raise ValueError(
                "AdaptiveLogSoftmaxWithLoss needs cutoffs that grow, from above 0 to below "
                f"n_classes; got {cutoffs} and {n_classes}"
            )
        self.in_features, self.n_classes = in_features, n_classes
        self.div_value, self.head_bias = div_value, head_bias
        self.head = Linear(in_features, cutoffs[0] + len(cutoffs), head_bias, device, dtype)
        self.tail = ModuleList()
        for depth, (start, stop) in enumerate(pairwise(self.cutoffs), 1):
            widths = in_features, int(in_features // div_value**depth), stop - start
            layers = (Linear(a, b, False, device, dtype) for a, b in pairwise(widths))
            self.tail.append(Sequential(*layers))

    def reset_parameters(self) -> None:
        for module in self.modules():
            if isinstance(module, Linear):
                module.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> AdaptiveOutput:
        name = type(self).__name__
        require_floats(name, input_)
        require_integers(name, "target", target_)
        if target_.ndim > 1 or input_.shape != (*target_.shape, self.in_features):
            raise ShapeError(
                f"{name} needs an input ([batch,] {self.in_features}) and a label for each row",
                got={"input": input_.shape, "target": target_.shape},
            )
        labels = check_indices(target_.reshape(-1), 0, self.n_classes, (self.n_classes, "classes"))
        x, in_head = input_.reshape((-1, self.in_features)), labels
        losses = rl.zeros(labels.shape, dtype=x.dtype, device=x.device)
        for cluster, (start, stop) in enumerate(pairwise(self.cutoffs)):
            inside = (labels >= start) & (labels < stop)
            in_head = rl.where(inside, self.cutoffs[0] + cluster, in_head)
            (rows,) = rl.nonzero(inside)
            own = F.cross_entropy(
                self.tail[cluster](x[rows]), labels[rows] - start, reduction="none"
            )
            losses = rl.index_add(losses, 0, rows, own)
        losses = losses + F.cross_entropy(self.head(x), in_head, reduction="none")
        return AdaptiveOutput(-losses.reshape(target_.shape), losses.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """`(batch, in_features) -> (batch, n_classes)`: the log-probability of every class."""
        head, common = F.log_softmax(self.head(input), -1), self.cutoffs[0]
        rare = [
            F.log_softmax(layer(input), -1) + head[..., common + cluster, None]
            for cluster, layer in enumerate(self.tail)
        ]
        return rl.concat([head[..., :common], *rare], axis=-1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row."""
        return rl.argmax(self.log_prob(input), axis=-1)
