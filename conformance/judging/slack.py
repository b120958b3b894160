"""How far a back end may stray from the oracle's bound, because it need not use our formula.

The oracle bounds every order in which one definition could be evaluated. ONNX fixes no formula:
a sigmoid may be a polynomial, and a convolution Winograd's. So an operator that is listed here
may be off by a few units in the last place (ULP), and may treat its inputs as if they were.
Any other operator must be as exact as its definition.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from refcomp.conformance.judging.exactness import is_power_of_two
from refcomp.conformance.judging.precision import FULL, Precision
from refcomp.errors import ArgumentError
from refcomp.graph.ir import Node
from refcomp.ir import dtypes
from refcomp.oracle.allowances import ALLOWANCES, with_overrides
from refcomp.oracle.enclosure import enclose, format_of, ulp, within_ulps
from refcomp.oracle.scalars import Array

# The magnitude at which ULP are counted, from the magnitudes of the result and the float inputs.
Scale = Callable[[Array, Sequence[Array]], Any]

MATH_ULPS = 8.0
_GRAPH_ULPS = 4.0


def _peak(x: Array) -> Any:
    return np.max(x, initial=0, where=np.isfinite(x))


_SCALES: dict[str, Scale] = {
    "the result": lambda y, xs: y,
    "one": lambda y, xs: np.maximum(y, 1),
    "the product": lambda y, xs: np.maximum(y, reduce(np.multiply, xs)),
    "the terms": lambda y, xs: np.maximum(y, sum(xs)),
    "the largest result": lambda y, xs: _peak(y),
    "the largest value": lambda y, xs: max(map(_peak, (y, *xs))),
    "the largest product": lambda y, xs: max(_peak(y), math.prod(map(_peak, xs[:2]))),
}


@dataclass(frozen=True)
class Slack:
    """The error that an operator is allowed.

    ulps      in its result, in ULP of float32 or float64 at the magnitude that `scale` names
    narrow    the same in ULP of a narrower float, whose steps may each be rounded
    inputs    in each float input, which covers regrouped and folded arithmetic
    single    float64 gets only float32's accuracy, for the standard computes part of it so
    """

    ulps: float = 0
    scale: str = "the result"
    narrow: float = 1
    inputs: float = 0
    single: bool = False


_GROUPS = {
    "Exp Expm1 Log Log1p Pow Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh"
    " ReduceSumSquare": Slack(),
    "Div Reciprocal Sqrt Softsign DequantizeLinear DequantizePacked": Slack(2, narrow=2),
    "LeakyRelu": Slack(2, narrow=2, single=True),
    "Sigmoid Softplus Elu Celu Shrink LogSoftmax ReduceLogSum ReduceLogSumExp LogCumSumExp": Slack(
        8, "one", 4
    ),
    "Selu HardSigmoid HannWindow HammingWindow BlackmanWindow": Slack(8, "one", 4, single=True),
    "Gelu HardSwish Mish Swish GeGLU SwiGLU": Slack(8, "the product", 4, single=True),
    "Softmax": Slack(8, "the largest result", 4),
    "CumSum CumProd": Slack(256, "the largest result", 0),
    "Sum Mean": Slack(2, "the terms", 2),
    "ReduceMean AveragePool GlobalAveragePool": Slack(2, inputs=2),
    "ReduceL2 ReduceProd LpNormalization LpPool GlobalLpPool": Slack(8, narrow=6, single=True),
    "Gemm GroupedMatMul Einsum RotaryEmbedding Range": Slack(2, "the largest value", 1, inputs=1),
    "Conv ConvTranspose CausalConvWithState": Slack(64, "the largest product", 1, inputs=2),
    "BatchNormalization InstanceNormalization GroupNormalization LayerNormalization"
    " RMSNormalization MeanVarianceNormalization NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"
    " Attention LinearAttention FlexAttention Adagrad Adam Momentum": Slack(
        8, "the largest value", 4, inputs=4, single=True
    ),
    "RNN GRU LSTM": Slack(32, "one", 8),
    "Resize Upsample GridSample AffineGrid RoiAlign DeformConv DFT STFT Det LRN": Slack(
        128, "the largest value", 8, single=True
    ),
    "QuantizeLinear DynamicQuantizeLinear QLinearMatMul QLinearConv": Slack(narrow=0, inputs=4),
    "Loop Scan SequenceMap": Slack(1024, "the largest value", 16),
    # The domain com.microsoft.
    "SkipLayerNormalization SimplifiedLayerNormalization SkipSimplifiedLayerNormalization"
    " EmbedLayerNormalization QEmbedLayerNormalization MultiHeadAttention GroupQueryAttention"
    " QAttention BiasGelu FastGelu QuickGelu FusedGemm MRotaryEmbedding GatedRMSNorm GatedAdd"
    " LinearAttentionGate MoE": Slack(8, "the largest value", 4, inputs=4, single=True),
    "FusedMatMul TransposeMatMul MatMulNBits MatMulBnb4 GatherBlockQuantized MatMulIntegerToFloat"
    " DynamicQuantizeMatMul": Slack(2, inputs=4),
    "FusedConv": Slack(64, "the largest product", 1, inputs=2),
    "QGemm QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearConcat QLinearWhere"
    " QLinearAveragePool QLinearGlobalAveragePool": Slack(2, inputs=16),
}
SLACKS = {operator: slack for names, slack in _GROUPS.items() for operator in names.split()}
# Among other nodes, these may be folded into their neighbours, and so round differently.
_REGROUPED = {"Add", "Sub", "Mul", "Div", "MatMul", "ReduceSum", "Sum", "Mean", "DequantizeLinear"}
_SCALE_INPUTS = {"QuantizeLinear": (1,), "QLinearMatMul": (1, 4, 6), "QLinearConv": (1, 4, 6)}
_NONE = Slack(narrow=0)


class Tolerances:
    """The kit's allowances, with a vendor's in place of some: `{"exp": 32, "Softmax": 64}`."""

    def __init__(
        self, overrides: Mapping[str, float] | None = None, precision: Precision = FULL
    ) -> None:
        self.precision, given = precision, dict(overrides or {})
        self._operators = {name: given.pop(name) for name in list(given) if name in SLACKS}
        for name, ulps in self._operators.items():
            if not 0 <= ulps < math.inf:
                raise ArgumentError(f"the allowance of {name} must be 0 or more ULP, not {ulps!r}")
        library = [name for name, ulps in ALLOWANCES.items() if ulps == ALLOWANCES["exp"]]
        self._functions = with_overrides(dict.fromkeys(library, MATH_ULPS) | given)

    def functions(self, in_graph: bool) -> Mapping[str, float]:
        """The oracle's allowances. Between nodes, a narrow float may be kept in a wider one."""
        return {**self._functions, "narrow": max(self._functions["narrow"], in_graph * 0.5)}

    def slack(self, node: Node, inputs: Sequence[Any], in_graph: bool, exact: bool) -> Slack:
        """What a node with these inputs is allowed: alone, among others, or among `exact` ones."""
        if exact and node.op_type not in self._operators:
            return _NONE
        slack = SLACKS.get(node.op_type, _NONE)
        slack = replace(slack, ulps=self._operators.get(node.op_type, slack.ulps))
        scales = [inputs[n] for n in _SCALE_INPUTS.get(node.op_type, ())]
        if scales and all(map(is_power_of_two, scales)):  # so a tie must round as specified
            return _NONE
        if in_graph and (slack.inputs or node.op_type in _REGROUPED):
            return replace(slack, inputs=max(slack.inputs, _GRAPH_ULPS))
        return slack


