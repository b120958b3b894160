"""Motifs that work along an axis: reductions, softmaxes, normalisations and attention."""

from refcomp.conformance.cases.graphs.arithmetic import parameter, twin
from refcomp.conformance.cases.graphs.builder import Edge, GraphBuilder, closed, larger
from refcomp.conformance.cases.graphs.motifs import IMAGES, MATRICES, SEQUENCES, for_each, motif
from refcomp.conformance.cases.values import axes

_LONGEST_SEQUENCE = 70


def _last_axis(g: GraphBuilder, x: Edge) -> int:
    """The last axis by either name, or a near miss."""
    rank = len(x.shape)
    return g.mostly(g.pick(-1, rank - 1) if g.opset >= 11 else rank - 1, *range(rank)[-3:-1] or [0])


def _epsilon(g: GraphBuilder) -> float:
    """Large ones show whether a fusion keeps it, and they keep the bounds of a flat row narrow."""
    return float(g.pick(0.5, 0.125, 2.0**-7))


@for_each("ReduceSum", "ReduceMax", "ReduceMean", "ReduceMin", ranks=MATRICES)
def _reduce(operator: str, g: GraphBuilder, x: Edge) -> Edge:
    rank = len(x.shape)
    chosen = g.draw(axes(rank, g.opset >= 11))[: rank - 1]
    usual = [2, 3] if rank == 4 else [rank - 1]
    return g.apply(operator, x, axes=g.pick(usual, chosen), keepdims=g.pick(1, 0))


@for_each("Softmax", "LogSoftmax")
def _softmax(operator: str, g: GraphBuilder, x: Edge) -> Edge:
    return g.apply(operator, x, axis=_last_axis(g, x))


@motif("ReduceMax", "Sub", "Exp", "ReduceSum", "Div", floats_only=True)
def spelt_softmax(g: GraphBuilder, x: Edge) -> Edge:
    along = _last_axis(g, x)
    powers = g.apply("Exp", g.apply("Sub", x, g.apply("ReduceMax", x, axes=[along])))
    return g.apply("Div", powers, g.apply("ReduceSum", powers, axes=[along]))


@motif("BatchNormalization", ranks=MATRICES, fixed=1)
def _batch_normalization(g: GraphBuilder, x: Edge) -> Edge:
    parameters = [g.weight(x.shape[1:2], low, 2) for low in (-2, -2, -2, 0.25)]
    return g.apply("BatchNormalization", x, *parameters, epsilon=g.pick(1e-5, 0.5))


@motif("InstanceNormalization", ranks=range(3, 6), fixed=1)
def _instance_normalization(g: GraphBuilder, x: Edge) -> Edge:
    parameters = g.weight(x.shape[1:2]), g.weight(x.shape[1:2])
    return g.apply("InstanceNormalization", x, *parameters, epsilon=_epsilon(g))


@motif("Reshape", "InstanceNormalization", "Shape", "Mul", "Add", ranks=IMAGES, fixed=1)
def group_norm(g: GraphBuilder, x: Edge) -> Edge:
    groups = g.pick(*[n for n in (2, 4, 8, 3, 1) if x.shape[1] % n == 0])
    grouped = g.apply("Reshape", x, shape=[0, groups, -1])
    neutral = g.constant([g.mostly(1, 2)] * groups), g.constant([g.mostly(0, 1)] * groups)
    normal = g.apply("InstanceNormalization", grouped, *neutral, epsilon=_epsilon(g))
    return _affine(g, g.apply("Reshape", normal, g.shape_of(x)))


@motif("LayerNormalization", fixed=-1)
def _layer_normalization(g: GraphBuilder, x: Edge) -> Edge:
    along = g.mostly(-1, -min(2, len(x.shape)))
    shape = x.shape[along:] if closed(x.shape[along:]) == x.shape[along:] else x.shape[-1:]
    parameters = g.weight(shape), g.weight(shape) if g.pick(True, True, False) else None
    return g.apply("LayerNormalization", x, *parameters, axis=-len(shape), epsilon=_epsilon(g))


def _affine(g: GraphBuilder, x: Edge) -> Edge:
    scaled = g.commuted("Mul", x, parameter(g, x))
    return g.commuted("Add", scaled, parameter(g, x))


