"""Matrix products. Each is one reduction of a bare product, with any other work in later stages."""

from typing import Any

from refcomp import te
from refcomp.ir import dtypes
from refcomp.kernels.operators.alignment import check_broadcasts_to
from refcomp.kernels.operators.arithmetic import OVERFLOW
from refcomp.kernels.operators.operands import check_rank
from refcomp.kernels.operators.pointwise import pointwise
from refcomp.kernels.operators.precision import narrowed, widened
from refcomp.kernels.registry import operator
from refcomp.kernels.static import require, same_shape
from refcomp.te import Expr, Tensor
from refcomp.te.broadcasting import broadcast_index, broadcast_shape


def _wide_product(a: Tensor, b: Tensor, flip_a: bool = False, flip_b: bool = False) -> Tensor:
    """NumPy's `a @ b`, not yet rounded. A flipped operand has its last two axes exchanged."""
    check_rank(a, "the left operand", 1, or_more=True)
    check_rank(b, "the right operand", 1, or_more=True)
    step_a, step_b = -1 if flip_a else 1, -1 if flip_b else 1
    *rows, depth = a.shape[-2:][::step_a]  # a vector has no rows or no columns
    other_depth, *columns = b.shape[-2:][::step_b]
    require(
        depth == other_depth,
        lambda: (
            f"cannot multiply shapes {a.shape} and {b.shape}: "
            f"the contracted extents, {depth} and {other_depth}, must be equal"
        ),
    )
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    a, b, k = widened(a), widened(b), te.reduce_axis((0, depth), name="k")

    def element(*indices: Expr) -> Any:
        outer, matrix = indices[: len(batch)], indices[len(batch) :]
        row, column = matrix[: len(rows)], matrix[len(rows) :]
        left = _matrix_element(a, outer, (*row, k)[::step_a])
        return te.sum(left * _matrix_element(b, outer, (k, *column)[::step_b]), axis=k)

    product: Tensor = te.compute((*batch, *rows, *columns), element, name="matmul")
    return product


def _matrix_element(x: Tensor, batch: tuple[Expr, ...], within: tuple[Expr, ...]) -> Expr:
    """Only the batch axes broadcast: a row or column of extent 1 keeps its axis as a subscript."""
    own = zip(x.extents, batch[len(batch) + len(within) - x.ndim :], strict=False)
    return x(*(broadcast_index(extent, index) for extent, index in own), *within)


@operator("MatMul", 1, (OVERFLOW,))
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The matrix product, as `numpy.matmul`: batch axes broadcast, and vectors are allowed."""
    return narrowed(_wide_product(a, b), dtypes.promote(a.dtype, b.dtype))


def _scaled(value: Expr, factor: float) -> Expr:
    if factor == 1:
        return value
    if dtypes.is_float(value.dtype):
        return factor * value
    if float(factor).is_integer():
        return value * te.cast(int(factor), value.dtype)
    return value.astype("float64") * factor


@operator("Gemm", 7, (OVERFLOW, "Integers are scaled by a fraction in float64, then truncated."))
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    check_rank(b, "B", 2)
    product = _wide_product(a, b, bool(transA), bool(transB))
    if c is not None:
        check_broadcasts_to(c, product, "C")
    if c is not None and beta != 0:
        return pointwise(
            lambda p, q: _scaled(p, alpha) + _scaled(q, beta),
            product,
            c,
            name="gemm",
            dtype=a.dtype,
        )
    if alpha == 1:
        return narrowed(product, a.dtype)
    return pointwise(_scaled, product, alpha, name="gemm", dtype=a.dtype)


@operator("GroupedMatMul", 29, ("A group index out of range is an error.",))
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    step = -1 if transB else 1
    require(
        (x.ndim, weights.ndim, groups.ndim) == (2, 3, 2)
        and same_shape(x.shape, (groups.shape[0], weights.shape[1:][::step][0])),
        f"the input {x.shape}, weights {weights.shape} and group_indices {groups.shape} "
        f"need shapes (M, K), {'(G, N, K)' if transB else '(G, K, N)'} and (M, S)",
    )
    depth, columns = weights.shape[1:][::step]
    tokens, matrices, k = widened(x), widened(weights), te.reduce_axis((0, depth), name="k")
    shape = (*groups.shape, columns)
    product: Tensor = te.compute(
        shape,
        lambda m, s, n: te.sum(tokens[m, k] * matrices(groups[m, s], *(k, n)[::step]), axis=k),
        name="grouped_matmul",
    )
    if bias is None:
        return narrowed(product, x.dtype)
    wanted = weights.shape[0], columns
    require(same_shape(bias.shape, wanted), f"bias has shape {bias.shape}, but needs {wanted}")
    selected = te.compute(shape, lambda m, s, n: bias[groups[m, s], n], name="group_bias")
    return pointwise(te.add, product, selected, name="add_bias", dtype=x.dtype)
