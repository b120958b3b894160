"""The numeric operators against ONNX Runtime and onnx.reference, on generated nodes.

Every peer that can run a node must agree, but for the places that `_abstains` lists.
"""

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refcomp.conformance.cases.model import node_model
from refcomp.conformance.cases.registry import generators
from refcomp.conformance.cases.schemas import allowed_dtypes
from refcomp.ir import dtypes
from tests.onnx_cases.single_node import on_onnxruntime, on_refcomp, on_reference

FAMILIES = ("elementwise", "matrices", "normalization", "quantization", "reductions")
OPERATORS = [
    name
    for name, generator in generators().items()
    if generator.draw.__module__.rpartition(".")[2] in FAMILIES
]
NAN_IS_UNSPECIFIED = ("ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "Sign")
ROUNDED_TO_CODES = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul")


def _versions(operator):
    history = onnx.defs.get_all_schemas_with_history()
    current = (s for s in history if (s.name, s.domain, s.deprecated) == (operator, "", False))
    return sorted({max(7, schema.since_version) for schema in current})


def _abstains(peer, operator, opset, case, ours):
    """Whether the peer is known to be wrong here, or the standard lets it differ."""
    x = case.inputs[0]
    if operator in ("ReduceL2", "ReduceSumSquare") and _squares_overflow(x):
        return True  # the standard is silent, and each of the three does something else
    if peer is on_reference:
        return (
            (operator in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13)
            or (operator == "BatchNormalization" and 9 <= opset < 14)
            or (operator == "Clip" and opset in (11, 12) and np.isinf(x.astype(np.float64)).any())
            or (operator == "ReduceSumSquare" and x.dtype.name in ("int32", "uint32"))
            or (operator.startswith("Cast") and _on_tabulated_edge(x, ours[0], opset))
        )
    real = x.astype(np.float64)
    return (
        not all(issubclass(y.dtype.type, np.number | np.bool_) for y in ours)  # it returns bytes
        or (operator in NAN_IS_UNSPECIFIED and np.isnan(real).any())
        or (operator == "Clip" and np.isinf(real).any())
        or (operator == "BatchNormalization" and _cancels_when_folded(*case.inputs))
        or (operator == "Shrink" and (abs(real) > np.finfo(np.float32).max).any())
        or (operator == "ReduceLogSumExp" and dtypes.is_integer(x.dtype.name))
    )


def _cancels_when_folded(x, scale, bias, mean, variance):
    """ONNX Runtime folds the mean into the bias, which a variance of 0 then drowns in rounding."""
    return bool(((variance == 0) & (mean != 0) & (scale != 0)).any())


def _squares_overflow(x):
    return x.dtype.kind in "iu" and np.square(x.astype(np.float64)).sum() > np.iinfo(x.dtype).max


def _on_tabulated_edge(x, y, opset):
    """onnx.reference applies the table of opset 24 to infinities at every opset."""
    return opset < 24 and y.dtype.name.endswith("fnuz") and np.isinf(x.astype(np.float64)).any()


def _assert_agree(operator, case, ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    dtype = ours.dtype.name
    if dtypes.is_float(dtype) and dtypes.bits(dtype) >= 16:
        # By default GroupNormalization takes its statistics in float32, whatever the input.
        least = 1e-4 if operator == "GroupNormalization" else 2e-5
        tolerance = max(8 * float(ml_dtypes.finfo(ours.dtype).eps), least)
        pair = ours.astype(np.float64), theirs.astype(np.float64)
        np.testing.assert_allclose(*pair, rtol=tolerance, atol=4 * tolerance)
    elif operator in ROUNDED_TO_CODES and not _has_exact_scales(case) and "int" in dtype:
        # A quotient within its rounding error of a tie may fall on either side.
        error = float(ml_dtypes.finfo(np.float16).eps) * np.abs(ours.astype(int)).max(initial=0)
        np.testing.assert_allclose(ours.astype(int), theirs.astype(int), rtol=0, atol=1 + error)
    elif dtypes.is_float(dtype):
        np.testing.assert_array_equal(ours.astype(np.float32), theirs.astype(np.float32))
    else:
        np.testing.assert_array_equal(ours, theirs)


def _has_exact_scales(case):
    scales = [x.astype(np.float64) for x in case.inputs[1::3]]
    return scales and all((np.frexp(scale)[0] == 0.5).all() for scale in scales)


@pytest.mark.peers
@pytest.mark.parametrize("operator", OPERATORS)
def test_generated_nodes_are_valid_and_agree_with_the_peers(operator):
    generator, versions, compared = generators()[operator], _versions(operator), []

    @settings(max_examples=settings().max_examples // 2)
    @given(st.data())
    def agree(data):
        opset = data.draw(st.sampled_from(versions))
        dtype = data.draw(st.sampled_from(allowed_dtypes(operator, opset, generator.varies)))
        case = generator.draw(data.draw, opset, dtype)
        model, _ = node_model(operator, case, opset)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        ours = on_refcomp(operator, case, opset)
        for peer in (on_onnxruntime, on_reference):
            if _abstains(peer, operator, opset, case, ours):
                continue
            try:
                theirs = peer(operator, case, opset)
            except Exception:  # each peer lacks many dtypes and opsets, and says so in its own way
                continue
            for mine, other in zip(ours, theirs, strict=False):
                _assert_agree(operator, case, mine, np.asarray(other))
            compared.append(peer)

    agree()
    assert compared, "no peer could run any case"