def shaken(value: Any, dtype: str, ulps: float, rounded_to: str | None) -> Any:
    """An input, off by `ulps`. If it is `rounded_to` a narrow float, by one of that type too."""
    if not ulps or not dtypes.is_float(dtype):
        return value
    x = enclose(value, dtype)
    moved = within_ulps(x, ulps, dtypes.accumulator(dtype))
    if rounded_to in ("float16", "bfloat16"):
        moved = within_ulps(moved, 1, rounded_to)
    zero = x.magnitude == 0
    return x._replace(low=np.where(zero, x.low, moved.low), high=np.where(zero, x.high, moved.high))


def coarsened(value: Any, dtype: str, accuracy_level: int) -> Any:
    """The left operand of MatMulNBits, which a back end may round to the type of this level."""
    x = enclose(value, dtype)
    if accuracy_level < 4:
        return within_ulps(x, 0.5, "float16" if accuracy_level == 2 else "bfloat16")
    half_step = np.max(x.magnitude, -1, keepdims=True, initial=0) / 254
    return x._replace(low=x.low - half_step, high=x.high + half_step)


def loosened(
    value: Any, dtype: str, slack: Slack, inputs: Sequence[Array], computed_in: str
) -> Any:
    """A result, with the error that `slack` allows. `inputs` are the node's arrays."""
    if not dtypes.is_float(dtype) or not (slack.ulps or slack.narrow):
        return value
    x = enclose(value, dtype)
    floats = [np.abs(a.astype(np.float64)) for a in inputs if dtypes.is_float(a.dtype.name)]
    scale = np.nan_to_num(_SCALES[slack.scale](np.abs(x.value), floats), posinf=0)
    error = slack.ulps * ulp(scale, "float32" if slack.single else dtypes.accumulator(computed_in))
    if computed_in in dtypes.NARROW_FLOATS:
        error = error + slack.narrow * ulp(scale, computed_in)
    return x._replace(low=x.low - error, high=x.high + error)


def flushed(value: Any, dtype: str) -> Any:
    """A result in which a number below the normal range may have become zero."""
    if dtype not in ("bfloat16", "float32", "float64"):
        return value
    x, normal = enclose(value, dtype), format_of(dtype).normal
    low, high = (x.low > 0) & (x.low < normal), (-normal < x.high) & (x.high < 0)
    if not (low.any() or high.any()):
        return value
    return x._replace(low=np.where(low, 0.0, x.low), high=np.where(high, -0.0, x.high))
