"""The function that Dynamo calls with each graph that it has captured.

AOTAutograd turns that into pure graphs of ATen operators, one forward and one backward. So
PyTorch's own rules give the gradients, and it replays writes to inputs once a graph has succeeded.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config, partitioners
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext

from rushlight.pytorch.decompositions import decompositions
from rushlight.pytorch.options import Options
from rushlight.pytorch.partition import partitioned
from rushlight.pytorch.recurrent import keep_loops


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Compile `module`. A `mode` tunes Inductor and changes no result, so it is let pass."""
    keep_loops(module)
    return aot_autograd(**compilers(Options.of(options or {})))(module, example_inputs)


def compilers(chosen: Options) -> dict[str, Any]:
    """AOTAutograd's settings for one graph."""
    # The forward graph's later outputs are only read by the backward graph.
    visible_outputs: int | None = None

    def split_joint(joint: fx.GraphModule, inputs: Any, **settings: Any) -> Any:
        nonlocal visible_outputs
        visible_outputs = settings["num_fwd_outputs"]
        # A saved view would be a copy. Merging repeats would make one draw of two `randn_like`.
        with config.patch(recompute_views=True, cse=False):
            return partitioners.min_cut_rematerialization_partition(joint, inputs, **settings)

    def compiled(graph: fx.GraphModule, _: Any, **settings: Any) -> Callable[..., Any]:
        return make_boxed_func(partitioned(graph, chosen, **settings).forward)  # type: ignore[no-any-return]

    return {
        "inference_compiler": lambda *given: compiled(*given, frozen=_weights(chosen)),
        "fw_compiler": lambda *given: compiled(*given, visible_outputs=visible_outputs),
        "bw_compiler": partial(compiled, reads_saved=True),
        "partition_fn": split_joint,
        "decompositions": decompositions(chosen.freeze),
    }


def _weights(options: Options) -> set[int]:
    """The positions of the inputs that the user has promised are constant."""
    if not options.freeze:
        return set()
    metadata = TracingContext.get().fw_metadata
    return {*metadata.static_input_indices} - {*metadata.mutated_inp_runtime_indices}
