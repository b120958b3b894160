"""How many cases each operator gets, by how much real models use it.

The classes are a judgement of exported vision, language and speech models, not a count. An operator
is higher if back ends have many paths for it. Any that is not listed gets one case in each round.
"""

_CLASSES = {
    24: "Conv",
    12: "MatMul Gemm ReduceSum ReduceMean Softmax LayerNormalization",
    6: "Add Mul Div Sub Relu Sigmoid Tanh Erf Clip Cast Where Reshape Transpose Concat"
    " Slice Split Gather Pad Expand Resize MaxPool AveragePool GlobalAveragePool ConvTranspose"
    " BatchNormalization ReduceMax LSTM GRU"
    " QuantizeLinear DequantizeLinear",
    3: "Pow Sqrt Exp Log Gelu LeakyRelu Squeeze Unsqueeze Shape Tile TopK ArgMax CumSum Range"
    " ConstantOfShape InstanceNormalization LogSoftmax Einsum ScatterND QLinearConv QLinearMatMul"
    " MatMulInteger Attention Max Min",
    2: "Flatten Neg Abs Equal Less Greater HardSigmoid HardSwish PRelu Trilu GatherElements"
    " GatherND ReduceMin ReduceL2 ReduceProd DepthToSpace GroupNormalization RMSNormalization"
    " DynamicQuantizeLinear ConvInteger RNN NonZero NonMaxSuppression GridSample",
}
_SHARES = {name: share for share, names in _CLASSES.items() for name in names.split()}


def share(operator: str) -> int:
    """How many cases an operator has in a round of all operators."""
    return _SHARES.get(operator, 1)
