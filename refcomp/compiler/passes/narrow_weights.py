"""Keeps narrow weights narrow, by widening each in the sum that reads it.

    W[n, k] = float32(C[n, k]) * s[n]        sum of  x[k] * W[n, k]
                                  becomes    sum of  x[k] * (float32(C[n, k]) * s[n])

Left as a stage, `W` would be folded into a float32 constant. Codes of four bits or fewer are
also gathered in 32-bit words. No value changes, nor the order of a sum.
"""

from collections.abc import Collection, Sequence

from refcomp.compiler.passes.codes import (
    as_integer,
    block_of,
    divisors_of,
    interval_of,
    is_constant,
    minus,
    stage,
    through_views,
    unfolded,
    word_of,
)
from refcomp.compiler.rewrite import rebuild, simplified, split_axis
from refcomp.ir import dtypes
from refcomp.ir.algebra import polynomial
from refcomp.ir.dot_products import is_dot_product
from refcomp.ir.nodes import ZERO, Call, Cast, Const, Load, Node, cast
from refcomp.ir.traversal import loads, replace_loads, rewrite, substitute, walk
from refcomp.kernels.scheduling.accesses import volume
from refcomp.kernels.scheduling.inlining_choice import is_contraction
from refcomp.lowering.inlining import Inliner
from refcomp.te import ComputeOp, IterVar, Operation, Tensor

_FEWEST = 4096  # elements; fewer weights than this are as well widened
_LONGEST = 24  # operations that widen one weight
_CHEAP = frozenset(("add", "sub", "mul", "and", "shr"))
_QUICK_FLOATS = ("float16", "bfloat16", "float32")  # the others take a dozen instructions


def keep_weights_narrow(outputs: Sequence[Tensor]) -> list[Tensor]:
    constants: set[Operation] = set()
    stored_bits: dict[Tensor, int] = {}  # of the least from which a constant can be had cheaply
    widening: dict[Operation, ComputeOp] = {}
    inliner = Inliner(widening)

    def note(op: Operation) -> None:
        constants.add(op)
        for tensor in op.outputs:
            stored_bits[tensor] = volume(tensor.extents) * dtypes.bits(tensor.dtype)
        if isinstance(op, ComputeOp) and _is_cheap(op):
            sources = sum(stored_bits[tensor] for tensor in op.input_tensors)
            if 4 * sources < 3 * stored_bits[op.output(0)]:
                stored_bits[op.output(0)], widening[op] = sources, op

    def widened_here(load: Load) -> Node:
        inliner.growth = 0
        value = inliner.expand(load) if load.source.op in widening else None
        return value if value and _reads_narrow_weights(value, load) else load

    def rule(_: Operation, op: Operation) -> Operation:
        if is_constant(op, constants):
            note(op)
        elif isinstance(op, ComputeOp) and not _has_dot_products(op):
            is_product = is_contraction(op)
            changes = {x: widened_here(x) for x in loads(*op.values) if is_product or _is_gather(x)}
            if any(new is not load for load, new in changes.items()):
                op = simplified(op, lambda node: replace_loads(node, lambda x: changes.get(x, x)))
            return _split_at_blocks(_with_words(op, constants), constants) if is_product else op
        return op

    return rebuild(outputs, rule)


def _has_dot_products(op: ComputeOp) -> bool:
    return bool(op.reduction) and any(map(is_dot_product, _operations(op.values[0])))


def _is_gather(load: Load) -> bool:
    return any(index.reads for index in load.indices)


def _operations(root: Node) -> list[Node]:
    return [node for node in walk(root, enter=lambda n: n.reads) if not isinstance(node, Load)]


def _is_cheap(op: ComputeOp) -> bool:
    if op.reduction or len(op.values) > 1 or any(map(_is_gather, loads(*op.values))):
        return False
    nodes = list(walk(*op.values, enter=lambda node: node.reads))
    return all(
        (isinstance(node, Cast | Load) or (isinstance(node, Call) and node.op in _CHEAP))
        and (node.dtype in _QUICK_FLOATS or dtypes.is_integer(node.dtype))
        for node in nodes
    )


