"""Turns the adjoints of a tensor's loads into the adjoint of the tensor.

Each load adds to the element that it read. Where its subscripts can be solved for the axes, each
element fetches what it is owed, in a sum over the axes that stay free: so the gradient of a product
is a product, and that of a convolution is a convolution. Any other load becomes a scatter.
"""

from collections.abc import Sequence
from typing import NamedTuple

from refcomp.errors import UnsupportedError
from refcomp.ir import dtypes
from refcomp.ir.algebra import Facts, Relaxation, polynomial, simplify
from refcomp.ir.nodes import (
    FALSE,
    TRUE,
    ZERO,
    Call,
    Cast,
    Const,
    Load,
    Node,
    cast,
    conjunction,
    conjuncts,
)
from refcomp.ir.traversal import loads, replace_loads, substitute
from refcomp.te import reducers
from refcomp.te.autodiff.derivatives import Adjoint, in_turn, total, zero_unless
from refcomp.te.autodiff.inversion import Inversion, enclosing_box, within
from refcomp.te.computation import ComputeOp, compute_nodes
from refcomp.te.expr import IterVar
from refcomp.te.reduction import Reduction
from refcomp.te.scatters import scattered
from refcomp.te.tensor import Tensor
from refcomp.te.updates import Updates


class Share(NamedTuple):
    """At each point of `axes`, `adjoint` is owed to the element that `load` reads."""

    axes: tuple[IterVar, ...]
    load: Load
    adjoint: Adjoint


def whole_share(tensor: Tensor, adjoint: Tensor) -> Share:
    """The share in which each element of `tensor` is owed that of `adjoint`."""
    axes = tuple(IterVar(f"i{n}", "spatial", extent) for n, extent in enumerate(tensor.extents))
    at = [axis.symbol for axis in axes]
    return Share(axes, Load(tensor, at), Adjoint((), Load(adjoint, at)))


def copy_of(tensor: Tensor, name: str = "") -> Tensor:
    return compute_nodes(tensor.extents, lambda *at: Load(tensor, at), name or tensor.name)


def facts_of_sizes(*tensors: Tensor) -> Facts:
    """That a variable which is a whole extent is not negative."""
    return Facts(var for tensor in tensors for e in tensor.extents for var in e.vars if var is e)


def adjoint_of(tensor: Tensor, shares: Sequence[Share], may_scatter: bool = True) -> Tensor:
    """The sum of `shares`. Unless it `may_scatter`, each element searches for its own."""
    name = f"d_{tensor.name}"
    axes = [IterVar(f"i{n}", "spatial", extent) for n, extent in enumerate(tensor.extents)]
    point, terms, scatters = [axis.symbol for axis in axes], [], []
    for share in shares:
        facts = facts_of_sizes(tensor, *(load.source for load in loads(share.adjoint.value)))
        box = enclosing_box(share.axes, facts)
        inversion = box and Inversion(share.load, *box, facts)
        if inversion and not (inversion.unsolved and may_scatter):
            terms += _fetched(name, share.adjoint, inversion, point)
        elif may_scatter:
            scatters.append(share)
        else:
            raise UnsupportedError(f"it reads {tensor.name} over a range that data decides")
    result = None
    if terms or not scatters:
        value = total(terms) if terms else Const(0, tensor.dtype)
        is_copy = isinstance(value, Load) and value.source.extents == tensor.extents
        is_copy = is_copy and value.args[:-1] == tuple(point)
        result = value.source if is_copy else ComputeOp(name, axes, [value]).output(0)  # type: ignore[attr-defined]
    for share in scatters:
        result = scattered(name, tensor.extents, result, _updates(share))
    assert result
    return result


def _updates(share: Share) -> Updates:
    """The order of a sum is free, so the axis that suits vectors goes last."""
    indices, (conditions, value) = share.load.indices, share.adjoint
    bounding = {var for axis in share.axes for var in axis.start.vars | axis.extent.vars}

    def depth(axis: IterVar) -> int:
        if axis.symbol in bounding or axis.extent.reads:
            return 0
        if all(axis.symbol not in index.vars for index in indices):
            return 1
        return 2 if axis.symbol in indices[-1].vars and not indices[-1].reads else 0

    combiner = reducers.sum.combiner([dtypes.accumulator(value.dtype)])
    axes = tuple(sorted(share.axes, key=depth))
    return Updates(axes, indices, value, in_turn(conditions), combiner).rewritten(lambda x: x)


