"""Recognises quantised values in an expression, by their structure.

A quantised value is `(code - zero) * scale`, where the code and its zero are small integers. It
makes no difference which stages the parts are spread over, or which operator defined them.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from refcomp import te
from refcomp.compiler.rewrite import simplified
from refcomp.ir import dtypes
from refcomp.ir.algebra import Facts, intervals, polynomial, simplify
from refcomp.ir.algebra.intervals import Interval
from refcomp.ir.dot_products import NOUGHT
from refcomp.ir.nodes import TRUE, ZERO, Call, Cast, Const, Load, Node, Select, Var, cast
from refcomp.ir.traversal import replace_loads, substitute, walk
from refcomp.kernels.scheduling.inlining_choice import is_view
from refcomp.te import ComputeOp, Expr, IterVar, Operation
from refcomp.te.tensor import ConstantOp

_DEEPEST = 24  # nodes and stages, to which an expression is followed
_LARGEST = 1 << 16  # of a small integer


@dataclass(frozen=True)
class Codes:
    """The int32 `code - zero` where `inside` holds, and 0 elsewhere, as in padding."""

    code: Node
    zero: Node = NOUGHT
    inside: Node = TRUE

    @property
    def vars(self) -> frozenset[Var]:
        return self.code.vars | self.zero.vars | self.inside.vars

    @property
    def interval(self) -> Interval:
        """What covers both the code and its zero."""
        return intervals.hull(interval_of(self.code), interval_of(self.zero))

    def centred(self) -> "Codes":
        """The same values, with a zero of 0."""
        return Codes(minus(self.code, self.zero), NOUGHT, self.inside)


def minus(a: Node, b: Node) -> Node:
    if isinstance(a, Const) and isinstance(b, Const):
        return Const(a.value - b.value, a.dtype)
    return a if b is NOUGHT else Call("sub", a, b)


def definition_of(load: Node) -> Node | None:
    """The expression of the element that a load reads, if a plain stage computes it."""
    if not isinstance(load, Load) or load.checks:
        return None
    op = load.source.op
    if not isinstance(op, ComputeOp) or op.reduction:
        return None
    places = {axis.symbol: index for axis, index in zip(op.axis, load.indices, strict=True)}
    return substitute(op.values[load.source.value_index], places)


def through_views(root: Node, depth: int = _DEEPEST) -> Node:
    """`root` with no read of a view, nor of an integer constant that has one value throughout."""

    def rule(load: Load) -> Node:
        op = load.source.op
        if isinstance(op, ConstantOp) and op.value.size and not load.checks:
            first = op.value.flat[0]
            is_whole = float(first).is_integer() and abs(float(first)) < _LARGEST
            if is_whole and op.value.flat[-1] == first and (op.value == first).all():
                return Const(float(first), load.dtype)
        if depth and is_view(op) and (element := definition_of(load)) is not None:
            return through_views(element, depth - 1)
        return load

    return replace_loads(root, rule)


def interval_of(node: Node, depth: int = _DEEPEST) -> Interval:
    """The least and the greatest value of an integer expression, through the stages it reads."""
    if not depth:
        return dtypes.integer_range(node.dtype)
    if isinstance(node, Load) and isinstance(op := node.source.op, ComputeOp) and not op.reduction:
        return interval_of(op.values[node.source.value_index], depth - 1)
    given = [interval_of(x, depth * 2 // 3) for x in intervals.operands(node)]
    match node:
        case Call("shr", (_, Const(count))) if 0 <= count < dtypes.bits(node.dtype):
            return given[0][0] >> count, given[0][1] >> count
    return intervals.of_node(node, given)


def as_integer(node: Node, depth: int = _DEEPEST) -> Node | None:
    """The int32 that a number is always equal to, if that is small."""
    found: Node | None = None
    is_integer = dtypes.is_integer(node.dtype) and node.dtype != dtypes.INDEX
    match node:
        case _ if not depth:
            return None
        case Const(value):
            found = Const(value, "int32") if float(value).is_integer() else None
        case _ if is_integer and dtypes.bits(node.dtype) <= 16:
            found = Cast(node, "int32")
        case Cast(value):
            found = as_integer(value, depth - 1)
        case Call("add" | "sub" as op, (a, b)):
            x, y = (as_integer(side, depth * 2 // 3) for side in (a, b))
            found = x and y and Call(op, x, y)
        case Load() if (element := definition_of(node)) is not None:
            found = as_integer(element, depth - 1)
    if found is None and is_integer:
        found = cast(node, "int32") if max(map(abs, interval_of(node))) < _LARGEST else None
    return found if found and _holds(node.dtype, interval_of(found)) else None


def _holds(dtype: str, interval: Interval) -> bool:
    """Whether a dtype has every integer in the interval, and they are small."""
    if dtypes.is_float(dtype):
        exact = 2 << int(dtypes.float_limits(dtype).nmant) if dtypes.bits(dtype) >= 16 else 0
        least, greatest = -exact, exact
    else:
        least, greatest = dtypes.integer_range(dtype)
    return max(least, -_LARGEST) <= interval[0] and interval[1] <= min(greatest, _LARGEST)


def factors_of(node: Node, depth: int = _DEEPEST) -> list[Codes | Node]:
    """The numbers whose product is `node`: the small integers as codes, and the rest as scales."""
    found: list[Codes | Node] = []
    match node:
        case _ if not depth:
            pass
        case Call("mul", sides):
            return [factor for side in sides for factor in factors_of(side, depth * 2 // 3)]
        case Select(inside, value, Const(0)) if not inside.reads:
            found = _padded(factors_of(value, depth - 1), inside)
        case Load() if dtypes.bits(node.dtype) > 16 and (element := definition_of(node)):
            found = factors_of(element, depth - 1)
    if any(isinstance(factor, Codes) for factor in found):
        return found
    return [_split(integer) if node.reads and (integer := as_integer(node)) else node]


def _padded(factors: Sequence[Codes | Node], inside: Node) -> list[Codes | Node]:
    """The factors of a padded value, if only one code need know of the padding."""
    codes = [factor for factor in factors if isinstance(factor, Codes)]
    scales = [through_views(factor) for factor in factors if isinstance(factor, Node)]
    if len(codes) != 1 or any(node.vars & inside.vars for node in (codes[0].zero, *scales)):
        return []
    both = inside if codes[0].inside is TRUE else Select(inside, codes[0].inside, inside)
    return [replace(codes[0], inside=both), *scales]


def _split(integer: Node) -> Codes:
    match integer:
        case Call("sub", (code, zero)) if code.reads:
            return Codes(code, simplify(through_views(zero), Facts()))
        case Call("add", (code, Const(value)) | (Const(value), code)):
            return Codes(code, Const(-value, "int32"))
    return Codes(integer)


def block_of(node: Node, k: IterVar) -> int:
    """How many values of `k` in a row give `node` one value; 0 if all of them do."""
    if k.symbol not in node.vars:
        return 0
    length = math.gcd(*divisors_of(node, k))
    if not length:
        return 1
    block, within = Var("block"), Var("within")
    facts = Facts().within(block, ZERO, k.extent).within(within, ZERO, Const(length))
    moved = substitute(node, {k.symbol: (polynomial(block) * length + within).node()})
    return 1 if within in simplify(moved, facts).vars else length


def divisors_of(node: Node, k: IterVar) -> set[int]:
    """The constants by which indices divide `k`."""
    return {
        part.args[1].value
        for part in walk(node, enter=lambda part: k.symbol in part.vars)
        if isinstance(part, Call) and part.op in ("floordiv", "floormod", "truncdiv")
        if isinstance(part.args[1], Const) and part.args[1].value > 1
    }


def word_of(fields: Sequence[Node], bits: int) -> Node:
    """An int32 that holds the lowest `bits` of each of the fields, the first lowest."""
    mask = Const((1 << bits) - 1, "int32")
    placed = (
        Call("shl", Call("and", field, mask), Const(n * bits, "int32"))
        for n, field in enumerate(fields)
    )
    return reduce(partial(Call, "or"), placed)


def stage(
    name: str, axes: Sequence[IterVar], value: Node, like: Operation, over: Sequence[IterVar] = ()
) -> Load:
    """`value` as a read of a new stage, which has a dimension for each of `axes`.

    It is summed `over` any further axes.
    """
    own = [IterVar(axis.name, "spatial", axis.extent) for axis in axes]
    terms = [IterVar(axis.name, "reduce", axis.extent) for axis in over]
    pairs = zip((*axes, *over), (*own, *terms), strict=True)
    value = substitute(value, {old.symbol: new.symbol for old, new in pairs})
    reduction = te.sum(Expr(value), axis=terms).reduction if terms else None
    op = simplified(ComputeOp(name, own, [value], reduction, attrs=like.attrs), lambda node: node)
    return Load(op.output(0), [axis.symbol for axis in axes])


def unfolded(root: Node, constants: Collection[Operation], depth: int = 4) -> Node:
    """`root` with the constant stages that it reads expanded, so that they are never stored."""

    def rule(load: Load) -> Node:
        element = definition_of(load) if depth and load.source.op in constants else None
        return load if element is None else unfolded(element, constants, depth - 1)

    return replace_loads(root, rule)


def is_constant(op: Operation, constants: Collection[Operation]) -> bool:
    """Whether `op` is a constant, or a stage of a fixed size that reads only `constants`."""
    if not isinstance(op, ComputeOp):
        return isinstance(op, ConstantOp)
    return not op.variables and all(tensor.op in constants for tensor in op.input_tensors)
