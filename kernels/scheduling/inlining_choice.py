"""Chooses the stages that need no memory of their own.

A view, which only moves elements, is inlined wherever that leaves its readers fast. Any other
stage is inlined if that computes none of its elements twice. So is a large matrix that only
a row or two multiply, such as weights that are being unpacked: storing it would cost more.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from refcomp.ir.algebra import simplify
from refcomp.ir.dtypes import INDEX, itemsize
from refcomp.ir.nodes import Call, Const, Load, Node, Select
from refcomp.ir.traversal import loads, substitute, walk
from refcomp.kernels.scheduling.accesses import (
    facts_of,
    is_open,
    offset_of,
    siblings,
    slope,
    volume,
)
from refcomp.te import ComputeOp, IterVar, Operation, Tensor

_LARGEST_BODY = 400  # nodes; past this a stage takes longer to compile than fusing it saves
_MOST_READS = 16  # of a view
_LARGE_MATRIX = 1 << 16  # elements
_FEW_ROWS = 2
_MOST_OPERANDS = 8  # of a contraction; more leave no registers for a tile

Use = tuple[ComputeOp, tuple[Node, ...]]  # a stage that stays, and subscripts in its axes


def is_view(op: Operation) -> bool:
    """Whether each element is a constant or an element of an input, chosen by the axes alone."""
    if not isinstance(op, ComputeOp) or op.reduction:
        return False
    pending = list(op.values)
    while pending:
        match node := pending.pop():
            case Select(condition, if_true, if_false) if not condition.reads:
                pending += [if_true, if_false]
            case Load(_, indices) if not any(index.reads for index in indices):
                pass
            case _ if not isinstance(node, Const):
                return False
        if len(pending) > _LARGEST_BODY:
            return False
    return True


def is_contraction(op: Operation) -> bool:
    """Whether `op` reduces a function of a few loads, one of which serves many results."""
    if not isinstance(op, ComputeOp) or not op.reduction or len(op.values) > 1:
        return False
    terms = {axis.symbol for axis in op.reduce_axis}
    operands = [load for load, *_ in siblings(loads(*op.values)) if load.vars & terms]
    if not 2 <= len(operands) <= _MOST_OPERANDS:
        return False
    return any(
        volume([axis.extent]) > 1 and len({axis.symbol in _plain_vars(x) for x in operands}) == 2
        for axis in op.axis
    ) and not _is_windowed(op, operands)


def _plain_vars(load: Load) -> set[Node]:
    """The axes that move a load at every step: `o // 32` does not count."""
    enter = lambda node: getattr(node, "op", "") != "floordiv"  # noqa: E731
    return set(walk(*load.indices, enter=enter))


def _is_windowed(op: ComputeOp, operands: Sequence[Load]) -> bool:
    """Whether no operand is shared along an axis of the other's, as in a depthwise convolution."""
    sums = {axis.symbol for axis in op.reduce_axis if volume([axis.extent]) > 1}
    axes = {axis.symbol for axis in op.axis}
    return any(
        sums <= {v for i in load.indices if i.vars & axes and len(i.vars) > 1 for v in i.vars}
        and not any((_plain_vars(other) & axes) - _plain_vars(load) for other in operands)
        for load in operands
    )


def selectors(op: ComputeOp) -> list[IterVar]:
    """The short axes whose value picks a formula. Unrolled, they leave no conditional."""
    tests = [node.condition for node in walk(*op.values) if isinstance(node, Select)]
    picked = {
        test.args[0]
        for test in tests
        if isinstance(test, Call) and test.op == "eq" and isinstance(test.args[1], Const)
    }
    return [a for a in op.axis[:-1] if a.symbol in picked and 1 < volume([a.extent]) <= 8]


def branches_on(op: ComputeOp, axis: IterVar) -> bool:
    """Whether a condition that picks the formula depends on `axis`."""
    return any(
        isinstance(n, Select) and axis.symbol in n.condition.vars and not n.condition.reads
        for n in walk(*op.values)
    )