def _reads_narrow_weights(value: Node, load: Load) -> bool:
    """Whether `value`, which `load` stands for, comes from codes, and not from a few numbers."""
    size = volume(load.source.extents)
    if size < _FEWEST or len(_operations(value)) > _LONGEST:
        return False
    if _is_gather(load):  # a subscript from data must still be checked against the same shape
        shape = load.indices, load.source.extents
        return any((x.indices, x.source.extents) == shape for x in loads(value))
    return any(16 * volume(x.source.extents) >= size for x in loads(value))


def _with_words(op: ComputeOp, constants: Collection[Operation]) -> ComputeOp:
    """`op` with its constant codes of two or four bits read from words."""
    words: dict[Node, Node] = {}

    def enter(node: Node) -> bool:
        is_fixed = node.reads and all(load.source.op in constants for load in loads(node))
        if is_fixed and (found := _from_words(node, op, constants)):
            words[node] = found
        return node.reads and node not in words

    list(walk(*op.values, enter=enter))
    return simplified(op, lambda node: rewrite(node, lambda n: n, dict(words))) if words else op


def _from_words(node: Node, op: ComputeOp, constants: Collection[Operation]) -> Node | None:
    axes = [axis for axis in (*op.axis, *op.reduce_axis) if axis.symbol in node.vars]
    terms = [axis for axis in axes if axis.kind == "reduce"]
    if not terms or len(axes) < len(node.vars) or not all(map(_is_fixed, axes)):
        return None
    if volume(axis.extent for axis in axes) < _FEWEST or not (code := as_integer(node)):
        return None
    code, k = through_views(code), max(terms, key=lambda axis: volume([axis.extent]))
    low, high = interval_of(code)
    bits = 2 if high - low < 4 else 4
    count = 32 // bits
    if high - low >= 16 or volume([k.extent]) % count or block_of(code, k) != 1:
        return None
    word = IterVar(k.name, "reduce", Const(volume([k.extent]) // count))
    is_signed = low == -(1 << bits - 1)  # then two shifts give the code, with nothing to subtract
    field = minus(unfolded(code, constants), Const(0 if is_signed else low, "int32"))
    places = ((polynomial(word.symbol) * count + n).node() for n in range(count))
    fields = [substitute(field, {k.symbol: place}) for place in places]
    read = stage("weight_words", [word if a is k else a for a in axes], word_of(fields, bits), op)
    number, within = (Call(name, k.symbol, Const(count)) for name in ("floordiv", "floormod"))
    source, lowest = substitute(read, {word.symbol: number}), polynomial(within) * bits
    if is_signed:
        on_top = Call("shl", source, Cast((-lowest + (32 - bits)).node(), "int32"))
        return cast(Call("shr", on_top, Const(32 - bits, "int32")), node.dtype)
    shifted = Call("shr", source, Cast(lowest.node(), "int32"))
    value = minus(Call("and", shifted, Const((1 << bits) - 1, "int32")), Const(-low, "int32"))
    return cast(value, node.dtype)


def _is_fixed(axis: IterVar) -> bool:
    return axis.start is ZERO and isinstance(axis.extent, Const)


def _split_at_blocks(op: ComputeOp, constants: Collection[Operation]) -> ComputeOp:
    """`op` with an axis for each word and block of weights, so that each is read in even steps."""
    for axis in filter(_is_fixed, op.reduce_axis):
        weights = [x for x in loads(*op.values) if is_constant(x.source.op, constants)]
        size = volume([axis.extent])
        lengths = [n for x in weights for n in divisors_of(x, axis) if n < size and size % n == 0]
        if lengths:
            return _split_at_blocks(split_axis(op, axis, max(lengths))[0], constants)
    return op
