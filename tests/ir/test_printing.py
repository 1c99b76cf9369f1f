from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.control.recurrence import Recurrence
from rushlight.ir.ops.pointwise import exp
from rushlight.ir.ops.reductions import Max
from rushlight.ir.printing import format_graph
from tests.graphs import frozen


def test_each_operation_has_a_line_with_its_parameters_and_type():
    graph = frozen(lambda x, y: (Max((1,))(x * y) + 1, y), (4, 8), (8,))
    assert format_graph(graph).splitlines() == [
        "graph @main(%arg0: float32[4,8], %arg1: float32[8]) {",
        "  %0 = multiply(%arg0, %arg1) : float32[4,8]",
        "  %1 = max{axes=(1,)}(%0) : float32[4,1]",
        "  %2 = constant{value=1.0}() : float32[]",
        "  %3 = add(%1, %2) : float32[4,1]",
        "  return %3, %arg1",
        "}",
    ]


def test_nested_graphs_follow_once_each():
    call = Call(frozen(exp, (8,)), "inner")
    step = frozen(lambda state, x: call.results(state)[0] + call.results(x)[0], (8,), (8,))
    text = format_graph(frozen(Recurrence(step, 1, 1, False).results, (8,), (5, 8)))
    main, body, inner = text.split("\n\n")
    loop = "recurrence{step=@graph1, carries=1, sequences=1, reverse=False}"
    assert f"{loop}(%arg0, %arg1) : (float32[6,8])" in main
    assert body.startswith("graph @graph1(") and body.count("inner{graph=@graph2}") == 2
    assert inner.startswith("graph @graph2(") and "exp(%arg0)" in inner
