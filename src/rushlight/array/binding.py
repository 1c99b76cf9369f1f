"""Gives `Tensor` the modules that its methods hand over to."""

from rushlight.array import creation, datatypes, dlpack, inspection
from rushlight.array.analysis import searching, sorting, statistics
from rushlight.array.arithmetic import elementwise, products
from rushlight.array.arrangement import indexing, manipulation, repetition, subscripts
from rushlight.tensors import autograd, interop, late, laziness, operands, printing


def bind_methods() -> None:
    late.bind(
        *(creation, datatypes, dlpack, inspection),
        *(searching, sorting, statistics),
        *(elementwise, products),
        *(indexing, manipulation, repetition, subscripts),
        *(autograd, interop, laziness, operands, printing),
    )
