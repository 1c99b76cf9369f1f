"""Small graphs for the tests of `ir` and `compiler`, with no tensors and no lazy evaluation.

A graph is a function on nodes, and a type for each argument. A bare shape stands for float32.
"""

from rushlight.compiler import Signature, Target, compile_graph, plan
from rushlight.ir.buffer import Layout
from rushlight.ir.dtypes import as_dtype, float32
from rushlight.ir.graph import Type
from rushlight.ir.node import Node
from rushlight.ir.ops.composites.attention import FlashAttention
from rushlight.ir.shapes import dense_strides
from rushlight.ir.tracer import Trace, traced, tracked_type
from rushlight.runtime.devices import backend
from rushlight.runtime.execution import execute

# Plans for it are the same on every machine.
TARGET = Target("test", lanes=8, native=(FlashAttention,), panel_vectors=(2,))


def subgraph(function, *types):
    def outputs(*arguments):
        results = function(*arguments)
        return [results] if isinstance(results, Node) else results

    types = [x if isinstance(x, Type) else tracked_type(x, float32, "cpu") for x in types]
    return traced(Trace("a test"), outputs, types)


def frozen(function, *types):
    return subgraph(function, *types).freeze()


def names(nodes):
    return [node.op.name for node in nodes]


def signature(graph, *, constant=(), donated=(), fresh_outputs=False):
    """For C-ordered arguments."""
    layouts = tuple(
        Layout(x.shape, x.dtype, dense_strides(x.shape), at in constant)
        for at, x in enumerate(graph.arguments)
    )
    return Signature(layouts, frozenset(donated), fresh_outputs)


def lowered(function, *types, target=TARGET, **passing):
    """The plan, and the stages that it was made from."""
    graph, stages = frozen(function, *types), []
    return plan(graph, signature(graph, **passing), target, stages.extend), stages


def planned(function, *types, **options):
    return lowered(function, *types, **options)[0]


def operations(plan):
    return [kernel.operations for kernel in plan.kernels]


def results_of(program, buffers, **options):
    results = []
    execute(program, buffers, results.extend, **options)
    return results


def computed(function, *arrays, device="reference", **passing):
    """The results of `function` on `arrays`, as arrays."""
    graph = frozen(function, *(tracked_type(x.shape, as_dtype(x.dtype), device) for x in arrays))
    runner = backend(device)
    program = compile_graph(graph, signature(graph, **passing), runner)
    return [runner.download(y) for y in results_of(program, [*map(runner.upload, arrays)])]