def choose_inlined(order: Sequence[Operation], kept: Collection[Operation]) -> set[Operation]:
    """Which of `order`, producers first, to inline. None of `kept` is."""
    needed = set(kept)
    needed.update(t.op for op in order if not isinstance(op, ComputeOp) for t in op.input_tensors)
    uses: dict[Operation, dict[Use, None]] = defaultdict(dict)
    sizes: Counter[Operation] = Counter()
    facts, contracts = cache(facts_of), cache(is_contraction)

    def read_by(op: ComputeOp, use: Use) -> Iterable[Load]:
        values: dict = {a.symbol: i for a, i in zip(op.axis, use[1], strict=True)}  # type: ignore[type-arg]
        for load in loads(*op.expressions):
            indices = [simplify(substitute(i, values), facts(use[0])) for i in load.indices]
            yield Load(load.source, indices)

    def walks_evenly(op: ComputeOp, use: Use) -> bool:
        offsets = [offset_of(load, facts(use[0])) for load in read_by(op, use)]
        return all(slope(o, r.symbol) is not None for o in offsets for r in use[0].reduce_axis)

    def is_worth_it(op: ComputeOp, mine: Collection[Use], size: int) -> bool:
        if len(mine) > _MOST_READS or any(sizes[r] + size > _LARGEST_BODY for r, _ in mine):
            return False
        if selectors(op) and not is_view(op):
            return False  # its own loops can be unrolled, and its reader's may not be
        visits = sum(volume(a.extent for a in (*r.axis, *r.reduce_axis)) for r, _ in mine)
        elements = volume(op.output(0).extents)
        is_large = len(mine) == 1 and elements >= _LARGE_MATRIX and not is_view(op)
        if is_large and all(contracts(use[0]) and _serves_few_rows(op, use) for use in mine):
            return True
        if len(mine) <= 2 and visits <= elements:
            return not any(contracts(reader) for reader, _ in mine) or _is_plain(op)
        if not is_view(op):
            readers = {reader for reader, _ in mine}
            is_stencil = len(readers) == 1 and len(mine) > 2 and not readers.pop().reduction
            return is_stencil and _is_one_product(op)
        products = [use for use in mine if contracts(use[0])]
        if _is_plain(op):
            return all(walks_evenly(op, use) for use in products)
        return not products and not _branches_within_vectors(op)

    inlined: set[Operation] = set()
    for op in reversed(order):
        if not isinstance(op, ComputeOp):
            continue
        mine = uses.pop(op, {})
        size = sum(1 for _ in walk(*op.expressions, enter=lambda node: node.dtype != INDEX))
        if op not in needed and not op.reduction and is_worth_it(op, mine, size):
            inlined.add(op)
        else:
            mine = {(op, tuple(axis.symbol for axis in op.axis)): None}
        for use in mine:
            sizes[use[0]] += size
            for load in read_by(op, use):
                uses[load.source.op][use[0], load.indices] = None
    return inlined


def _serves_few_rows(op: ComputeOp, use: Use) -> bool:
    """Open rows may be few. If they are many, widening narrow weights again costs little."""
    reader, indices = use
    axes = (*reader.axis, *reader.reduce_axis)
    rows = [a.extent for a in axes if not any(a.symbol in index.vars for index in indices)]
    is_windowed = any(len(index.vars) > 1 for index in indices)
    if any(map(is_open, rows)):
        return not is_windowed and 2 * sum(map(_bytes, op.input_tensors)) <= _bytes(op.output(0))
    return not is_windowed and volume(rows) <= _FEW_ROWS


def _bytes(tensor: Tensor) -> int:
    return volume(tensor.extents) * itemsize(tensor.dtype)


def _is_one_product(op: ComputeOp) -> bool:
    """Whether a sum gets its elements for nothing, as part of a multiply-add."""
    match op.values:
        case (Call("mul", (Load() | Const(), Load() | Const())),):
            return True
    return False


def _is_plain(op: ComputeOp) -> bool:
    return is_view(op) and not any(isinstance(value, Select) for value in op.values)


def _branches_within_vectors(op: ComputeOp) -> bool:
    last = [axis.symbol for axis in op.axis if volume([axis.extent]) > 1][-1:]
    conditions = [node.condition for node in walk(*op.values) if isinstance(node, Select)]
    return len(conditions) > 4 or any(var in c.vars for c in conditions for var in last)