def _root_mean_square(g: GraphBuilder, x: Edge, along: int) -> Edge:
    squares = g.apply("Pow", x, g.constant(g.mostly(2, 4))) if g.pick(1, 1, 0) else None
    mean = g.apply("ReduceMean", squares or g.apply("Mul", x, x), axes=[along])
    return g.apply("Sqrt", g.commuted("Add", mean, g.constant(_epsilon(g))))


_NORM = ("ReduceMean", "Sub", "Pow", "Sqrt", "Div", "Mul", "Add")


@motif(*_NORM, ranks=MATRICES, floats_only=True)
def layer_norm(g: GraphBuilder, x: Edge) -> Edge:
    along = _last_axis(g, x)
    centred = g.apply("Sub", x, g.apply("ReduceMean", x, axes=[along]))
    deviation = _root_mean_square(g, centred, g.mostly(along, along, _last_axis(g, x)))
    return _affine(g, g.apply("Div", centred, deviation))


@motif(*_NORM, "Reciprocal", ranks=MATRICES, floats_only=True)
def rms_norm(g: GraphBuilder, x: Edge) -> Edge:
    root = _root_mean_square(g, x, _last_axis(g, x))
    if g.pick(True, False):
        return g.commuted("Mul", g.apply("Div", x, root), parameter(g, x))
    inverse = g.apply("Reciprocal", root) if g.pick(0, 1) else g.apply("Div", g.constant(1), root)
    return g.commuted("Mul", g.commuted("Mul", x, inverse), parameter(g, x))


_ATTENTION = ("Transpose", "MatMul", "Mul", "Div", "Add", "Softmax")


def _attend(g: GraphBuilder, queries: Edge, keys: Edge, values: Edge) -> Edge:
    """`keys` are transposed already."""
    scores, root = g.apply("MatMul", queries, keys), max(queries.shape[-1], 2) ** 0.5
    scaling, factor = g.pick(("Div", root), ("Mul", 1 / root), ("Mul", 1 / root**2))
    scores = g.apply(scaling, scores, g.constant(factor))
    if g.pick(False, True, True):
        scores = g.commuted("Add", scores, g.input(scores.shape[-g.pick(2, 1) :], -4, 0))
    return g.apply("MatMul", g.apply("Softmax", scores, axis=_last_axis(g, scores)), values)


@motif(*_ATTENTION, ranks=MATRICES, floats_only=True)
def attention(g: GraphBuilder, x: Edge) -> Edge:
    if larger(x.shape)[-2] > _LONGEST_SEQUENCE:
        return x
    *batch, rows, columns = range(len(x.shape))
    keys = g.apply("Transpose", g.input(x.shape, -1, 1), perm=[*batch, columns, rows])
    return _attend(g, x, keys, twin(g, x))


@motif(*_ATTENTION, "Reshape", ranks=SEQUENCES, fixed=-1, floats_only=True)
def self_attention(g: GraphBuilder, x: Edge) -> Edge:
    if larger(x.shape)[1] > _LONGEST_SEQUENCE:
        return x
    heads, size = g.pick(2, 1, 4), g.pick(4, 8, 3, 16)

    def projected(*order: int) -> Edge:
        features = g.apply("MatMul", x, g.matrix((x.shape[2], heads * size), 1))
        if has_bias:
            features = g.apply("Add", features, g.weight((heads * size,)))
        split = g.apply("Reshape", features, shape=[0, 0, heads, size])
        return g.apply("Transpose", split, perm=order)

    has_bias = g.pick(False, True)
    mixed = _attend(g, projected(0, 2, 1, 3), projected(0, 2, 3, 1), projected(0, 2, 1, 3))
    return g.apply("Reshape", g.apply("Transpose", mixed, perm=[0, 2, 1, 3]), shape=[0, 0, -1])


@motif("Slice", "Neg", "Concat", "Mul", "Add", ranks=MATRICES, fixed=-1)
def rotary(g: GraphBuilder, x: Edge) -> Edge:
    size, last = x.shape[-1], [len(x.shape) - 1]
    if size < 2:
        return x
    cut = g.mostly(size // 2, 1)
    low, high = (
        g.apply("Slice", x, starts=[a], ends=[b], axes=last) for a, b in ((0, cut), (cut, size))
    )
    halves = (g.apply("Neg", high), low) if g.mostly(True, False) else (high, g.apply("Neg", low))
    turned = g.apply("Concat", *halves, axis=last[0])
    terms = (g.apply("Mul", part, g.input(x.shape[-2:], -1, 1)) for part in (x, turned))
    return g.apply("Add", *terms)
