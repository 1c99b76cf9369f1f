from dataclasses import replace

from rushlight.compiler.passes.inline import FlaggedCheck, inline
from rushlight.ir.dtypes import bool_
from rushlight.ir.graph import Type
from rushlight.ir.ops.checks import Require
from rushlight.ir.ops.composites.attention import Attention, Settings
from rushlight.ir.ops.composites.normalization import Softmax
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.control.checkpoint import barrier
from rushlight.ir.ops.identities import copy
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.primitive import Composite
from tests.graphs import TARGET, frozen, names


def inlined(function, *types):
    return inline(frozen(function, *types), TARGET)


def test_a_composite_becomes_primitives_that_are_credited_to_it():
    graph, _, origins = inlined(lambda x: Softmax((1,))(tanh(x)), (4, 8))
    assert not any(isinstance(node.op, Composite) for node in graph.nodes)
    assert {"max", "exp", "sum"} <= set(names(graph.nodes))
    assert [origins[node] for node in graph.nodes] == [0] + [1] * (len(graph.nodes) - 1)


def test_equal_computations_are_one_node_even_through_a_copy():
    graph = inlined(lambda x: Sum((0,))(exp(x)) * Sum((0,))(exp(copy(x))), (8,)).graph
    assert names(graph.nodes) == ["exp", "sum", "multiply"]


def test_a_barrier_keeps_equal_computations_apart():
    graph = inlined(lambda x: Sum((0,))(x) * Sum((0,))(barrier(x)), (8,)).graph
    assert names(graph.nodes).count("sum") == 2


def test_a_call_repeats_pointwise_work_but_shares_reductions():
    def both(x):
        return exp(x), Sum((0,))(exp(x))

    call = Call(frozen(both, (8,)), "both")
    graph = inlined(lambda x: (*both(x), *call.results(x)), (8,)).graph
    assert sorted(names(graph.nodes)) == ["exp", "exp", "sum"]


def test_a_tuple_among_the_outputs_is_flattened():
    call = Call(frozen(lambda x: (exp(x), tanh(x)), (8,)), "pair")
    graph, nesting, _ = inlined(lambda x: (-x, call(x)), (8,))
    assert names(graph.outputs) == ["negative", "exp", "tanh"] and nesting == (0, slice(1, 3))


def test_a_sum_over_a_batch_of_products_is_one_product_unless_they_are_needed():
    def total(a, b):
        return Sum((0,))(product := matmul(a, b)), product

    shapes = (5, 4, 3), (5, 3, 2)
    assert "sum" not in names(inlined(lambda a, b: total(a, b)[0], *shapes).graph.nodes)
    assert "sum" in names(inlined(total, *shapes).graph.nodes)


def test_a_check_is_given_a_flag_that_kernels_compute():
    (check,) = inlined(Require("holds"), Type((8,), bool_, "cpu")).graph.outputs
    assert isinstance(check.op, FlaggedCheck) and check.inputs[1].op.name == "max"


def test_attention_is_expanded_only_for_a_target_without_a_kernel():
    def attend(q):
        settings = Settings(scale=1.0, is_masked=False, is_causal=False, dropout=0.0)
        return Attention(settings).results(q, q, q)[0]

    graph = frozen(attend, (1, 2, 8, 16))
    assert "attention" in names(inline(graph, TARGET).graph.nodes)
    expanded = names(inline(graph, replace(TARGET, native=())).graph.nodes)
    assert "attention" not in expanded and expanded.count("contract") == 2
