"""Core ML's layers in NumPy, from the format's description. It shares no code with refcomp."""

import numpy as np


def floats(weights, *shape):
    return np.array(weights.floatValue, np.float64).reshape(shape)


def taps(x, p, fill, dilations=(1, 1)):
    """For each tap of the window, what it reads at every placement."""
    borders = [(b.startEdgeSize, b.endEdgeSize) for b in p.valid.paddingAmounts.borderAmounts]
    x = np.pad(x, [(0, 0), (0, 0), *borders], constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(p.kernelSize, dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    return windows[:, :, :: p.stride[0], :: p.stride[1], :: dilations[0], :: dilations[1]]


def convolution(p, x):
    weights = floats(p.weights, p.outputChannels, p.kernelChannels, *p.kernelSize)
    pairs = zip(
        np.split(taps(x, p, 0, p.dilationFactor), p.nGroups, 1),
        np.split(weights, p.nGroups),
        strict=True,
    )
    y = np.concatenate([np.einsum("nchwyx,ocyx->nohw", *pair, optimize=True) for pair in pairs], 1)
    return y + floats(p.bias, -1, 1, 1) if p.hasBias else y


def pooling(p, x):
    is_max = p.type == p.MAX
    if p.globalPooling:
        return (np.max if is_max else np.mean)(x, (2, 3), keepdims=True)
    if is_max:
        return taps(x, p, -np.inf).max((4, 5))
    return np.nanmean(taps(x, p, np.nan if p.avgPoolExcludePadding else 0), (4, 5))


def activation(p, x):
    return {
        "ReLU": lambda: np.maximum(x, 0),
        "leakyReLU": lambda: np.where(x < 0, p.leakyReLU.alpha * x, x),
        "sigmoid": lambda: 1 / (1 + np.exp(-x)),
        "tanh": lambda: np.tanh(x),
    }[p.WhichOneof("NonlinearityType")]()


def batchnorm(p, x):
    gamma, beta, mean, variance = (
        floats(w, -1, 1, 1) for w in (p.gamma, p.beta, p.mean, p.variance)
    )
    return gamma * (x - mean) / np.sqrt(variance + p.epsilon) + beta


def softmax(p, x):
    powers = np.exp(x - x.max(p.axis, keepdims=True))
    return powers / powers.sum(p.axis, keepdims=True)


LAYERS = {
    "activation": activation,
    "addBroadcastable": lambda p, a, b: a + b,
    "batchedMatmul": lambda p, a, b: a @ b,
    "batchnorm": batchnorm,
    "clip": lambda p, x: np.clip(x, p.minVal, p.maxVal),
    "concatND": lambda p, *xs: np.concatenate(xs, p.axis),
    "convolution": convolution,
    "divideBroadcastable": lambda p, a, b: a / b,
    "expandDims": lambda p, x: np.expand_dims(x, tuple(p.axes)),
    "flattenTo2D": lambda p, x: x.reshape(np.prod(x.shape[: p.axis], dtype=int), -1),
    "innerProduct": lambda p, x: x @ floats(p.weights, p.outputChannels, -1).T + floats(p.bias, -1),
    "loadConstantND": lambda p: floats(p.data, *p.shape),
    "multiplyBroadcastable": lambda p, a, b: a * b,
    "pooling": pooling,
    "reduceMean": lambda p, x: x.mean(tuple(p.axes), keepdims=p.keepDims),
    "reshapeStatic": lambda p, x: x.reshape(p.targetShape),
    "softmaxND": softmax,
    "subtractBroadcastable": lambda p, a, b: a - b,
    "transpose": lambda p, x: x.transpose(p.axes),
}


def evaluate(specification, inputs):
    """The outputs by name, in float64."""
    blobs = {name: np.asarray(x, np.float64) for name, x in inputs.items()}
    for layer in specification.neuralNetwork.layers:
        kind, (output,) = layer.WhichOneof("layer"), layer.output
        assert output not in blobs
        blobs[output] = LAYERS[kind](getattr(layer, kind), *(blobs[name] for name in layer.input))
    return {port.name: blobs[port.name] for port in specification.description.output}
