import gc
from weakref import ref

import pytest

from rushlight.ir.dtypes import float32, float64
from rushlight.ir.graph import Type, cut, recorded_since
from rushlight.ir.node import LIVE, now
from rushlight.ir.ops.identities import Detach
from rushlight.ir.ops.pointwise import exp, tanh
from rushlight.ir.ops.sources import Constant, argument, scalar
from tests.graphs import frozen, names, subgraph


def stand_in(*shape):
    return argument(shape, float32, "cpu", LIVE)


def formula(x, y):
    return exp(x) * y - 1


def test_values_go_by_number():
    graph = frozen(lambda x, y: (exp(x) * y, y), (4, 8), (8,))
    assert [(op.name, inputs) for op, inputs in graph.rows()] == [
        ("exp", (~0,)),
        ("multiply", (0, ~1)),
    ]
    assert graph.outputs == (1, ~1) and [y.shape for y in graph.results] == [(4, 8), (8,)]


def test_graphs_of_one_structure_are_equal():
    assert len({frozen(formula, (8,), (8,)) for _ in range(2)}) == 1


@pytest.mark.parametrize(
    ("function", "types"),
    [
        (lambda x, y: exp(y) * x - 1, [(8,)] * 2),
        (lambda x, y: tanh(x) * y - 1, [(8,)] * 2),
        (lambda x, y: exp(x) * y - 2, [(8,)] * 2),
        (formula, [(8,), (1,)]),
        (formula, [Type((8,), float64, "cpu", LIVE)] * 2),
        (formula, [Type((8,), float32, "cpu")] * 2),
    ],
    ids=["wiring", "operation", "constant", "shape", "dtype", "history"],
)
def test_any_difference_makes_another_graph(function, types):
    assert frozen(function, *types) != frozen(formula, (8,), (8,))


def test_the_two_zeros_are_different_constants():
    assert frozen(lambda x: x * 0.0, (8,)) != frozen(lambda x: x * -0.0, (8,))


def test_freezing_makes_a_number_a_constant():
    number = frozen(lambda x: x * scalar(2.5, float32, "cpu"), (8,)).ops[0]
    assert isinstance(number, Constant) and number.value == 2.5


def test_a_frozen_graph_keeps_no_node_alive():
    recorded = subgraph(formula, (8,), (8,))
    graph, nodes = recorded.freeze(), [*map(ref, (*recorded.arguments, *recorded.nodes))]
    del recorded
    gc.collect()
    assert graph.ops and not any(node() for node in nodes)


def test_recording_gives_new_nodes_on_the_inputs():
    graph, x, y = frozen(formula, (8,), (8,)), stand_in(8), stand_in(8)
    values = graph.record([x, y])
    assert (values[~0], values[~1], values[0].inputs) == (x, y, (x,))
    assert graph(x, y)[0] is not values[graph.outputs[0]]
    assert cut(graph(x, y), [x, y]).freeze() == graph


def test_recording_may_replace_each_operation():
    graph, x = frozen(lambda x: -exp(x), (8,)), stand_in(8)
    values = graph.record([x], lambda number, op, inputs: (tanh if op is exp else op)(*inputs))
    assert names(cut([values[1]], [x]).nodes) == ["tanh", "negative"]


def test_an_instance_has_the_histories_that_were_recorded():
    graph = frozen(lambda x: (exp(x), exp(Detach()(x))), (8,))
    assert [y.tracked for y in graph.instance().outputs] == [True, False]
    assert graph.instance().freeze() == graph


def test_a_cut_takes_what_it_reads_from_outside_as_further_arguments():
    x, outside = stand_in(8), tanh(stand_in(8))
    is_inside = recorded_since(now())
    arguments, nodes, _ = cut([outside * exp(x)], [x], is_inside)
    assert arguments == [x, outside] and names(nodes) == ["exp", "multiply"]
