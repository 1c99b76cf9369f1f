"""`Tensor` and the array functions, a file for each chapter."""

# `tensor` must load first: its methods and the chapters refer to each other.
from rushlight.array import tensor as tensor
