"""The models and schedules that faults are tried on, each in float32, float16 and integers."""

from dataclasses import dataclass

import numpy as np

import refcomp as rc
from refcomp import te
from refcomp.graph.session import Session
from tests.fuzzing import layers
from tests.fuzzing.layers import Flow
from tests.fuzzing.models import VOCABULARY, RandomModel, stacked

# The precision of a model's layers, and the dtype of a schedule.
KINDS = {
    "float32": ("float32", "float32"),
    "float16": ("float16", "float16"),
    "quantised": ("dynamic", "int8"),
}


@dataclass(frozen=True)
class ModelSubject:
    model: RandomModel
    side: int
    target: str = "numba"

    @property
    def inputs(self):
        return self.model.inputs(
            {"batch": 2, "length": 13, "height": self.side, "width": self.side}
        )

    def check(self):
        rc.load(self.model.proto).check(self.inputs, target=self.target)

    def run(self):
        network = rc.load(self.model.proto).network
        return Session(network, self.target, ahead=False).run(self.inputs)


@dataclass(frozen=True)
class _Program:
    """A `program` of one input and one output. `shapes` are theirs, at the open `sizes`."""

    dtype: str
    sizes = None

    def check(self):
        rc.verify(*self.program(), sizes=self.sizes)

    def run(self):
        given, result = self.shapes
        a = np.random.default_rng(0).integers(-4, 5, given).astype(self.dtype)
        rc.build(*self.program())(a, b := np.zeros(result, self.dtype))
        return [b]


class ScheduleSubject(_Program):
    """Blocks and threads, a buffer for each block, a guarded read, a sum, and odd tails."""

    shapes = (2, 1030), (2, 27)

    def program(self):
        A = te.placeholder((2, 1030), self.dtype, name="A")
        zero, one = te.const(0, self.dtype), te.const(1, self.dtype)

        def shifted(i, j):
            return te.if_then_else((i > 0) & (j > 0), A[i, j] - A[i, j - 1] + A[i, 0], zero)

        P = te.compute(A.shape, shifted, name="P")
        k = te.reduce_axis((0, 3), "k")
        B = te.compute((2, 27), lambda i, j: te.sum(P[i, j * 39 + k * 7], axis=k), name="B")
        C = te.compute((2, 27), lambda i, j: B[i, j] + one, name="C")
        s = te.create_schedule(C.op)
        s[B].parallel(B.op.axis[0])
        s[P].compute_at(s[B], B.op.axis[0])
        s[P].vectorize(s[P].split(P.op.axis[1], 24)[1])
        s[B].split(B.op.axis[1], 20)
        s[C].bind(C.op.axis[0], te.thread_axis("blockIdx.x"))
        s[C].bind(C.op.axis[1], te.thread_axis("threadIdx.x"))
        return s, [A, C]


class OpenSubject(_Program):
    """Symbolic sizes: a tile of rows with a tail, and partial sums whose last vector is short."""

    shapes, sizes = ((5, 7), (5,)), {"m": 5, "n": 7}

    def program(self):
        A = te.placeholder((te.var("m"), te.var("n")), self.dtype, name="A")
        k, one = te.reduce_axis((0, A.shape[1]), "k"), te.const(1, self.dtype)
        B = te.compute(A.shape[:1], lambda i: te.sum(A[i, k] + one, axis=k), name="B")
        s = te.create_schedule(B.op)
        P = s.rfactor(B, s[B].split(k, 4)[1], 1)
        s[P].compute_at(s[B], s[B].split(s[B].op.axis[0], 3)[0])
        row, lane = s[P].op.axis
        tile, row = s[P].split(row, 3)
        s[P].reorder(tile, *s[P].op.reduce_axis, row, lane)
        s[P].unroll(row)
        s[P].vectorize(lane)
        return s, [A, B]


class MaskedSubject(_Program):
    """The lower triangle of a product, in tiles."""

    shapes = (9, 3), (9, 9)

    def program(self):
        A = te.placeholder((9, 3), self.dtype, name="A")
        k, zero = te.reduce_axis((0, 3), "k"), te.const(0, self.dtype)
        P = te.compute((9, 9), lambda i, j: te.sum(A[i, k] * A[j, k], axis=k), name="P")
        M = te.compute((9, 9), lambda i, j: te.if_then_else(j <= i, P[i, j], zero), name="M")
        s = te.create_schedule(M.op)
        s[P].compute_at(s[M], s[M].split(M.op.axis[1], 3)[0])
        return s, [A, M]


def _tied_embedding(b, x):
    """A table that is a view of a constant, and weights that are computed from constants."""
    rows = b.node("Gather", b.node("Transpose", b.weights(x.width, VOCABULARY)), "ids")
    weights = b.node("Mul", b.weights(x.width, x.width, fan_in=x.width), b.scales(x.width))
    return Flow(b.node("Add", rows, b.node("MatMul", x.name, weights)), x.width)


def _gate(b, x):
    return Flow(b.node("Mul", x.name, b.node("Sigmoid", x.name)), x.width)


def _classifier(b, x):
    y = layers.convolution(b, x, 39)
    return Flow(b.node("Softmax", b.node("Relu", y.name), axis=1), y.width)


def for_graph_faults(kind):
    precision = KINDS[kind][0]
    text = _tied_embedding, layers.rotation, layers.attention
    codes = [  # products whose weights are dequantised, as the integer operators' are not
        ModelSubject(stacked(1, "int4", "tokens", 128, [layers.dense]), 0),
        ModelSubject(stacked(1, "qdq", "images", 32, [layers.residual_block]), 7),
    ]
    return [
        ModelSubject(stacked(1, precision, "ids", 64, text), 0),
        ModelSubject(stacked(1, precision, "images", 32, [layers.residual_block] * 2), 14),
        ModelSubject(stacked(1, precision, "tokens", 40, [layers.dense, layers.recurrence]), 0),
        ModelSubject(stacked(1, precision, "tokens", 40, [_gate, _gate], taps=[0]), 0),
        *(codes if kind == "quantised" else ()),
    ]


def for_lowering_faults(kind, is_unsafe=False, target="numba"):
    """These are compiled again for each fault, so they are small."""
    precision, dtype = KINDS[kind]
    model = ModelSubject(stacked(1, precision, "images", 8, [_classifier]), 7, target)
    return (
        [ScheduleSubject(dtype)]
        if is_unsafe
        else [model, ScheduleSubject(dtype), OpenSubject(dtype), MaskedSubject(dtype)]
    )
