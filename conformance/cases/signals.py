"""Nodes for Fourier transforms and their windows."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp.conformance.cases import values
from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.schemas import type_code
from refcomp.conformance.cases.values import FLAG, INDEX_TYPES


@generates("DFT")
def _dft(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    inverse, onesided = draw(FLAG), draw(FLAG)
    parts = 1 + (inverse if onesided else draw(FLAG))
    shape = list(draw(values.shapes(2, 3, min_size=1, max_elements=256)))
    axis = draw(st.integers(0, len(shape) - 1))
    shape[axis] = max(shape[axis], 1 + inverse * onesided)
    axis -= draw(FLAG) * (len(shape) + 1)
    data = draw(values.arrays(dtype, (*shape, parts), -4, 4))
    length = np.array(draw(values.sizes(1, 65)), draw(INDEX_TYPES)) if draw(FLAG) else None
    attributes, constant = (
        {"inverse": inverse, "onesided": onesided},
        () if length is None else (1,),
    )
    if opset < 20:
        return NodeCase([data, length], {"axis": axis, **attributes}, constant=constant)
    return NodeCase([data, length, np.array(axis, "int64")], attributes, constant=(*constant, 2))


@generates("STFT")
def _stft(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    length, step, onesided = draw(values.sizes(1, 33)), draw(st.integers(1, 9)), draw(FLAG)
    shape = (
        draw(st.integers(1, 3)),
        length + draw(values.sizes(0, 33)),
        1 if onesided else 1 + draw(FLAG),
    )
    index_type, given = draw(INDEX_TYPES), draw(st.sampled_from(("both", "window", "length")))
    inputs = [
        draw(values.arrays(dtype, shape, -4, 4)),
        np.array(step, index_type),
        None if given == "length" else draw(values.arrays(dtype, (length,), 0, 2)),
        None if given == "window" else np.array(length, index_type),
    ]
    return NodeCase(inputs, {"onesided": onesided}, constant=(1,) if given == "window" else (1, 3))


@generates("HannWindow", "HammingWindow", "BlackmanWindow")
def _window(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    # An integer window would truncate values that lie within rounding of 0 or 1.
    results = st.sampled_from(("float32", "float64")).map(type_code)
    attributes = draw(values.optional_attributes(periodic=FLAG, output_datatype=results))
    return NodeCase([np.array(draw(values.sizes(2)), dtype)], attributes, constant=(0,))
