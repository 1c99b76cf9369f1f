"""Linear algebra: the `linalg` extension of the Array API, with derivatives.

Functions act on the last two axes and broadcast the others. Integers are taken as float32 where
the answer needs division, and 16-bit floats are computed as float32.
"""

from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError

from rushlight.array.arithmetic.products import matmul, tensordot, vecdot
from rushlight.array.arrangement.manipulation import matrix_transpose
from rushlight.array.linalg.equations import (
    det,
    expm,
    inv,
    lstsq,
    lu_solve,
    matrix_power,
    matrix_rank,
    pinv,
    slogdet,
    solve,
    solve_triangular,
)
from rushlight.array.linalg.factors import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lu_factor,
    qr,
    svd,
    svdvals,
)
from rushlight.array.linalg.norms import matrix_norm, norm, vector_norm
from rushlight.array.linalg.vectors import cross, diagonal, outer, trace
from rushlight.compat.spellings import missing_function

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

matrix_exp = expm  # PyTorch's name.

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing_function(name, "linalg")
