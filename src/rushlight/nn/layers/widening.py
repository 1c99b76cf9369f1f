"""Linear layers that keep 16-bit weights in a model that computes in float32."""

from __future__ import annotations

from rushlight.array import api as rl
from rushlight.nn import functional as F
from rushlight.nn.layers.basic import Linear
from rushlight.tensors.tensor import Tensor

# Up to this many rows, a product waits for its weights, and rounding the rows only adds work.
_FEW_ROWS = 4


class WideningLinear(Linear):
    """A `Linear` whose 16-bit weight is widened as it is read, so that nothing else is rounded."""

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight.astype(input.dtype), self.bias)


class BFloat16Linear(WideningLinear):
    """It also rounds an input of many rows, where arithmetic is the limit, as `autocast` does."""

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.dtype is not rl.bfloat16 or input.size <= _FEW_ROWS * self.in_features:
            return super().forward(input)
        with rl.autocast(rl.bfloat16):
            return super().forward(input)
