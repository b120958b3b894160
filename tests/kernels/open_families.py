"""Uses of each family of operators, with inputs that grow with two sizes, `n` and `m`.

An input is a shape, for random floats, or a function of (n, m) that gives the array. In a shape,
a string is an open extent in n and m, and a number is a fixed one.
"""

import numpy as np

from refcomp import te
from refcomp.kernels import onnx_operator
from refcomp.kernels.operators.creation import size_vector
from refcomp.kernels.static import shape_of

FAR = 2**63 - 1


def op(name, *more, opset=None, **attributes):
    """The operator on the inputs and `more`, in which a function makes sizes from the first's."""

    def operand(given, x):
        if callable(given):
            sizes = given(*shape_of(x))
            vector = size_vector(np.array(sizes, "O", ndmin=1), "sizes")
            return vector if isinstance(sizes, list) else te.compute((), lambda: vector[0])
        return given if given is None else te.constant(given)

    def apply(*inputs):
        operands = (*inputs, *(operand(given, inputs[0]) for given in more))
        results = onnx_operator(name, opset)(*operands, **attributes)
        return list(results) if isinstance(results, tuple | list) else [results]

    return apply


def floats(*values):
    return np.array(values, "float32")


def _range(x):
    limit = te.compute((), lambda: x.shape[0].astype("int64") - 2)
    return [onnx_operator("Range")(te.constant(np.int64(-1)), limit, te.constant(np.int64(2)))]


def _resize(*more, **attributes):
    return op("Resize", None, *more, **attributes), (1, 2, "n", "m")


def _indices(count, size):
    return np.arange(count * 2).reshape(count, 2) % max(size, 1) - size // 2


MATRIX, IMAGE, LINE = ("n", "m"), ("m", 2, "n", "m"), ("m", 2, "n")
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 1, 1]}
GATES = {"hidden_size": 2, "direction": "bidirectional"}

