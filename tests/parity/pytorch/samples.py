"""PyTorch's own operator samples through the back end, against eager mode.

`python -m tests.parity.pytorch.samples` runs them all, and prints each operator's outcome.
"""

import argparse
import copy
import random
import re
import warnings
from collections import Counter

import torch
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as trees

from rushlight.pytorch.backend import compilers
from rushlight.pytorch.options import Options

# From the best outcome to the worst. Dynamo leaves to eager mode what PyTorch cannot trace.
OUTCOMES = ["not traced", "lowered", "falls back", "changed by tracing", "wrong"]
# The seed that the samples of random operators set for themselves.
SEED = 42
UNDEFINED_VALUES = r"(new_)?empty(_like|_strided|_permuted)?|resize(_as)?_"
TOLERANCES = {torch.float64: 1e-7, torch.bfloat16: 4e-2, torch.float16: 5e-3}


def name_of(op):
    return ".".join(filter(None, (op.name, op.variant_test_name)))


def operators(pattern, dtype):
    return [
        op
        for op in op_db
        if re.fullmatch(pattern, name_of(op))
        and not re.fullmatch(UNDEFINED_VALUES, op.name)
        and op.supports_dtype(dtype, "cpu")
    ]


def as_function(op, sample):
    leaves, structure = trees.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        filled = [given.get(at, x) for at, x in enumerate(leaves)]
        first, args, kwargs = trees.tree_unflatten(filled, structure)
        results = op(first, *args, **kwargs)
        results = results if isinstance(results, tuple | list) else [results]
        # A view or a constant that is returned as it is would be made by PyTorch.
        return [y.clone() for y in results if isinstance(y, torch.Tensor)]

    return function, [leaves[at] for at in places]


def results_of(function, tensors):
    """The outputs, the inputs afterwards, and the gradients."""
    inputs = [copy.deepcopy(x.detach()).requires_grad_(x.requires_grad) for x in tensors]
    torch.manual_seed(SEED)
    outputs = function(*inputs)
    tracked, leaves = ([x for x in group if x.requires_grad] for group in (outputs, inputs))
    if not tracked:
        return outputs, inputs, []
    torch.manual_seed(SEED)
    seeds = [torch.randn(y.shape, dtype=y.dtype) for y in tracked]
    return outputs, inputs, torch.autograd.grad(tracked, leaves, seeds, materialize_grads=True)


def difference(function, tensors, expected, tolerance):
    try:
        found = results_of(function, tensors)
        for ours, theirs in zip(*map(trees.tree_leaves, (found, expected)), strict=True):
            is_inexact = theirs.layout is torch.strided and theirs.is_floating_point()
            sizes = theirs.detach().nan_to_num(0, 0, 0).abs() if is_inexact else torch.ones(0)
            scale = max(sizes.median().item(), 1) if sizes.numel() else 1
            is_exact = not (theirs.is_floating_point() or theirs.is_complex())
            rtol, atol = (0, 0) if is_exact else (tolerance, tolerance * scale)
            torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)
        for ours, theirs in zip(found[0], expected[0], strict=True):
            if theirs.layout is torch.strided and theirs.numel():
                steps = zip(theirs.shape, ours.stride(), theirs.stride(), strict=True)
                assert all(n == 1 or a == b for n, a, b in steps), "the strides differ"
    except Exception as error:
        return error
    return None


def outcome_of(op, sample, dtype):
    function, tensors = as_function(op, sample)
    try:
        expected = results_of(function, tensors)
    except Exception:
        return "not traced", "eager mode raises"
    tolerance = TOLERANCES.get(dtype, 2e-4)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours = aot_function(function, **compilers(Options()))
        error = difference(ours, tensors, expected, tolerance)
    if error is None:
        lacking = [text for x in caught if (text := str(x.message)).startswith("Rushlight cannot")]
        return ("falls back", lacking[0]) if lacking else ("lowered", "")
    # With no compiler and no decomposition, any difference is the tracer's own.
    baseline = difference(
        aot_function(function, lambda graph, _: graph), tensors, expected, tolerance
    )
    detail = f"{' '.join(str(error).split())[:200]} for {sample.summary()[:300]}"
    if baseline is None:
        return "wrong", detail
    is_changed = isinstance(baseline, AssertionError) and "FakeTensor" not in str(baseline)
    return "changed by tracing" if is_changed else "not traced", detail


def verdict(op, dtype, count, seed=0):
    """The worst outcome among `count` of the operator's samples, and its details."""
    torch.manual_seed(seed)
    is_tracked = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = [*op.sample_inputs("cpu", dtype, requires_grad=is_tracked)]
    is_strided = "sparse" not in op.name and "as_strided" not in op.name
    chosen = random.Random(seed).sample(samples, min(count, len(samples)))
    chosen[1::2] = (
        [sample.noncontiguous() for sample in chosen[1::2]] if is_strided else chosen[1::2]
    )
    outcomes = [outcome_of(op, sample, dtype) for sample in chosen]
    return max(outcomes, key=lambda x: OUTCOMES.index(x[0]), default=("not traced", "no samples"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=".*", help="a pattern for the operators' whole names")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--samples", type=int, default=2, help="for each operator")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    totals = Counter()
    for dtype in [getattr(torch, name) for name in options.dtypes]:
        for op in operators(options.only, dtype):
            outcome, detail = verdict(op, dtype, options.samples, options.seed)
            totals[outcome] += 1
            print(f"{outcome}: {name_of(op)} in {dtype}. {detail}", flush=True)
    print(", ".join(f"{totals[outcome]} {outcome}" for outcome in OUTCOMES))
    raise SystemExit(totals["wrong"] > 0)


if __name__ == "__main__":
    main()
