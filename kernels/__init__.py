"""Operators as tensor expressions, and the automatic scheduler.

The everyday operators have names here. `onnx_operator` reaches any other by its ONNX name, and
`operator` registers a definition of your own.
"""

from refcomp.kernels.everyday import (
    argmax,
    argmin,
    avg_pool2d,
    batch_norm,
    concatenate,
    conv2d,
    cumsum,
    dense,
    einsum,
    layer_norm,
    log_softmax,
    max,
    max_pool2d,
    mean,
    min,
    pad,
    relu,
    reshape,
    rms_norm,
    sigmoid,
    silu,
    softmax,
    sum,
    take,
    tanh,
    transpose,
)
from refcomp.kernels.operators.activations import gelu
from refcomp.kernels.operators.logic import where
from refcomp.kernels.operators.matmul import matmul
from refcomp.kernels.registry import onnx_operator, operator

__all__ = [
    "argmax",
    "argmin",
    "avg_pool2d",
    "batch_norm",
    "concatenate",
    "conv2d",
    "cumsum",
    "dense",
    "einsum",
    "gelu",
    "layer_norm",
    "log_softmax",
    "matmul",
    "max",
    "max_pool2d",
    "mean",
    "min",
    "onnx_operator",
    "operator",
    "pad",
    "relu",
    "reshape",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "sum",
    "take",
    "tanh",
    "transpose",
    "where",
]
