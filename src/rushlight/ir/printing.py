"""A frozen `Graph` as text, with one line for each operation."""

from __future__ import annotations

from rushlight.ir.dtypes import DType
from rushlight.ir.graph import Graph
from rushlight.ir.primitive import MultiPrimitive, Primitive, types_of
from rushlight.ir.shapes import Shape

# Parameters that the rest of a line, or of the graph, already tells.
_IMPLIED = ("name", "dtype", "device", "is_negative", "may_vary", "reuses_results")


def format_type(shape: Shape, dtype: DType) -> str:
    return f"{dtype}[{','.join(map(str, shape))}]"


def format_graph(graph: Graph) -> str:
    """`graph` as `@main`, followed by each graph that an operation holds, once."""
    graphs, texts = [graph], []
    for each in graphs:  # The list grows as nested graphs are met.
        texts.append(_function(each, graphs))
    return "\n\n".join(texts)


def format_primitive(op: Primitive, graphs: list[Graph]) -> str:
    """Such as `sum{axes=(1,)}`. A nested graph goes by its place in `graphs`, which it may join."""

    def text(value: object) -> str:
        if isinstance(value, Graph):
            return _name(value, graphs)
        return format_primitive(value, graphs) if isinstance(value, Primitive) else repr(value)

    shown = [f"{name}={text(getattr(op, name))}" for name in _parameters(op)]
    return f"{op.name}{{{', '.join(shown)}}}" if shown else op.name


def _parameters(op: Primitive) -> list[str]:
    names = getattr(op, "__match_args__", ())
    return [name for name in names if name not in _IMPLIED and getattr(op, name) is not None]


def _name(graph: Graph, graphs: list[Graph]) -> str:
    if graph not in graphs:
        graphs.append(graph)
    return f"@graph{number}" if (number := graphs.index(graph)) else "@main"


def _values(numbers: tuple[int, ...]) -> str:
    return ", ".join(f"%{number}" if number >= 0 else f"%arg{~number}" for number in numbers)


def _function(graph: Graph, graphs: list[Graph]) -> str:
    arguments = (f"%arg{at}: {format_type(*x[:2])}" for at, x in enumerate(graph.arguments))
    lines = [f"graph {_name(graph, graphs)}({', '.join(arguments)}) {{"]
    nodes = graph.instance().nodes
    for number, (op, sources) in enumerate(graph.rows()):
        types = ", ".join(format_type(*result) for result in types_of(nodes[number]))
        types = f"({types})" if isinstance(op, MultiPrimitive) else types
        lines.append(f"  %{number} = {format_primitive(op, graphs)}({_values(sources)}) : {types}")
    return "\n".join([*lines, f"  return {_values(graph.outputs)}", "}"])