def _fetched(
    name: str, adjoint: Adjoint, inversion: Inversion, point: Sequence[Node]
) -> list[Node]:
    """What the element at `point` is owed; nothing, if that is certainly 0."""
    tests = [inversion.solved(test) for test in (*adjoint.conditions, *inversion.unsolved)]
    tests = [part for test in tests for part in conjuncts(test)]
    conditions = [*dict.fromkeys([*inversion.conditions, *sorted(tests, key=lambda x: x.reads)])]
    if FALSE in conditions:
        return []
    value = inversion.solved(adjoint.value)
    at: list[Node] = []
    for d, index in enumerate(point):
        if d in inversion.phases:
            step, offset = inversion.phases[d]
            shifted = (polynomial(index) + offset).node()
            at += [Call(op, shifted, Const(step)) for op in ("floormod", "floordiv")]
        else:
            at.append(index)
    if not inversion.free:
        symbols = [axis.symbol for axis in inversion.axes]
        own = dict(zip(symbols, at, strict=True))
        return [substitute(zero_unless(in_turn(conditions), value), own)]
    if conditions and (padded := _padded(value, conditions, inversion)):
        value, conditions = padded, []
    dtype = dtypes.accumulator(value.dtype)
    combiner = reducers.sum.combiner([dtype])
    terms = Reduction(combiner, (*inversion.free,), in_turn(conditions), combiner.identities)
    op = ComputeOp(name, inversion.axes, [cast(value, dtype)], terms, [value.dtype])
    return [Load(op.output(0), at)]


def _factors(node: Node) -> list[Node]:
    found: list[Node] = []
    pending = [node]
    while pending and len(found) < 8:
        match part := pending.pop():
            case Call("mul") | Cast():
                pending += part.args
            case _:
                found.append(part)
    return found + pending


def _padded(value: Node, conditions: Sequence[Node], inversion: Inversion) -> Node | None:
    """A product of loads that needs no `conditions`, since it reads zeros around its operands."""
    factors = _factors(value)
    reads = [x for x in factors if isinstance(x, Load) and not any(i.reads for i in x.indices)]
    if len(reads) < 2 or any(x not in reads and not isinstance(x, Const) for x in factors):
        return None
    needs = {
        load: [
            [test for x in within(index, extent) if (test := inversion.solved(x)) is not TRUE]
            for index, extent in zip(load.indices, load.source.extents, strict=True)
        ]
        for load in reads
    }
    if set(conditions) != {test for load in reads for tests in needs[load] for test in tests}:
        return None
    sizes = facts_of_sizes(*(load.source for load in reads))
    relaxation = Relaxation(sizes)
    for axis in (*inversion.axes, *inversion.free):
        relaxation.relax(axis.symbol, ZERO, axis.extent)

    def with_border(load: Load) -> Node:
        if not any(needs[load]):
            return load
        lows, extents = [polynomial(0)] * len(load.indices), [*load.source.extents]
        for d in (d for d, tests in enumerate(needs[load]) if tests):
            lows[d], high = relaxation.bounds(load.indices[d])
            extents[d] = simplify(Call("max", (high - lows[d] + 1).node(), ZERO), sizes)

        def element(*at: Node) -> Node:
            inner = [(low + index).node() for low, index in zip(lows, at, strict=True)]
            ranges = zip(inner, load.source.extents, needs[load], strict=True)
            inside = conjunction(*(x for i, n, tests in ranges if tests for x in within(i, n)))
            return zero_unless(inside, Load(load.source, inner))

        padded = compute_nodes(extents, element, f"{load.source.name}_padded")
        return Load(padded, [(-low + i).node() for low, i in zip(lows, load.indices, strict=True)])

    return replace_loads(value, with_border)
