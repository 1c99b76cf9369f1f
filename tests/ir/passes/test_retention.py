from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.movement import transpose
from rushlight.ir.ops.pointwise import exp
from rushlight.ir.passes.retention import RECIPE_COST, with_residuals, worth_storing
from tests.graphs import names, subgraph


def test_a_wanted_value_is_stored_only_if_it_is_costly():
    _, nodes, (cheap, costly) = subgraph(lambda x: (-x, matmul(x, x)), (8, 8))
    assert worth_storing(nodes, (), {cheap, costly}) == [costly]
    assert worth_storing(nodes, {cheap}, set()) == [cheap]


def test_costs_add_up_from_the_last_stored_value():
    def chain(x):
        for _ in range(2 * (RECIPE_COST + 1)):
            x = -x
        return x

    nodes = subgraph(chain, (8,)).nodes
    assert worth_storing(nodes, (), set(nodes)) == [nodes[RECIPE_COST], nodes[-1]]


def test_what_reads_a_lost_input_is_stored_however_cheap():
    arguments, nodes, outputs = subgraph(lambda x: -x, (8,))
    assert worth_storing(nodes, (), set(outputs), lost=arguments) == outputs


def test_a_view_is_kept_by_storing_what_it_shows():
    _, nodes, outputs = subgraph(lambda x: transpose(matmul(x, x)), (8, 8))
    assert names(worth_storing(nodes, (), set(outputs))) == ["matmul"]


def test_residuals_are_the_costly_values_that_pullbacks_read():
    def residuals(function):
        return names(with_residuals(subgraph(function, (8, 8))).outputs[1:])

    assert residuals(lambda x: matmul(exp(x), -x)) == ["exp"]
    assert residuals(lambda x: matmul(x, x) + x) == []
