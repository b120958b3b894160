"""Rewrites each scan so that it holds only the rows that are needed, and walks memory in order.

A follower that something outside the loop reads becomes one more state of the scan.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.nodes import FALSE, ZERO, Call, Const, Load, Node, conjunction
from refcomp.ir.traversal import loads, replace_loads, substitute
from refcomp.kernels.scheduling.scan_histories import History, Pace, needed_history, shares_weights
from refcomp.te import ComputeOp, IterVar, Operation, ScanOp, Tensor, placeholder
from refcomp.te.computation import compute_nodes
from refcomp.te.recurrence import ScanOrder, with_item
from refcomp.te.tensor import dependency_order


def stream_scans(outputs: Sequence[Tensor], with_outer_loops: bool) -> dict[Tensor, Tensor]:
    """A new tensor of the same value for each old one that is left; none if nothing changes."""
    order = dependency_order(tensor.op for tensor in outputs)
    scans = [op for op in order if isinstance(op, ScanOp)]
    if not scans:
        return {}
    readers: dict[Tensor, list[Operation]] = defaultdict(list)
    latest: dict[Operation, int] = {}  # the last of the scans that each operation depends on
    for op in order:
        behind = [latest[tensor.op] for tensor in op.input_tensors]
        latest[op] = scans.index(op) if op in scans else max(behind, default=-1)
        for tensor in op.input_tensors:
            readers[tensor].append(op)
    steps = {member for scan in scans for member in scan.cell}
    histories = {}
    for number, scan in enumerate(scans):
        after = [op for op in order if latest[op] >= number and op is not scan]
        histories[scan] = needed_history(scan, after, steps, readers, set(outputs))

    owners = {op: scan for scan in scans for op in (*scan.cell, *histories[scan].followers)}

    def inputs(op: Operation) -> list[Tensor]:
        """A scan comes after all that its loop reads, and before what that loop computes."""
        if op in owners:
            return [owners[op].output(0)]
        parts = [op, *op.cell, *histories[op].followers] if isinstance(op, ScanOp) else [op]
        return [t for part in parts for t in part.input_tensors if t.op not in parts]

    graph, has_changed = _Graph(readers, set(outputs)), False
    for op in dependency_order((tensor.op for tensor in outputs), inputs):
        if isinstance(op, ScanOp):
            has_changed |= graph.add_scan(op, histories[op], with_outer_loops) != op.order
        elif op not in owners:
            graph.add(op)
    return graph.new if has_changed else {}


class _Graph:
    """The new graph. `windows` has the outputs that hold only their last rows, with their time."""

    def __init__(self, readers: Mapping[Tensor, list[Operation]], wanted: set[Tensor]) -> None:
        self.readers, self.wanted = readers, wanted
        self.new: dict[Tensor, Tensor] = {}
        self.windows: dict[Tensor, tuple[Tensor, int]] = {}

    def read(self, load: Load) -> Node:
        if load.source not in self.windows:
            return Load(self.new.get(load.source, load.source), load.indices)
        window, time = self.windows[load.source]
        row = Call("floormod", load.indices[time], window.extents[time])
        return Load(window, with_item(load.indices, time, row))

    def add(self, old: Operation) -> None:
        if all(t not in self.new and t not in self.windows for t in old.input_tensors):
            return
        if isinstance(old, ComputeOp):
            op: Operation = old.rewritten(lambda node: replace_loads(node, self.read))
        else:
            op = old.reading([self.new.get(t, t) for t in old.input_tensors])  # type: ignore[attr-defined]
        self.new.update(zip(old.outputs, op.outputs, strict=True))

    def add_scan(self, old: ScanOp, history: History, with_outer_loops: bool) -> ScanOrder:
        states = [placeholder(s.shape, s.dtype, s.name) for s in old.state_placeholder]
        self.new.update(zip(old.state_placeholder, states, strict=True))
        for member in old.cell:
            self.add(member)
        inits, updates = ([self.new.get(t, t) for t in part] for part in (old.init, old.update))
        for tensor in (*old.state_placeholder, *(t for op in old.cell for t in op.outputs)):
            del self.new[tensor]

        first = self._follow(old, history.followers, lambda n, _: inits[n], is_given=True)
        later = self._follow(old, history.followers, lambda n, now: (updates if now else states)[n])
        stored = [
            (tensor, pace)
            for op, pace in history.followers.items()
            for tensor in op.outputs
            if tensor in self.wanted
            or any(r not in history.followers for r in self.readers[tensor])
        ]
        for tensor, _ in stored:
            inits.append(first[tensor])
            updates.append(later[tensor])
            states.append(placeholder(later[tensor].shape, tensor.dtype, tensor.name))
        dimensions = (*old.order.dimensions, *(pace.dimension for _, pace in stored))
        order = ScanOrder(dimensions, old.order.reverse, (*history.windows, *[0] * len(stored)))
        scan = ScanOp(old.name, inits, updates, states, order, old.tag, old.attrs)
        if outer := _independent_dimensions(scan) if with_outer_loops else 0:
            order = replace(order, outer=outer)
            scan = ScanOp(old.name, inits, updates, states, order, old.tag, old.attrs)
        scan.origin = old.origin

        for n, tensor in enumerate(old.outputs):
            if history.windows[n] == old.order.windows[n]:
                self.new[tensor] = scan.output(n)
            else:
                self.windows[tensor] = scan.output(n), dimensions[n]
        for (tensor, pace), rows in zip(stored, scan.outputs[len(old.outputs) :], strict=True):
            self.new[tensor] = _shifted(rows, tensor, pace)
        return order

    def _follow(
        self,
        scan: ScanOp,
        followers: Mapping[ComputeOp, Pace],
        state: Callable[[int, bool], Tensor],
        is_given: bool = False,
    ) -> dict[Tensor, Tensor]:
        """The followers for the rows that are given, or for the others.

        `state(n, is_current)` is where a row of output `n` is found.
        """
        made: dict[Tensor, Tensor] = {}
        extent, origin = (scan.given, scan.first_given) if is_given else (scan.rows, ZERO)
        start = ZERO if is_given else scan.first_computed
        stop = extent if is_given else (polynomial(start) + scan.scan_axis.extent).node()
        for op, (dimension, shift) in followers.items():
            old = op.axis[dimension]
            row = IterVar(old.name, "spatial", extent)
            index = (polynomial(row.symbol) + origin - shift).node()

            def read(load: Load, row: Node = row.symbol) -> Node:
                if load.source in made:
                    time = followers[load.source.op].dimension
                    return Load(made[load.source], with_item(load.indices, time, row))
                if load.source.op is not scan:
                    return self.read(load)
                time = scan.order.dimensions[n := load.source.value_index]
                at = (polynomial(load.indices[time]) - origin).node()
                return Load(state(n, at is row), with_item(load.indices, time, at))

            def moved(node: Node, values: Mapping = {old.symbol: index}) -> Node:  # type: ignore[type-arg]
                return replace_loads(substitute(node, values), read)

            exists = conjunction(Call("le", ZERO, index), Call("lt", index, old.extent))
            exists = simplify(exists, Facts().within(row.symbol, start, stop))
            new = op.rewritten(moved, axis=with_item(op.axis, dimension, row))
            if exists is FALSE:
                zeros = [Const(0, tensor.dtype) for tensor in op.outputs]
                new = ComputeOp(op.name, new.axis, zeros, attrs=op.attrs)
            made.update(zip(op.outputs, new.only_if(exists).outputs, strict=True))
        return made


def _shifted(rows: Tensor, like: Tensor, pace: Pace) -> Tensor:
    """`like`, as a view of the `rows` that the scan computed for it."""
    if rows.extents == like.extents:
        return rows

    def element(*at: Node) -> Node:
        row = (polynomial(at[pace.dimension]) + pace.shift).node()
        return Load(rows, with_item(at, pace.dimension, row))

    return compute_nodes(like.extents, element, like.name)


def _independent_dimensions(scan: ScanOp) -> int:
    """How many leading dimensions the scan has along which no step reads across."""
    steps: Collection[ComputeOp] = scan.cell  # type: ignore[assignment]
    reads = {op: [x for x in loads(*op.expressions) if x.source.op in scan.time] for op in steps}
    extents = scan.state_placeholder[0].extents
    for d in range(most := min(scan.time.values())):
        if any(op.output(0).extents[d] is not extents[d] for op in scan.time):
            return d
        for op, own in reads.items():
            if shares_weights(op, d, own) or any(
                x.indices[d] is not op.axis[d].symbol for x in own
            ):
                return d
    return most
