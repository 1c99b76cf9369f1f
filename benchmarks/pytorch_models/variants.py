"""One architecture in one mode, as each library runs it."""

import time
from contextlib import nullcontext

import numpy as np
import torch

from benchmarks.pytorch_models.architectures import ARCHITECTURES


def prepare(name, mode, backend=None):
    """`(run, result)`. In the mode "first call", the result is the seconds that that took."""
    model, inputs = ARCHITECTURES[name].build(full=True)
    torch.compiler.reset()
    torch._dynamo.config.allow_rnn = True
    is_frozen, function = mode in ("frozen", "bfloat16"), model
    if backend == "inductor":
        # Dynamo reads this too, so it cannot be one of the options.
        from torch._inductor import config

        config.freezing = is_frozen
    if backend is not None:
        options = {"strict": True, "freeze": is_frozen} if backend == "rushlight" else None
        function = torch.compile(model, backend=backend, dynamic=False, options=options)

    def infer():
        with torch.no_grad(), torch.autocast("cpu") if mode == "bfloat16" else nullcontext():
            return function(**inputs)[0]

    def train():
        model.zero_grad()
        output = function(**inputs)[0]
        output.square().mean().backward()
        return output.detach()

    run, start = train if mode == "training" else infer, time.perf_counter()
    result = run().float().numpy()
    return run, np.array(time.perf_counter() - start) if mode == "first call" else result
