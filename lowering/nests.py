"""Builds the statements of each stage in its skeleton, with its producers at their sites.

    for i in range(m):                  the loops outside the first reduce loop
        for j in range(n):              the first value, with its own copy of the inner loops
            C[i, j] = 0.0
        for k in range(l):
            for j in range(n):
                C[i, j] = C[i, j] + A[i, k] * B[k, j]

A guard goes just inside the innermost loop that it mentions.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from refcomp.ir import dtypes
from refcomp.ir.algebra import polynomial
from refcomp.ir.nodes import ONE, TRUE, ZERO, Call, Const, Load, Node, Var, cast, conjuncts
from refcomp.ir.statements import Allocate, Body, Buffer, For, If, Store, replace_buffers
from refcomp.ir.traversal import replace_loads, substitute
from refcomp.lowering.bounds import Bounds
from refcomp.lowering.gpu.cooperation import Cooperation
from refcomp.lowering.gpu.placement import combines_threads, scope_at
from refcomp.lowering.gpu.reductions import across_threads
from refcomp.lowering.nest_pieces import assign, nest, store
from refcomp.lowering.pragmas import unroll_short_loops
from refcomp.lowering.rewrite_with_facts import renamed
from refcomp.lowering.skeleton import Site, Skeleton, StageLoop
from refcomp.lowering.tensorize import tensorized
from refcomp.te import ComputeOp, ExternOp, Operation, ScanOp, Tensor
from refcomp.te.recurrence import with_item


class BufferMap:
    """The buffer of each tensor, and the index in the tensor of the buffer's first element."""

    def __init__(self, given: Mapping[Tensor, Buffer]) -> None:
        self.buffers = dict(given)
        self.starts: dict[Tensor, list[Node]] = {}
        self.windows: dict[Tensor, int] = {}  # the dimension in which a buffer is used in turns

    def share_with_steps(self, scan: ScanOp, skeletons: Mapping[Operation, Skeleton]) -> None:
        """Put each state in its output. An update that computes one row puts it there too."""
        for n, (output, time) in enumerate(zip(scan.outputs, scan.order.dimensions, strict=True)):
            update, fixed = scan.update[n], (*range(len(scan.axis)), time)
            is_row = update.op in scan.cell and all(
                skeletons[update.op].region[d].extent is ONE for d in fixed
            )
            for tensor in (scan.state_placeholder[n], *[update] * is_row):
                self.buffers[tensor] = self.buffers[output]
                self.windows.update({tensor: time} if scan.order.windows[n] else {})

    def allocate(self, skeleton: Skeleton) -> Body:
        """Make buffers for the results of a stage that are not arguments."""
        new = [tensor for tensor in skeleton.key.outputs if tensor not in self.buffers]
        scheme, site = skeleton.scheme, skeleton.sites[0]
        scope = scope_at(scheme, site) if site.launch else scheme.scope
        for tensor in new:
            extents = tensor.extents
            if isinstance(skeleton.scheme.op, ComputeOp):
                extents = tuple(span.extent for span in skeleton.region)
                self.starts[tensor] = [span.start for span in skeleton.region]
            self.buffers[tensor] = Buffer(tensor.name, extents, tensor.dtype, scope, tensor)
        return tuple(Allocate(self.buffers[tensor]) for tensor in new)

    def element(self, tensor: Tensor, indices: Sequence[Node]) -> Load:
        """The place of an element of `tensor` in its buffer."""
        starts = self.starts.get(tensor) or [ZERO] * len(indices)
        offsets = [
            i if s is ZERO else Call("sub", i, s) for i, s in zip(indices, starts, strict=True)
        ]
        if (time := self.windows.get(tensor)) is not None:
            offsets[time] = Call("floormod", offsets[time], self.buffers[tensor].extents[time])
        return Load(self.buffers[tensor], offsets)

    def lowered(self, node: Node) -> Node:
        """`node`, reading buffers in place of tensors."""
        return replace_loads(node, lambda load: self.element(load.source, load.indices))


def build_nests(bounds: Bounds, given: Mapping[Tensor, Buffer]) -> Body:
    """The statements of all stages. `given` has the buffers of the arguments and constants."""
    storage, cooperation = BufferMap(given), Cooperation(bounds.skeletons.values())
    allocations = {}
    for key, skeleton in reversed(bounds.skeletons.items()):
        allocations[key] = storage.allocate(skeleton)
        if isinstance(key, ScanOp):
            storage.share_with_steps(key, bounds.skeletons)
    attached: dict[Site, list] = defaultdict(list)  # type: ignore[type-arg]
    for key, skeleton in bounds.skeletons.items():
        inside = [tuple(attached.pop(site, ())) for site in skeleton.sites[1:]]
        match op := skeleton.scheme.op:
            case ComputeOp() if skeleton.scheme.tensorization:
                body = tensorized(skeleton, storage.lowered, [(), *inside])
            case ComputeOp():
                body = _computation(skeleton, op, storage, [(), *inside])
            case ScanOp():
                body = _scan(skeleton, op, storage, inside[-1])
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
    is_mixed = any(loop.axis.kind == "mixed" for loop in inner)
    inner_guards = [g for g in spatial if is_mixed or g.vars & inner_vars]

    # The first value and the last rounding each visit every element that the inner loops update.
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


def _scan(skeleton: Skeleton, op: ScanOp, storage: BufferMap, step: Body) -> Body:
    def sweep(
        like: Tensor, fixed: Mapping[int, Node], write: Callable[[list[Node]], Store]
    ) -> Body:
        counters = {d: Var(f"i{d}") for d in range(like.ndim) if d not in fixed}
        body: Body = (write([fixed.get(d) or counters[d] for d in range(like.ndim)]),)
        for d, counter in reversed(counters.items()):
            body = (For(counter, ZERO, like.extents[d], body),)
        return body

    def copy(source: Tensor, state: Tensor, fixed: Mapping[int, Node], first: Node = ZERO) -> Body:
        def write(at: list[Node]) -> Store:
            time = op.time[state.op]
            place = with_item(at, time, (polynomial(at[time]) + first).node())
            return store(storage.element(state, place), storage.element(source, at))

        return sweep(source, fixed, write)

    def cleared(output: Tensor) -> Body:
        zero = Const(0, output.dtype)
        return sweep(output, {}, lambda at: store(storage.element(output, at), zero))

    outer = {d: skeleton.values[axis.symbol] for d, axis in enumerate(op.axis)}
    before: Body = ()
    for n, state in enumerate(op.state_placeholder):
        if window := op.order.windows[n]:  # an output is written in full
            before += (If(Call("lt", op.rows, Const(window)), cleared(op.output(n))),)
        before += copy(op.init[n], state, {}, op.first_given)
        if storage.buffers[op.update[n]] is not storage.buffers[state]:
            now = {op.time[state.op]: substitute(op.now, skeleton.values)}
            step += copy(op.update[n], state, outer | now)
    return before + nest(skeleton.loops, [*skeleton.split_guards.values()], step)
