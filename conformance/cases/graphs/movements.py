"""Motifs that only move elements, which optimisers merge, cancel, or fold into a neighbour."""

from hypothesis import strategies as st

from refcomp.conformance.cases.graphs.arithmetic import channel_axis, twin
from refcomp.conformance.cases.graphs.builder import Edge, GraphBuilder, Open
from refcomp.conformance.cases.graphs.motifs import IMAGES, MATRICES, motif
from refcomp.conformance.cases.values import axis


def _some_axis(g: GraphBuilder, x: Edge) -> int:
    return int(g.pick(channel_axis(x), g.draw(axis(len(x.shape), negative=False))))


@motif("Pad", ranks=MATRICES)
def _pad(g: GraphBuilder, x: Edge) -> Edge:
    rest = [0] * (len(x.shape) - 2)
    ends = g.pick((1, 1, 1, 1), (0, 0, 1, 1), (1, 0, 2, 1), (2, 1, 0, 1))
    if min(x.shape[-2:]) > 2:
        ends = g.mostly(ends, ends, ends, (-1, 0, 1, 1))
    pads = [*rest, *ends[:2], *rest, *ends[2:]]
    if rest and g.mostly(False, False, True):  # channels, which no window's padding can stand for
        pads[len(rest) - 1] = 1
    fillers = [{"constant_value" if g.opset >= 11 else "value": value} for value in (0.0, 2.0)]
    modes = [{"mode": "edge"}, {"mode": "reflect"}] if min(pads) >= 0 < min(x.shape) - 2 else []
    return g.apply("Pad", x, pads=pads, **g.pick({}, {}, {}, *fillers, *modes))


@motif("Transpose", ranks=MATRICES)
def _transpose(g: GraphBuilder, x: Edge) -> Edge:
    order = list(range(len(x.shape)))
    usual = [order[:-2] + order[:-3:-1], [0, *order[2:], 1], [0, *order[:0:-1][:1], *order[1:-1]]]
    earlier = [
        n.attributes["perm"] for n in g.nodes if len(n.attributes.get("perm", ())) == len(order)
    ]
    if earlier:  # the inverse cancels it; the same again may look as if it did
        usual += [sorted(order, key=earlier[-1].__getitem__), earlier[-1]] * 2
    return g.apply("Transpose", x, perm=g.pick(*usual, *[g.draw(st.permutations(order))] * 2))


@motif("Reshape")
def _reshape(g: GraphBuilder, x: Edge) -> Edge:
    first, *rest = sizes = [-1 if isinstance(size, Open) else size for size in x.shape]
    options = [[-1, sizes[-1]], [0, -1], [*rest, first], [0, -1, 1, sizes[-1] if rest else 1]]
    options += [[0, 0, -1], [0] * len(sizes)] if rest else []
    return g.apply("Reshape", x, shape=g.pick(*[s for s in options if s.count(-1) < 2]))


@motif("Shape", "Reshape", helpers=("Gather", "Unsqueeze", "Concat"), ranks=MATRICES)
def computed_reshape(g: GraphBuilder, x: Edge) -> Edge:
    shape, chosen = g.shape_of(x), g.pick([0], [1], [0, 1], [1, 0], [len(x.shape) - 1])
    extents = [g.apply("Gather", shape, g.constant(position, "int64")) for position in chosen]
    parts = [*(g.apply("Unsqueeze", n, axes=[0]) for n in extents), g.constant([-1], "int64")]
    sizes, order = [*(x.shape[position] for position in chosen), -1], g.pick(1, -1)
    return g.apply(
        "Reshape", x, g.holding(g.apply("Concat", *parts[::order], axis=0), sizes[::order])
    )


@motif("Shape", "Expand", "Add")
def computed_expand(g: GraphBuilder, x: Edge) -> Edge:
    return g.commuted("Add", x, g.apply("Expand", g.weight(()), g.shape_of(x)))


