"""The determinant, by Gaussian elimination with partial pivoting, in float64."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.kernels.operators.precision import narrowed
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require
from refcomp.te import Expr, Tensor, loops


def _eliminate(matrix: loops.BufferHandle, size: Expr) -> Expr:
    """Make `matrix` triangular, and return the signed product of its pivots."""
    product, best = loops.allocate((), "float64", "product"), loops.allocate((), "int32", "best")
    product[()] = 1
    with loops.for_range(0, size, "k") as k:
        best[()] = k
        with loops.for_range(k + 1, size) as i:
            larger = abs(matrix[i, k]) > abs(matrix[best[()], k])
            best[()] = te.if_then_else(larger, i, best[()])
        with loops.if_(best[()] != k):
            product[()] = -product[()]
            with loops.for_range(k, size, "j") as j:
                held = loops.let(matrix[k, j], "held")
                matrix[k, j] = matrix[best[()], j]
                matrix[best[()], j] = held
        pivot = loops.let(matrix[k, k], "pivot")
        product[()] *= pivot
        with loops.if_(pivot != 0), loops.for_range(k + 1, size) as i:
            factor = loops.let(matrix[i, k] / pivot, "factor")
            with loops.for_range(k + 1, size, "j") as j:
                matrix[i, j] -= factor * matrix[k, j]
    return product[()]


def _reference(matrices: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        determinants = np.linalg.det(matrices)
    return np.where(np.isfinite(matrices).all(axis=(-2, -1)), determinants, np.nan)


@operator("Det", 11, ("A matrix that holds a NaN or an infinity gives NaN.",))
def determinant(x: Tensor) -> Tensor:
    is_square = x.ndim >= 2 and x.shape[-1] == x.shape[-2]
    require(is_square, f"a determinant needs square matrices, but the shape is {x.shape}")
    size = x.shape[-1]

    def body(ins: list[loops.BufferHandle], outs: list[loops.BufferHandle]) -> None:
        matrix = loops.allocate((size, size), "float64", "matrix")
        finite = loops.allocate((), "bool", "finite")
        with ExitStack() as nest:
            batch = tuple(nest.enter_context(loops.for_range(0, n, "b")) for n in x.shape[:-2])
            finite[()] = True
            with loops.for_range(0, size) as i, loops.for_range(0, size, "j") as j:
                matrix[i, j] = ins[0][(*batch, i, j)]
                finite[()] &= te.isfinite(matrix[i, j])
            outs[0][batch] = te.if_then_else(finite[()], _eliminate(matrix, size), np.nan)

    matrices = narrowed(x, "float64")
    result = te.extern(x.shape[:-2], [matrices], body, name="determinant", reference=_reference)
    return narrowed(result, x.dtype)
