"""A new primitive fails here until the reference and the planner both know it."""

import importlib
import pkgutil

from rushlight import ir
from rushlight.backends import host_calls
from rushlight.backends.reference import pointwise as reference_pointwise
from rushlight.backends.reference.primitives import compute
from rushlight.codegen.pointwise import FUNCTIONS
from rushlight.compiler.passes.lower.lowering import RULES
from rushlight.ir.ops.pointwise import COMPLEX, TABLE
from rushlight.ir.primitive import Fusion, Primitive

# These never reach a back end as operations: they are its arguments, or the runtime's own work.
HANDLED_ABOVE = {"Argument", "Data", "Transfer"}


def final_primitives():
    for module in pkgutil.walk_packages(ir.__path__, f"{ir.__name__}."):
        importlib.import_module(module.name)
    kinds = [Primitive]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return [
        kind
        for kind in kinds
        if kind.__module__.startswith("rushlight.") and not kind.__subclasses__()
        if not kind.__module__.startswith("rushlight.onnx.exporting")  # These only go into files.
        if kind.__name__ not in HANDLED_ABOVE
    ]


def unknown_to(rules):
    fallback = rules.dispatch(Primitive)
    return {kind for kind in final_primitives() if rules.dispatch(kind) is fallback}


def test_the_reference_computes_every_primitive():
    assert unknown_to(compute) & unknown_to(host_calls.compute) == set()


def test_whatever_can_be_complex_has_a_host_call():
    never_called = (Fusion.COMPOSITE, Fusion.VIEW, Fusion.IDENTITY, Fusion.OPAQUE)
    missing = [kind for kind in unknown_to(host_calls.compute) if kind.fusion not in never_called]
    assert [kind.__name__ for kind in missing] == ["Iota"]  # It gives only integers.
    rows = {name for name, op in TABLE.items() if op.kinds >= COMPLEX}
    assert rows | {"complex"} == host_calls.FUNCTIONS.keys()


def test_the_planner_lowers_every_primitive():
    expanded = (Fusion.COMPOSITE, Fusion.IDENTITY)
    lowered = [kind for kind in final_primitives() if kind.fusion not in expanded]
    missing = [kind.__name__ for kind in lowered if RULES.keys().isdisjoint(kind.__mro__)]
    assert missing == ["Scalar"]  # It is an argument by then, or else a constant.


def test_every_pointwise_row_has_code():
    real = {name for name, op in TABLE.items() if op.kinds != COMPLEX} - {"where", "complex"}
    assert real | {"real", "imag", "complex"} == FUNCTIONS.keys()
    assert real <= reference_pointwise.FUNCTIONS.keys()