@motif("Reshape", "Transpose", ranks=IMAGES, fixed=1, helpers=("Shape",))
def channel_shuffle(g: GraphBuilder, x: Edge) -> Edge:
    groups = g.pick(*[n for n in (2, 3, 4) if x.shape[1] % n == 0] or [1])
    split = g.apply("Reshape", x, shape=[0, groups, x.shape[1] // groups, -1])
    mixed = g.apply("Transpose", split, perm=g.mostly([0, 2, 1, 3], [0, 1, 3, 2]))
    return g.apply("Reshape", mixed, g.shape_of(x))


@motif("DepthToSpace", ranks=IMAGES, fixed=1, since=11)
def _pixel_shuffle(g: GraphBuilder, x: Edge) -> Edge:
    block = 1 if x.shape[1] % 4 else 2
    return g.apply("DepthToSpace", x, blocksize=block, mode=g.pick("DCR", "CRD"))


@motif("Flatten")
def _flatten(g: GraphBuilder, x: Edge) -> Edge:
    return g.apply("Flatten", x, axis=g.mostly(1, *range(len(x.shape))))


@motif("Unsqueeze", ranks=range(1, 5))
def _unsqueeze(g: GraphBuilder, x: Edge) -> Edge:
    return g.apply("Unsqueeze", x, axes=[g.draw(axis(len(x.shape) + 1, g.opset >= 11))])


@motif("Squeeze", ranks=MATRICES)
def _squeeze(g: GraphBuilder, x: Edge) -> Edge:
    ones = [n for n, size in enumerate(x.shape) if size == 1 and not isinstance(size, Open)]
    return g.apply("Squeeze", x, axes=[g.pick(*ones)]) if ones else x


@motif("Slice")
def _slice(g: GraphBuilder, x: Edge) -> Edge:
    along = _some_axis(g, x)
    start = g.pick(0, g.draw(st.integers(-x.shape[along], x.shape[along] - 1)))
    ends = {"ends": [g.pick(2**63 - 1, int(x.shape[along])) if start >= 0 else 2**31]}
    if g.opset >= 10:
        ends = g.pick(ends, {**ends, "steps": [2]}, {"ends": [-(2**31)], "steps": [-1]})
    return g.apply("Slice", x, starts=[start], axes=[along], **ends)


@motif("Gather", ranks=MATRICES)
def _gather(g: GraphBuilder, x: Edge) -> Edge:
    along = _some_axis(g, x)
    last = -1 if g.opset >= 11 else x.shape[along] - 1
    indices = g.pick(0, last, [last], [last, 0], list(range(min(x.shape[along], 3))))
    return g.apply("Gather", x, g.constant(indices, "int64"), axis=along)


@motif("Concat")
def _concat(g: GraphBuilder, x: Edge) -> Edge:
    parts = [x, *(twin(g, x) if g.pick(1, 1, 0) else x for _ in range(g.pick(1, 1, 2)))]
    return g.apply("Concat", *g.pick(parts, parts[::-1]), axis=_some_axis(g, x))


def _halves(g: GraphBuilder, x: Edge, along: int) -> list[Edge]:
    size = x.shape[along]
    if size < 2 or isinstance(size, Open):
        return [x, x]
    return g.apply_many("Split", 2, x, axis=along, split=[size // 2, size - size // 2])


@motif("Split", "Concat")
def split_and_join(g: GraphBuilder, x: Edge) -> Edge:
    """The halves as they were, which changes nothing; or swapped, or along another axis."""
    halves = _halves(g, x, along := _some_axis(g, x))
    joined = g.mostly(along, _some_axis(g, x)) if halves[0].shape == halves[1].shape else along
    return g.apply("Concat", *g.pick(halves, halves[::-1]), axis=joined)


@motif("Split", "Sigmoid", "Mul")
def gated_unit(g: GraphBuilder, x: Edge) -> Edge:
    along = channel_axis(x)
    values, gates = _halves(g, x, along) if x.shape[along] % 2 == 0 else (x, x)
    return g.commuted("Mul", values, g.apply("Sigmoid", gates))
