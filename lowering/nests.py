"""Fills each stage's skeleton with statements, which gives the loop IR.

A stage without a reduction is one store inside its loops. One with a reduction first sets its
result to the first value, and then combines each term into it:

    for i in range(m):                  the loops outside the first reduce loop
        for j in range(n):              the first value, with its own copy of the inner loops
            C[i, j] = 0.0
        for k in range(l):
            for j in range(n):
                C[i, j] = C[i, j] + A[i, k] * B[k, j]

Producers are built first, so each is ready to be put at its site in its reader's nest. A guard, the
`if` that keeps a loop within its range, goes just inside the innermost loop that it mentions.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from refcomp.ir import dtypes
from refcomp.ir.algebra import polynomial
from refcomp.ir.nodes import TRUE, ZERO, Load, Node, Var, cast, conjuncts
from refcomp.ir.statements import Allocate, Body, Buffer, If, Statement, replace_buffers
from refcomp.ir.traversal import substitute
from refcomp.lowering.bounds import Bounds
from refcomp.lowering.buffer_map import BufferMap
from refcomp.lowering.gpu.cooperation import Cooperation
from refcomp.lowering.gpu.placement import combines_threads
from refcomp.lowering.gpu.reductions import across_threads
from refcomp.lowering.nest_pieces import assign, nest, store
from refcomp.lowering.pragmas import unroll_short_loops
from refcomp.lowering.rewrite_with_facts import renamed
from refcomp.lowering.scan_nests import scan_nest
from refcomp.lowering.skeleton import Site, Skeleton, StageLoop
from refcomp.lowering.tensorize import tensorized
from refcomp.te import ComputeOp, ExternOp, ScanOp, Tensor


def build_nests(bounds: Bounds, given: Mapping[Tensor, Buffer]) -> Body:
    """The statements of all stages. `given` has the buffers of the arguments and constants."""
    storage, cooperation = BufferMap(given), Cooperation(bounds.skeletons.values())
    allocations = {}
    for key, skeleton in reversed(bounds.skeletons.items()):
        allocations[key] = storage.allocate(skeleton)
        if isinstance(key, ScanOp):
            storage.share_with_steps(key, bounds.skeletons)
    attached: dict[Site, list[Statement]] = defaultdict(list)  # what is computed at each site
    for key, skeleton in bounds.skeletons.items():
        inside = [tuple(attached.pop(site, ())) for site in skeleton.sites[1:]]
        match op := skeleton.scheme.op:
            case ComputeOp() if skeleton.scheme.tensorization:
                body = tensorized(skeleton, storage.lowered, [(), *inside])
            case ComputeOp():
                body = _computation(skeleton, op, storage, [(), *inside])
            case ScanOp():
                body = scan_nest(skeleton, op, storage, inside[-1])
            case ExternOp():
                formal = (*op.input_buffers, *op.output_buffers)
                actual = [storage.buffers[t] for t in (*op.input_tensors, *key.outputs)]
                body = replace_buffers(
                    renamed(op.statements), dict(zip(formal, actual, strict=True))
                )
        body = unroll_short_loops(skeleton, cooperation.finish(skeleton, body, inside))
        attached[skeleton.sites[0]] += [*allocations[key], *body]
    return tuple(attached[bounds.top])


def _computation(
    skeleton: Skeleton, op: ComputeOp, storage: BufferMap, attached: list[Body]
) -> Body:
    """`attached[n]` is the statements of the producers that stand inside the first `n` loops."""

    def lowered(node: Node) -> Node:
        return storage.lowered(substitute(node, skeleton.values))

    loops = [replace(loop, extent=storage.lowered(loop.extent)) for loop in skeleton.loops]
    places = [lowered(Load(t, [axis.symbol for axis in op.axis])) for t in skeleton.key.outputs]
    values = [lowered(value) for value in op.values]
    split = {axis: storage.lowered(guard) for axis, guard in skeleton.split_guards.items()}
    spatial = [guard for axis, guard in split.items() if axis.kind == "spatial"]
    spatial += map(storage.lowered, skeleton.region_guards)
    if not (reduction := op.reduction):
        stores = tuple(map(store, places, values))  # type: ignore[arg-type]
        return nest(loops, spatial, stores, lambda depth, body: attached[depth] + body)

    depth = skeleton.scheme.reduction_depth
    outer, inner = loops[:depth], loops[depth:]
    inner_vars = {loop.var for loop in inner}
    # A mixed loop is a spatial loop and a reduce loop, fused.
    is_mixed = any(loop.axis.kind == "mixed" for loop in inner)
    inner_guards = [g for g in spatial if is_mixed or g.vars & inner_vars]

    # The sweep is a nest that visits once each element that the inner loops update. It sets the
    # first value before them, and after them it rounds a total that was kept in a wider dtype.
    if is_mixed:
        sweep = [
            StageLoop(a, Var(a.name), s.extent, None)
            for a, s in zip(op.axis, skeleton.region, strict=True)
        ]
        starts = [polynomial(span.start) for span in skeleton.region]
        point = {
            loop.axis.symbol: (start + (0 if loop.is_trivial else loop.var)).node()
            for loop, start in zip(sweep, starts, strict=True)
        }
        sweep_guards = list(skeleton.bounded(point))
        offsets = [(-s + lowered(a.symbol)).node() for a, s in zip(op.axis, starts, strict=True)]
    else:
        sweep, point = [loop for loop in inner if loop.axis.kind == "spatial"], skeleton.values
        sweep_guards, offsets = inner_guards, _counters(sweep)

    def swept(targets: Sequence[Node], sources: Sequence[Node]) -> Body:
        stores = tuple(map(store, targets, sources))  # type: ignore[arg-type]
        return renamed(nest(sweep, sweep_guards, stores))

    element = [point[axis.symbol] for axis in op.axis]
    results = [storage.element(tensor, element) for tensor in skeleton.key.outputs]
    init = [storage.lowered(substitute(value, point)) for value in reduction.init]
    if combines_threads(skeleton):
        places, before, after = across_threads(skeleton, reduction.combiner, init, results)
    elif any(tensor.dtype in dtypes.NARROW_FLOATS for tensor in op.outputs):
        shape = tuple(loop.extent for loop in sweep)
        wide = [Buffer(f"{op.name}.total", shape, value.dtype, "local") for value in values]
        totals, places = ([Load(b, at) for b in wide] for at in (_counters(sweep), offsets))  # type: ignore[assignment]
        before = (*map(Allocate, wide), *swept(totals, init))
        after = swept(results, [cast(t, r.dtype) for t, r in zip(totals, results, strict=True)])
    else:
        before, after = swept(results, init), ()

    update = assign(places, reduction.combiner.combine(places, values))
    if reduction.where is not TRUE:
        for condition in reversed(conjuncts(lowered(reduction.where))):
            update = (If(condition, update),)
    guards = [*inner_guards, *(g for axis, g in split.items() if axis.kind != "spatial")]
    terms = nest(inner, guards, update, lambda n, body: attached[depth + n] + body if n else body)
    outer_guards = [guard for guard in spatial if guard not in inner_guards]
    return nest(outer, outer_guards, before + terms + after, lambda n, body: attached[n] + body)


def _counters(loops: Sequence[StageLoop]) -> list[Node]:
    return [ZERO if loop.is_trivial else loop.var for loop in loops]
