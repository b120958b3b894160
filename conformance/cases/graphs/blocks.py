"""Graphs, made of the blocks that real networks repeat and that optimisers look for.

A block is a list of motifs. `a|b` is either, and `a?` is left out half of the time. So is any that
does not fit the value before it, the opset or the chosen operators.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from hypothesis import assume
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn

from refcomp.conformance.case import Case
from refcomp.conformance.cases.graphs import movements, quantized, statistics  # noqa: F401
from refcomp.conformance.cases.graphs.builder import Edge, GraphBuilder, larger
from refcomp.conformance.cases.graphs.motifs import MOTIFS, Motif
from refcomp.conformance.cases.schemas import allowed_dtypes, exists
from refcomp.conformance.cases.values import one_in, real_sizes, sizes
from refcomp.ir import dtypes as all_dtypes

_ACTIVATION = (
    "Relu|Relu|Relu|Relu|Relu|Clip|Clip|LeakyRelu|Sigmoid|Tanh|HardSigmoid|HardSwish|PRelu"
)
_GELU = "erf_gelu|erf_gelu|tanh_gelu|Gelu|swish|swish|hard_swish|Mish|gated_unit"
_SCALING = "bias|scale|Add|Mul|Sub|Div"
_NORM = "layer_norm|layer_norm|LayerNormalization|LayerNormalization|rms_norm"
_POOL = "MaxPool|AveragePool"
_REDUCTION = "ReduceSum|ReduceSum|ReduceMean|ReduceMean|ReduceMax|ReduceMin"
_RESHAPING = "Reshape|Reshape|Flatten|Unsqueeze|Squeeze|computed_reshape"
_CUTTING = "Slice|Slice|Gather|Concat|Concat|split_and_join"
_ANY = "|".join(name for name in MOTIFS if "quantized" not in name)

# Each with how often it is drawn.
_BLOCKS = {
    f"Conv BatchNormalization|BatchNormalization|bias|scale {_ACTIVATION}? {_POOL}?": 5,
    f"Conv {_ACTIVATION} {_POOL}?": 3,
    f"Conv bias|scale {_ACTIVATION}?": 2,
    f"Conv residual|residual|bias {_ACTIVATION}": 5,
    f"Conv {_SCALING} {_SCALING}? {_ACTIVATION}?": 3,
    f"Conv {_ACTIVATION}|{_GELU} Conv BatchNormalization? residual Relu?": 3,
    f"{_SCALING}|BatchNormalization|BatchNormalization Conv {_ACTIVATION}?": 2,
    f"Pad Pad|Pad|Identity? Conv {_ACTIVATION}?": 3,
    f"Pad {_POOL}": 5,
    f"{_ACTIVATION}|{_SCALING} {_POOL}|GlobalAveragePool|GlobalMaxPool {_ACTIVATION}?": 2,
    "squeeze_and_excite|channel_shuffle|DepthToSpace|Resize|Resize Concat? Conv?": 2,
    f"ConvTranspose BatchNormalization|bias|scale {_ACTIVATION}?": 1,
    f"InstanceNormalization|group_norm|BatchNormalization {_SCALING}? {_ACTIVATION}|swish": 2,
    "GlobalAveragePool|ReduceMean Flatten|Reshape Gemm Softmax?": 1,
    f"MatMul|MatMul|transposed_weights bias|bias|residual {_ACTIVATION}|{_GELU}?": 5,
    f"Gemm {_SCALING}|residual|BatchNormalization? {_ACTIVATION}?": 3,
    f"{_SCALING}? MatMul {_SCALING}|BatchNormalization|MatMul|Transpose": 2,
    f"bias? {_GELU}": 3,
    f"MatMul|embedding? bias? residual {_NORM}": 4,
    f"{_NORM} MatMul|{_SCALING}?": 3,
    "rotary? attention": 3,
    "self_attention residual?": 1,
    f"{_SCALING}|Where? Softmax|Softmax|LogSoftmax|spelt_softmax": 3,
    "LSTM|LSTM|LSTM|GRU|GRU|RNN Squeeze|Transpose?": 3,
    "Transpose MatMul|MatMul|Gemm Transpose?": 4,
    f"Transpose {_ACTIVATION}|{_SCALING}? Transpose": 3,
    f"Transpose {_REDUCTION}|Softmax|Pad|Conv|{_CUTTING}|{_RESHAPING} Transpose?": 3,
    f"{_RESHAPING} {_ACTIVATION}|{_SCALING}? {_RESHAPING}": 3,
    f"{_CUTTING} {_CUTTING} {_ACTIVATION}?": 3,
    f"{_SCALING}|{_ACTIVATION}? {_REDUCTION} {_REDUCTION}|{_RESHAPING}?": 3,
    f"{_SCALING}|Neg {_SCALING}|Neg|BatchNormalization {_SCALING}?": 3,
    "Relu|Clip|Clip|Max|Min Relu|Clip|Clip|Max|Min": 2,
    "Cast|Cast|branch|select|foldable_operand|computed_expand|Dropout Cast|Identity?": 2,
    f"{_ANY} {_ANY} {_ANY}?": 5,
}
# These need an exact input of their own range, so each is a whole graph.
_QUANTIZED = {
    "quantized_pairs": 17,
    "quantized_operator": 3,
    "dynamically_quantized bias?": 1,
    "quantized_weights bias?": 2,
}
_VARIES = {"Where": "T"}  # the type parameter of the data, where that is not the first
_DTYPES = (*["float32"] * 17, "int32", "float16", "float64")
_RANKS = (2, 3, 4)
_OPSETS = (13, 17, 18, 21, 11, 17, 20)
_LARGEST_VALUE, _MOST_NODES = 16_000, 8  # a graph takes no further block beyond these
_REAL_ELEMENTS, _MOST_SHARED = 9_000, 4
# For each call, whether it has the larger shapes.
_CALLS = (
    *[(False,)] * 8,
    *[(False, False), (False, False, False)],
    *[(False, True), (True, False), (False, True, False)],
)


class GraphStep(NamedTuple):
    motifs: tuple[Motif, ...]
    optional: bool


Block = tuple[GraphStep, ...]


@dataclass(frozen=True, repr=False)
class Palette:
    """What graphs of one opset and dtype are made of. A block is listed as often as it is drawn."""

    opset: int
    dtype: str
    operators: frozenset[str]
    blocks: list[Block]
    quantized: list[Block]

    @cached_property
    def by_rank(self) -> dict[int, list[Block]]:
        """The blocks that can follow a value of each rank."""
        return {rank: [b for b in self.blocks if rank in _ranks(b)] for rank in _RANKS}


def palettes(
    ops: Collection[str] | None, opset: int | None, dtypes: Collection[str] | None
) -> list[Palette]:
    """Those from which graphs are drawn. There may be none."""
    found = [
        _palette(frozenset(ops or ()), version, dtype)
        for dtype in _DTYPES
        for version in ([opset] if opset else _OPSETS)
        if not dtypes or dtype in dtypes
    ]
    return [palette for palette in found if palette.blocks or palette.quantized]


@cache
def _palette(ops: frozenset[str], opset: int, dtype: str) -> Palette:
    def fits(motif: Motif) -> bool:
        used = (*motif.operators, *motif.helpers)
        return (
            opset >= motif.since
            and (all_dtypes.is_float(dtype) or not motif.floats_only)
            and all((not ops or name in ops) and exists(name, opset) for name in used)
            and all(
                dtype in allowed_dtypes(name, opset, _VARIES.get(name)) for name in motif.operators
            )
        )

    usable = {name: motif for name, motif in MOTIFS.items() if fits(motif)}

    def parsed(table: dict[str, int]) -> list[Block]:
        blocks = []
        for text, weight in table.items():
            steps = [
                GraphStep(
                    tuple(usable[n] for n in word.rstrip("?").split("|") if n in usable),
                    "?" in word,
                )
                for word in text.split()
            ]
            if all(step.motifs or step.optional for step in steps):
                blocks += [tuple(step for step in steps if step.motifs)] * weight
        return blocks

    quantized_blocks = parsed(_QUANTIZED) if dtype == "float32" else []
    return Palette(opset, dtype, frozenset(usable), parsed(_BLOCKS), quantized_blocks)


def _first_shape(g: GraphBuilder, rank: int, is_open: bool) -> list[int]:
    """Small; or square, where a wrong axis fits too; or real, with many channels or long rows."""
    if not g.real:
        shape = [g.draw(sizes(1, 9)) for _ in range(rank - 1)] + [g.width(0)]
        if rank == 4:
            shape = [g.pick(1, 2), g.width(0), g.draw(sizes(3, 9)), g.draw(sizes(3, 9))]
        g.side = g.pick(0, 0, 0, 0, 0, 3, 4, 5)
        shape = [g.side] * rank if g.side else shape
    elif rank == 4:
        channels = g.draw(real_sizes(520)) if g.pick(1, 1, 0) else g.pick(3, 1, 8, 16)
        width = min(g.draw(real_sizes(230)), math.isqrt(_REAL_ELEMENTS // channels) * g.pick(1, 2))
        height = min(width, _REAL_ELEMENTS // channels // width)
        shape = (
            [1, channels, height, width]
            if g.mostly(1, 0)
            else [2, channels, height // 2 + 1, width]
        )
    else:
        features = g.draw(real_sizes(g.pick(1100, 9000)))
        rows = min(
            g.pick(g.draw(sizes(1, 9)), g.draw(real_sizes(300))), _REAL_ELEMENTS // features + 1
        )
        shape = (
            [rows, features] if rank == 2 else [batch := g.pick(1, 2), -(-rows // batch), features]
        )
    if is_open:  # the batch, a sequence's length, an image's sides, or the features
        for axis in g.pick(*[[0], [2, 3], [0, 2, 3]] if rank == 4 else [[0], [-2], [0, -2], [-1]]):
            size, more = int(shape[axis]), g.pick(1, 2, 5) if axis or rank == 2 else 1
            shape[axis] = g.open(size, size + more) if size < 17 else g.open(size // 2, size)
    return shape


def _steps(g: GraphBuilder, block: Block) -> list[GraphStep]:
    return [step for step in block if not step.optional or g.pick(False, True)]


def _extend(g: GraphBuilder, steps: Sequence[GraphStep]) -> None:
    for step in steps:
        x = g.edges[-1]
        usable = [motif for motif in step.motifs if motif.takes(x)]
        if usable and math.prod(larger(x.shape)) <= 4 * _LARGEST_VALUE:
            g.edges.append(g.pick(*usable).build(g, x))


def _ranks(steps: Sequence[GraphStep]) -> list[int]:
    """The ranks of input that suit the most steps."""
    suited = [sum(any(n in m.ranks for m in step.motifs) for step in steps) for n in _RANKS]
    return [rank for rank, count in zip(_RANKS, suited, strict=True) if count == max(suited)]


def _outputs(g: GraphBuilder) -> list[Edge]:
    """A value that something else needs too must survive whatever is fused around it."""
    outputs = [g.edges[-1]]
    candidates = g.made[:-1] if g.draw(one_in(3)) else []
    for shared in [edge for edge in candidates if g.pick(False, True)][:_MOST_SHARED] or candidates[
        -1:
    ]:
        has_reader = "Neg" in g.operators and g.pick(False, True)
        outputs.append(g.apply("Neg", shared) if has_reader else shared)
    return outputs


def graphs(choices: Sequence[Palette]) -> st.SearchStrategy[Case]:
    """One block or several, called once or several times."""
    return st.composite(lambda draw: _graph(draw, choices))()  # Hypothesis would print an argument


def _graph(draw: DrawFn, choices: Sequence[Palette]) -> Case:
    palette = choices[draw(st.integers(0, len(choices) - 1))]
    g = GraphBuilder(draw, palette.opset, palette.dtype, palette.operators, real=draw(one_in(3)))
    calls, block = g.pick(*_CALLS), g.pick(*palette.blocks, *palette.quantized)
    steps, is_quantized = _steps(g, block), block in palette.quantized
    reach = quantized.INPUT_REACH if is_quantized else g.pick(2, 2, 4)
    rank = g.pick(*_ranks(steps), *[4] * is_quantized)
    g.edges.append(g.input(_first_shape(g, rank, any(calls)), -reach, reach))
    _extend(g, steps)
    for _ in range(0 if is_quantized else g.pick(0, 1) if g.real else g.pick(0, 1, 1, 2)):
        x = g.edges[-1]
        suited = palette.by_rank.get(len(x.shape))
        if suited and len(g.nodes) < _MOST_NODES and math.prod(larger(x.shape)) < _LARGEST_VALUE:
            _extend(g, _steps(g, g.pick(*suited)))
    assume(g.nodes)
    return g.finish(_outputs(g), calls)
