"""Nodes that work along axes: reductions, softmaxes, running totals and losses."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn
from numpy.typing import NDArray

from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.values import (
    FLAG,
    INDEX_TYPES,
    Shape,
    arrays,
    axes,
    axis,
    one_in,
    optional_attributes,
    shapes,
    with_outlier,
)
from refcomp.ir import dtypes

_RUNS = shapes(min_rank=1, max_size=1025)  # longer ones have totals that a narrow float cannot hold


def _terms(draw: DrawFn, dtype: str, shape: Shape) -> NDArray[Any]:
    """Terms whose sum is in range in any order."""
    return with_outlier(draw, draw(arrays(dtype, shape, *(-8, 8) if dtype == "float16" else ())))


def _factors(draw: DrawFn, dtype: str, shape: Shape) -> NDArray[Any]:
    """Factors whose product is in range in any order: all but a few are 1."""
    x, drawn = np.ones(shape, dtype), draw(arrays(dtype, shape, -2, 2))
    if x.size:
        places = draw(st.lists(st.integers(0, x.size - 1), min_size=1, max_size=12))
        x.flat[places] = drawn.flat[places]
    return x


def _any_values(draw: DrawFn, dtype: str, shape: Shape) -> NDArray[Any]:
    return draw(arrays(dtype, shape, special=True))


def _positive(draw: DrawFn, dtype: str, shape: Shape) -> NDArray[Any]:
    return draw(arrays(dtype, shape, 1 if dtypes.is_integer(dtype) else 0.125, 8))


def _exponents(draw: DrawFn, dtype: str, shape: Shape) -> NDArray[Any]:
    """Values to exponentiate. An offset shows whether the maximum is subtracted first."""
    x = draw(arrays(dtype, shape))
    if not dtypes.is_float(dtype):
        return x
    return with_outlier(draw, np.array(x + draw(st.sampled_from((0, 0, 200, -200))), dtype))


_REDUCTIONS = {
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare"), _terms),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _any_values),
    "ReduceProd": _factors,
    "ReduceLogSum": _positive,
    "ReduceLogSumExp": _exponents,
}


def _generate_reduction(name: str) -> None:
    @generates(name)
    def reduction(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
        undefined_if_empty = name == "ReduceMean" or ("Log" in name and dtypes.is_integer(dtype))
        shape = draw(shapes(min_size=int(undefined_if_empty)))
        x = _REDUCTIONS[name](draw, dtype, shape)
        attributes = draw(optional_attributes(keepdims=FLAG))
        is_long = max(shape, default=0) > 256 and not draw(one_in(4))
        long = [int(np.argmax(shape))] if is_long else None
        if opset < (13 if name == "ReduceSum" else 18):
            listed = long or draw(axes(len(shape), negative=opset >= 11) | st.none())
            return NodeCase([x], {**attributes, "axes": listed} if listed else attributes)
        attributes |= draw(optional_attributes(noop_with_empty_axes=FLAG))
        listed = long or draw(axes(len(shape), min_count=0) | st.none())
        if listed is None:
            return NodeCase([x], attributes)
        return NodeCase([x, np.array(listed, np.int64)], attributes, constant=(1,))


for _name in _REDUCTIONS:
    _generate_reduction(_name)


@generates("ArgMax", "ArgMin")
def position(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes(min_rank=1, min_size=1))
    options = {"axis": axis(len(shape), negative=opset >= 11), "keepdims": FLAG}
    if opset >= 12:
        options["select_last_index"] = FLAG
    return NodeCase([_any_values(draw, dtype, shape)], draw(optional_attributes(**options)))


@generates("Softmax", "LogSoftmax", "Hardmax")
def softmax(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(shapes(min_rank=1))
    default_fits = opset >= 13 or len(shape) > 1
    along = axis(len(shape), negative=opset >= 11)
    attributes = draw(optional_attributes(axis=along)) if default_fits else {"axis": draw(along)}
    return NodeCase([_exponents(draw, dtype, shape)], attributes)


def _running(draw: DrawFn, x: NDArray[Any]) -> NodeCase:
    along = np.array(draw(axis(x.ndim)), draw(INDEX_TYPES))
    attributes = draw(optional_attributes(exclusive=FLAG, reverse=FLAG))
    return NodeCase([x, along], attributes, constant=(1,))


@generates("CumSum")
def running_sum(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape = draw(_RUNS)
    if dtype not in dtypes.NARROW_FLOATS:
        return _running(draw, _terms(draw, dtype, shape))
    # Small whole numbers: every partial sum is exact, even if it is kept in the output's dtype.
    whole = draw(arrays("int32", shape, -1, 1))
    return _running(draw, (whole * draw(st.sampled_from((1, 2)))).astype(dtype))


@generates("CumProd")
def running_product(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    integers = "uint32" if dtypes.is_unsigned(dtype) else "int32"
    return _running(draw, _factors(draw, integers, draw(_RUNS)).astype(dtype))


@generates("LogCumSumExp")
def running_log_sum_exp(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    x = _terms(draw, dtype, draw(_RUNS))
    return NodeCase([x], draw(optional_attributes(axis=axis(x.ndim))))


def _generate_loss(name: str, most_outputs: int) -> None:
    @generates(name)
    def loss(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
        batch, classes, *rest = shape = draw(shapes(min_rank=2, min_size=1, max_elements=1024))
        labels = draw(arrays(draw(INDEX_TYPES), (batch, *rest), 0, classes - 1))
        reductions = st.sampled_from(("mean", "sum", "none"))
        ignored = st.sampled_from((-100, -1, classes, *range(1, min(classes, 3))))
        attributes = draw(optional_attributes(reduction=reductions, ignore_index=ignored))
        if "ignore_index" in attributes:
            labels[draw(arrays("bool", labels.shape))] = attributes["ignore_index"]
            labels.flat[0] = 0  # a mean needs one label that counts
        weights = draw(st.none() | arrays(dtype, (classes,), 0.25, 2))
        inputs = [draw(arrays(dtype, shape, -8, 8)), labels, weights]
        return NodeCase(inputs, attributes, draw(st.integers(1, most_outputs)))


_generate_loss("NegativeLogLikelihoodLoss", 1)
_generate_loss("SoftmaxCrossEntropyLoss", 2)