FAMILIES = {
    "reshape merges": (op("Reshape", [-1, 3]), ("n", "m", 3)),
    "reshape splits": (op("Reshape", lambda n, m, _: [n, m, 2, 3]), ("n", "m", 6)),
    "reshape swaps": (op("Reshape", lambda n, m: [m, n], allowzero=1), MATRIX),
    "reshape divides": (op("Reshape", [-1, 2, 3]), ("2 * n", 3)),
    "reshape skews": (op("Reshape", lambda n, _: [n + 1, n], allowzero=1), ("n", "n + 1")),
    "flatten": (op("Flatten", axis=2), IMAGE),
    "expand": (op("Expand", lambda n, _: [2, n, n + 1]), ("n", 1)),
    "tile": (op("Tile", lambda n, m: [2, n]), MATRIX),
    "space to depth": (op("SpaceToDepth", blocksize=2), (1, "m", "2 * n", 2)),
    "slice inner": (op("Slice", [1, -3], [-1, FAR]), MATRIX),
    "slice strided": (op("Slice", [-FAR, 1], [5, FAR], [0, 1], [2, FAR]), MATRIX),
    "slice backward": (op("Slice", [-1, 3], [-FAR - 1, 0], [0, 1], [-1, -2]), MATRIX),
    "slice by sizes": (op("Slice", lambda n, m: [-m, n - 3], lambda n, m: [n, 2 * n - 3]), MATRIX),
    "slice by data": (
        op("Slice"),
        MATRIX,
        lambda n, m: np.array([m - 2]),
        lambda n, m: np.array([4]),
    ),
    "split": (op("Split", lambda total, m: [total - m, m]), ("n + m", "m")),
    "split evenly": (op("Split", num_outputs=2), MATRIX),
    "concat": (op("Concat", axis=0), MATRIX, ("m", "m"), (1, "m")),
    "pad": (op("Pad", lambda n, m: [n - 5, 1, 5, m]), MATRIX),
    **{
        f"pad {mode}": (op("Pad", lambda n, m: [2, 0, m, 0], mode=mode), ("n + 1", "m"))
        for mode in ("edge", "reflect", "wrap")
    },
    "crop or pad": (op("CenterCropPad", lambda n, m: [4, n]), MATRIX),
    "range": (_range, ("n",)),
    "range of data": (
        op("Range"),
        *(lambda n, m, k=k: np.float32((n, m, -0.5)[k]) for k in range(3)),
    ),
    "one hot": (op("OneHot", lambda n, _: n + 1, floats(0, 1)), lambda n, m: _indices(n, m)),
    "trilu": (op("Trilu", lambda n, m: m - n), MATRIX),
    "gather last": (op("Gather", -1), ("n + 1", "m")),
    "matmul": (op("MatMul"), ("m", "n", "m"), ("m", 3)),
    "einsum": (op("Einsum", equation="ii,ij,jk->k"), ("n", "n"), MATRIX, ("m", 2)),
    "mean": (op("ReduceMean", [0]), MATRIX),
    "softmax": (op("LogSoftmax"), MATRIX),
    "group norm": (op("GroupNormalization", num_groups=2), IMAGE, (2,), (2,)),
    "cumsum": (op("CumSum", 0, exclusive=1, reverse=1), MATRIX),
    "noise": (op("RandomNormalLike"), MATRIX),
    "conv": (op("Conv", pads=[1, 1, 1, 1]), IMAGE, (3, 2, 3, 3), (3,)),
    "conv strided": (op("Conv", strides=[2, 3], group=2), IMAGE, (2, 1, 1, 1)),
    "conv same": (op("Conv", strides=[3], dilations=[2], auto_pad="SAME_LOWER"), LINE, (1, 2, 2)),
    "conv transpose": (op("ConvTranspose", strides=[4], pads=[2, 2]), LINE, (2, 3, 8)),
    "conv transpose same": (
        op("ConvTranspose", strides=[3], auto_pad="SAME_UPPER"),
        LINE,
        (2, 1, 2),
    ),
    "conv transpose sized": (op("ConvTranspose", strides=[2], output_shape=[7]), LINE, (2, 1, 3)),
    "col2im": (op("Col2Im", lambda _, __, n: [n + 1], [2]), ("m", 4, "n")),
    "max pool": (op("MaxPool", **WINDOW, ceil_mode=1, num_outputs=2, storage_order=1), IMAGE),
    "average pool": (op("AveragePool", **WINDOW, ceil_mode=1), IMAGE),
    "average pool padded": (op("AveragePool", **WINDOW, ceil_mode=1, count_include_pad=1), IMAGE),
    "global pool": (op("GlobalAveragePool"), IMAGE),
    "resize twice": _resize(floats(1, 1, 2, 3)),
    "resize rounded": _resize(floats(1, 1, 2, 2), nearest_mode="ceil"),
    "resize fractions": _resize(floats(1, 1, 0.7, 1.3), mode="linear"),
    "resize cubic": _resize(
        floats(1, 1, 0.5, 2**0.5), mode="cubic", antialias=1, exclude_outside=1
    ),
    "resize sizes": _resize(
        None,
        lambda b, c, n, m: [b, c, 2 * n, m // 2],
        mode="linear",
        antialias=1,
        coordinate_transformation_mode="align_corners",
    ),
    "resize to fit": (
        op("Resize", None, None, [5, 4], keep_aspect_ratio_policy="not_larger"),
        ("n + 1", "m + 1"),
    ),
    "resize by data": (
        op("Resize", mode="linear", coordinate_transformation_mode="tf_crop_and_resize"),
        LINE,
        lambda n, m: floats(0, 0, 0.1, 1, 1, m / 4),
        lambda n, m: floats(1, 1, 0.6 + m / 3),
    ),
    "grid sample": (
        op("GridSample", padding_mode="reflection", align_corners=1),
        (1, 2, "n", "m"),
        (1, "m", 3, 2),
    ),
    "affine grid": (op("AffineGrid", lambda n, *_: [n, 1, n, 3]), ("n", 2, 3)),
    "roi align": (op("RoiAlign"), (1, 2, "n + 1", 4), ("m", 4), lambda n, m: np.zeros(m, "int64")),
    "non zero": (op("NonZero"), lambda n, m: _indices(n, m)),
    "compress": (op("Compress", axis=0), MATRIX, lambda n, m: np.arange(n) % 3 < m),
    "unique": (op("Unique", axis=0, sorted=0), lambda n, m: np.arange(n * m).reshape(n, m) % 3),
    "top k": (op("TopK", lambda n, _: [n // 2], axis=0), MATRIX),
    "suppression": (op("NonMaxSuppression", [3], floats(0.2)), (2, "n", 4), (2, "m", "n")),
    "scatter": (
        op("ScatterElements", reduction="mean"),
        ("m + 1", 2),
        lambda n, m: _indices(n, m),
        ("n", 2),
    ),
    "attention": (
        op("Attention", is_causal=1),
        (1, 4, "n", 2),
        *[(1, 2, "n", 2)] * 2,
        ("n", "n + m"),
        *[(1, 2, "m", 2)] * 2,
    ),
    "attention of any width": (op("Attention"), *[(1, 2, "n", "m")] * 3),
    "rotary": (op("RotaryEmbedding"), ("m", 2, "n", 4), *[("m", "n", 2)] * 2),
    "linear attention": (
        op("LinearAttention", kv_num_heads=1, q_num_heads=2, update_rule="linear"),
        ("m", "n", 4),
        *[("m", "n", 2)] * 2,
    ),
    "causal conv": (op("CausalConvWithState"), LINE, (2, 1, 3)),
    "lstm": (op("LSTM", **GATES), ("n", "m", 3), (2, 8, 3), (2, 8, 2)),
    "gru": (op("GRU", **GATES, layout=1), ("m", "n", 3), (2, 6, 3), (2, 6, 2)),
    "quantize": (op("DynamicQuantizeLinear"), MATRIX),
    "pack": (op("Pack", bits=3), lambda n, m: np.arange(n, dtype="uint8") % 8),
    "dft": (op("DFT", inverse=1), ("m", "n + 1", 2)),
    "dft of another length": (op("DFT", lambda m, n, _: 6 * m + 1, onesided=1), ("m", "n", 1)),
    "stft": (op("STFT", 3, floats(1, 2, 3, 4)), ("m", "n + 4", 1)),
    "window": (lambda x: op("HannWindow")(size_vector(x.shape, "size")), ("n",)),
    "determinant": (op("Det"), ("m", "n", "n")),
}
