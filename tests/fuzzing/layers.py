"""The layers of real networks, as ONNX nodes. Each works at any batch, length, height and width."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper, numpy_helper

# Few widths, so that most kernels of a campaign come from the cache. 40 fills no tile.
CHANNELS = (32, 64, 40)
FEATURES = (64, 96, 40)
PRECISIONS = ("float32", "float16", "qdq", "dynamic", "qlinear", "int4")
_STEP = 1 / 32  # of a quantised activation, which is about 1 in size


class Flow(NamedTuple):
    """A value: images as [batch, width, rows, columns], or tokens as [batch, length, width]."""

    name: str
    width: int


class Builder:
    """A graph under construction. `precision` decides the form of each product with weights."""

    def __init__(self, seed, precision):
        self.random, self.precision = np.random.default_rng(seed), precision
        self.dtype = np.dtype("float16" if precision == "float16" else "float32")
        self.element_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.nodes, self.initializers = [], []
        self.mask = None  # to add to attention's scores

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def node(self, op_type, *inputs, outputs=1, **attributes):
        """An input is a name, or an array that becomes an initializer."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = f"{op_type}_{len(self.nodes)}"
        results = [f"{name}_{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, name, **attributes))
        return results if outputs > 1 else results[0]

    def constant(self, array):
        name = f"w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def number(self, value):
        return np.array(value, self.dtype)

    def weights(self, *shape, fan_in=1):
        return (self.random.standard_normal(shape) / math.sqrt(fan_in)).astype(self.dtype)

    def scales(self, *shape):
        return self.random.uniform(0.5, 1.5, shape).astype(self.dtype)

    def product(self, op_type, x, shape, axis, **attributes):
        """A Conv or a MatMul, by weights whose output channels lie along `axis`."""
        fan_in = math.prod(shape) // shape[axis]
        if self.precision in ("float32", "float16"):
            return self.node(op_type, x, self.weights(*shape, fan_in=fan_in), **attributes)
        most, dtype = (7, ml_dtypes.int4) if self.precision == "int4" else (127, np.int8)
        codes = self.random.integers(-most, most + 1, shape).astype(dtype)
        scales = self.scales(shape[axis]) * np.float32(math.sqrt(3 / fan_in) / most)
        grid = np.float32(_STEP), np.uint8(self.choice(128, 117))
        if self.precision == "dynamic":
            x, step, zero = self.node("DynamicQuantizeLinear", x, outputs=3)
            sums = self.node(f"{op_type}Integer", x, codes, zero, **attributes)
            steps = self.node("Mul", step, scales.reshape(-1, 1, 1) if axis == 0 else scales)
            return self.node("Mul", self.node("Cast", sums, to=TensorProto.FLOAT), steps)
        if self.precision == "qlinear":
            operands = self.node("QuantizeLinear", x, *grid), *grid, codes, scales
            zeros = np.zeros(len(scales), np.int8)
            y = self.node(f"QLinear{op_type}", *operands, zeros, *grid, **attributes)
            return self.node("DequantizeLinear", y, *grid)
        if self.precision == "qdq":
            x = self.node("DequantizeLinear", self.node("QuantizeLinear", x, *grid), *grid)
        weights = self.node("DequantizeLinear", codes, scales, axis=axis)
        return self.node(op_type, x, weights, **attributes)


def activation(b, x):
    match b.choice("Relu", "Relu", "Gelu", "Tanh", "HardSwish", "Clip", "swish"):
        case "Clip":
            return Flow(b.node("Clip", x.name, b.number(0), b.number(6)), x.width)
        case "swish":
            return Flow(b.node("Mul", x.name, b.node("Sigmoid", x.name)), x.width)
        case op_type:
            return Flow(b.node(op_type, x.name), x.width)


def convolution(b, x, width, side=3, stride=1, group=1, dilation=1):
    window = {"pads": [side // 2 * dilation] * 4, "strides": [stride] * 2}
    shape = width, x.width // group, side, side
    y = b.product("Conv", x.name, shape, 0, group=group, dilations=[dilation] * 2, **window)
    return Flow(b.node("Add", y, b.weights(width, 1, 1, fan_in=9)), width)


def plain_convolution(b, x):
    form = b.choice({}, {}, {"stride": 2}, {"side": 1}, {"dilation": 2})
    return activation(b, convolution(b, x, b.choice(*CHANNELS), **form))


def image_norm(b, x):
    affine = b.scales(x.width), b.weights(x.width, fan_in=9)
    match b.choice("batch", "batch", "instance", "group"):
        case "batch":
            moments = b.weights(x.width, fan_in=9), b.scales(x.width)
            return Flow(b.node("BatchNormalization", x.name, *affine, *moments), x.width)
        case "instance":
            return Flow(b.node("InstanceNormalization", x.name, *affine), x.width)
    groups = math.gcd(x.width, 4)
    return Flow(b.node("GroupNormalization", x.name, *affine, num_groups=groups), x.width)


def residual_block(b, x):
    y = image_norm(b, convolution(b, x, x.width))
    return Flow(b.node("Relu", b.node("Add", x.name, y.name)), x.width)


def separable_convolution(b, x):
    y = convolution(b, x, x.width, stride=b.choice(1, 2), group=x.width)
    return convolution(b, activation(b, y), b.choice(*CHANNELS), side=1)


def squeeze_and_excite(b, x):
    means = Flow(b.node("GlobalAveragePool", x.name), x.width)
    gates = b.node("Sigmoid", convolution(b, means, x.width, side=1).name)
    return Flow(b.node("Mul", x.name, gates), x.width)


def two_branches(b, x):
    branches = [convolution(b, x, 32, side).name for side in (1, 3)]
    return Flow(b.node("Concat", *branches, axis=1), 64)


def pooling(b, x):
    window = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}
    return Flow(b.node(b.choice("MaxPool", "AveragePool"), x.name, **window), x.width)


def upsampling(b, x):
    if b.choice(True, False):
        mode = b.choice("nearest", "linear")
        return Flow(b.node("Resize", x.name, "", np.float32([1, 1, 2, 2]), mode=mode), x.width)
    weights = b.weights(x.width, 32, 2, 2, fan_in=x.width)
    return Flow(b.node("ConvTranspose", x.name, weights, strides=[2, 2]), 32)


def transposition(b, x):
    return Flow(b.node("Transpose", x.name, perm=[0, 1, 3, 2]), x.width)


def patches(b, x):
    """From images to tokens, with the arithmetic on shapes that an exporter writes."""
    area = b.node("ReduceProd", b.node("Shape", x.name, start=2))
    shape = b.node("Concat", b.node("Shape", x.name, end=2), area, axis=0)
    rows = b.node("Reshape", x.name, shape, allowzero=1)
    return Flow(b.node("Transpose", rows, perm=[0, 2, 1]), x.width)


def dense(b, x, width=None):
    width = width or b.choice(*FEATURES)
    y = b.product("MatMul", x.name, (x.width, width), 1)
    return Flow(b.node("Add", y, b.weights(width, fan_in=9)), width)


def token_norm(b, x):
    if b.choice(True, False):
        affine = b.scales(x.width), b.weights(x.width, fan_in=9)
        return Flow(b.node("LayerNormalization", x.name, *affine), x.width)
    squares = b.node("ReduceMean", b.node("Mul", x.name, x.name), np.int64([-1]))
    y = b.node("Div", x.name, b.node("Sqrt", b.node("Add", squares, b.number(1e-3))))
    return Flow(b.node("Mul", y, b.scales(x.width)), x.width)


def feed_forward(b, x):
    hidden = activation(b, dense(b, x, 2 * x.width))
    if b.choice(True, False):
        hidden = Flow(b.node("Mul", hidden.name, dense(b, x, hidden.width).name), hidden.width)
    return Flow(b.node("Add", x.name, dense(b, hidden, x.width).name), x.width)


def attention(b, x):
    heads, depth = b.choice((2, 32), (4, 16))

    def projection(*order):
        y = b.node("Reshape", dense(b, x, heads * depth).name, np.int64([0, 0, heads, depth]))
        return b.node("Transpose", y, perm=order)

    scores = b.node("MatMul", projection(0, 2, 1, 3), projection(0, 2, 3, 1))
    scores = b.node("Mul", scores, b.number(depth**-0.5))
    scores = b.node("Add", scores, b.mask) if b.mask else scores
    y = b.node("MatMul", b.node("Softmax", scores), projection(0, 2, 1, 3))
    y = b.node("Transpose", y, perm=[0, 2, 1, 3])
    y = Flow(b.node("Reshape", y, np.int64([0, 0, heads * depth])), heads * depth)
    return Flow(b.node("Add", x.name, dense(b, y, x.width).name), x.width)


def rotation(b, x):
    """The halves of each token swapped and mixed, as a rotary embedding does it."""
    low, high = b.node("Split", x.name, outputs=2, axis=-1, num_outputs=2)
    turned = b.node("Concat", b.node("Neg", high), low, axis=-1)
    angles = b.constant(b.weights(x.width))
    parts = [b.node("Mul", y, b.node(f, angles)) for y, f in ((x.name, "Cos"), (turned, "Sin"))]
    return Flow(b.node("Add", *parts), x.width)


def temporal_convolution(b, x):
    y = b.node("Transpose", x.name, perm=[0, 2, 1])
    y = b.node("Conv", y, b.weights(64, x.width, 3, fan_in=3 * x.width), pads=[2, 0])
    return Flow(b.node("Transpose", y, perm=[0, 2, 1]), 64)


def recurrence(b, x):
    """The last state of a recurrent layer, added to each token."""
    op_type, gates = b.choice(("LSTM", 4), ("GRU", 3))
    weights = [b.weights(1, gates * x.width, x.width, fan_in=x.width) for _ in range(2)]
    steps = b.node("Transpose", x.name, perm=[1, 0, 2])
    _, last = b.node(op_type, steps, *weights, outputs=2, hidden_size=x.width)
    return Flow(b.node("Add", x.name, b.node("Transpose", last, perm=[1, 0, 2])), x.width)


IMAGE_LAYERS = (
    *(plain_convolution, residual_block) * 2,
    *(separable_convolution, squeeze_and_excite, two_branches),
    *(image_norm, pooling, upsampling, transposition),
)
TOKEN_LAYERS = (
    *(attention, feed_forward) * 2,
    *(dense, token_norm, rotation, temporal_convolution, recurrence),
)
