"""Whole models at their published sizes against eager mode, with their weights where there are any.

Run `python -m tests.parity.pytorch.published [PATTERN]`.
"""

import re
import sys

import torch

from benchmarks.pytorch_models.architectures import ARCHITECTURES
from rushlight.runtime.execution import counters


def output_and_gradients(model, run, inputs):
    model.zero_grad()
    torch.manual_seed(1)
    output = run(**inputs)[0]
    (output * torch.randn(output.shape)).sum().backward()
    return output.detach(), [
        torch.zeros_like(x) if x.grad is None else x.grad for x in model.parameters()
    ]


def errors(model, inputs, **options):
    """How far the output and the gradients are from eager mode's, relative to their norms."""
    expected, slopes = output_and_gradients(model, model, inputs)
    compiled = torch.compile(model, backend="rushlight", options={"strict": True, **options})
    before = counters.plans_run
    with torch._dynamo.config.patch(allow_rnn=True):
        output, gradients = output_and_gradients(model, compiled, inputs)
    assert counters.plans_run >= before + 2 and output.stride() == expected.stride()
    gaps = torch.stack([(a - b).norm() for a, b in zip(gradients, slopes, strict=True)])
    sizes = torch.stack([x.norm() for x in slopes])
    # Some gradients are zero but for rounding, such as that of the keys' bias.
    worst = (gaps / sizes.clamp(min=sizes.max() / 100)).max()
    return ((output - expected).norm() / expected.norm()).item(), worst.item()


if __name__ == "__main__":
    for name, architecture in ARCHITECTURES.items():
        if re.search("".join(sys.argv[1:]), name):
            torch.compiler.reset()
            found = errors(
                *architecture.load() if architecture.published else architecture.build(True)
            )
            print("{}: output {:.1e}, worst gradient {:.1e}".format(name, *found), flush=True)
