"""Nodes that pack small codes into words, and that unpack or decode them."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp.conformance.cases import values
from refcomp.conformance.cases.registry import NodeCase, generates
from refcomp.conformance.cases.schemas import type_code
from refcomp.kernels.operators.axes import replaced
from refcomp.kernels.operators.block_formats import FORMATS


@generates("Pack", varies="TStorage")
def _pack(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape, radix = draw(values.shapes(1, 3, max_elements=512)), draw(st.integers(2, 256))
    attributes = {"axis": draw(values.axis(len(shape))), "output_type": type_code(dtype)}
    if draw(st.booleans()):
        attributes |= {"radix": radix, "group_size": draw(st.integers(1, 7))}
    else:
        attributes["bits"] = draw(st.integers(1, 8))
        radix = 2 ** attributes["bits"]
    return NodeCase([draw(values.arrays("uint8", shape, 0, radix - 1))], attributes)


@generates("Unpack", varies="TStorage")
def _unpack(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    shape, bits = draw(values.shapes(1, 3, max_elements=512)), draw(st.integers(1, 8))
    axis, limits = draw(values.axis(len(shape))), np.iinfo(dtype)
    words = replaced(shape, axis % len(shape), -(-shape[axis] * bits // limits.bits))
    inputs = [draw(values.arrays(dtype, words, 0, limits.max)), np.array(shape[axis], "int64")]
    return NodeCase(inputs, {"axis": axis, "bits": bits}, constant=(1,))


@generates("DequantizePacked")
def _dequantize_packed(draw: DrawFn, opset: int, dtype: str) -> NodeCase:
    name, rows, blocks = (
        draw(st.sampled_from(list(FORMATS))),
        draw(st.integers(0, 2)),
        draw(st.integers(1, 2)),
    )
    elements, size, _ = FORMATS[name]
    attributes: dict[str, Any] = {
        "format": name,
        "shape": [rows, blocks * elements],
        "output_dtype": type_code(dtype),
    }
    return NodeCase([draw(values.arrays("uint8", (rows * blocks * size,), 0, 255))], attributes)
