"""Nodes of linear algebra: matrix products, Einsum and Det."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from numpy.typing import NDArray

from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.values import (
    FLAG,
    Shape,
    arrays,
    broadcastable_to,
    broadcasting_shapes,
    is_real,
    optional_attributes,
    real_sizes,
    shapes,
    sizes,
    with_outlier,
)
from refcomp.ir import dtypes


def _factor(draw: DrawFn, dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    return draw(arrays(dtype, shape, -4, 4))


def _product_sizes(draw: DrawFn, min_size: int) -> list[int]:
    """Rows, terms and columns. In a real product one is long, and the others may be too."""
    if not is_real(draw):
        return [draw(sizes(min_size, most)) for most in (33, 257, 65)]
    limits = draw(
        st.sampled_from(
            ((17, 4200, 20), (33, 1100, 70), (70, 270, 270), (17, 40, 1100), (530, 40, 40))
        )
    )
    return [draw(real_sizes(most) if most > 33 else sizes(1, most)) for most in limits]


@st.composite
def product_shapes(draw: DrawFn, min_size: int = 0) -> tuple[Shape, Shape]:
    """The shapes of two operands of `numpy.matmul`: vectors, matrices or batches of them."""
    rows, depth, columns = _product_sizes(draw, min_size)
    most = 1 if max(rows, depth, columns) > 257 else 2
    batch_a, batch_b = draw(broadcasting_shapes(2, max_rank=most, min_size=min_size, max_size=3))
    vector_a, vector_b = (draw(st.integers(0, 7)) == 7 for _ in range(2))
    return (
        (depth,) if vector_a else (*batch_a, rows, depth),
        (depth,) if vector_b else (*batch_b, depth, columns),
    )


@generates("MatMul")
def matmul(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    inputs = [_factor(draw, dtype, shape) for shape in draw(product_shapes())]
    return NodeCase([with_outlier(draw, inputs[0]), inputs[1]])


@generates("Gemm")
def gemm(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    factors = (2.0, 1.0, 0.0, 0.5, -1.25) if dtypes.is_float(dtype) else (2.0, 1.0, 0.0)
    scale = st.sampled_from(factors)
    attributes = draw(optional_attributes(alpha=scale, beta=scale, transA=FLAG, transB=FLAG))
    rows, depth, columns = _product_sizes(draw, 0)
    batch = draw(shapes(max_rank=2, max_size=3)) if opset >= 29 else ()
    a = (*batch, *((depth, rows) if attributes.get("transA") else (rows, depth)))
    b = (columns, depth) if attributes.get("transB") else (depth, columns)
    listed = [a, b]
    if opset < 11 or draw(st.booleans()):
        listed.append(draw(broadcastable_to((*batch, rows, columns))))
    return NodeCase([_factor(draw, dtype, shape) for shape in listed], attributes)


@generates("GroupedMatMul")
def grouped_matmul(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    tokens, selections, depth, columns = (draw(sizes(0, most)) for most in (9, 3, 65, 33))
    groups, attributes = draw(st.integers(1, 4)), draw(optional_attributes(transB=FLAG))
    matrix = (columns, depth) if attributes.get("transB") else (depth, columns)
    index_dtype = draw(st.sampled_from(("int64", "int32")))
    inputs = [
        _factor(draw, dtype, (tokens, depth)),
        _factor(draw, dtype, (groups, *matrix)),
        draw(arrays(index_dtype, (tokens, selections), 0, groups - 1)),
        _factor(draw, dtype, (groups, columns)) if draw(st.booleans()) else None,
    ]
    return NodeCase(inputs, attributes)


@generates("Einsum")
def einsum(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    alphabet = "ijkB" if opset >= 28 else "ijkb"  # upper case was allowed later
    extents = {letter: draw(st.integers(1, 5)) for letter in alphabet}
    terms = draw(st.lists(st.text(alphabet, min_size=1, max_size=3), min_size=1, max_size=3))
    dots = draw(st.sampled_from(("", "", "...")))
    batch = draw(shapes(1, 2, 1, 3)) if dots else ()
    equation = ",".join(dots + term for term in terms)
    if draw(st.booleans()):
        letters = draw(st.permutations(sorted(set("".join(terms)))))
        equation += "->" + dots + "".join(letters[: draw(st.integers(0, len(letters)))])
    inputs = [draw(arrays(dtype, (*batch, *(extents[c] for c in term)), -2, 2)) for term in terms]
    return NodeCase(inputs, {"equation": equation})


@generates("Det")
def determinant(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    size, batch = draw(st.integers(1, 5)), draw(shapes(max_rank=2, min_size=1, max_size=3))
    # A dominant diagonal keeps the problem well conditioned; shuffled rows call for pivoting.
    matrices = draw(arrays("float64", (*batch, size, size), -1, 1)) + (size + 1) * np.eye(size)
    rows = draw(st.permutations(range(size)))
    return NodeCase([np.ascontiguousarray(matrices[..., rows, :]).astype(dtype)])
