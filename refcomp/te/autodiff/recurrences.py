"""The gradient of a scan, which is a scan in the other direction.

Once all the rows are known, the steps can be replayed as ordinary stages, for all times at once:
each read of the state, so many rows back, becomes a read of a tensor of earlier rows. What the
replay owes to those tensors is the state of the backward scan:

    h[t] = f(h[t - 1], x[t])
    owed[t] = (dh[t] + owed[t + 1]) * df/dh         the backward scan
    dx[t] = (dh[t] + owed[t + 1]) * df/dx           for all times at once, after it
"""

from collections.abc import Callable, Collection, Mapping

from refcomp.errors import UnsupportedError
from refcomp.ir.algebra import polynomial, simplify
from refcomp.ir.dtypes import is_float
from refcomp.ir.nodes import ONE, ZERO, Call, Const, Load, Node, Select, cast, conjunction
from refcomp.ir.traversal import replace_loads, substitute
from refcomp.te.autodiff.custom_gradients import CustomGradientOp
from refcomp.te.autodiff.derivatives import in_turn, total, zero_unless
from refcomp.te.autodiff.inversion import enclosing_box, within
from refcomp.te.autodiff.stages import Adjoints
from refcomp.te.autodiff.transposition import Share, copy_of, facts_of_sizes, whole_share
from refcomp.te.computation import ComputeOp, compute_nodes
from refcomp.te.expr import IterVar
from refcomp.te.recurrence import ScanOp, scan, with_item
from refcomp.te.tensor import PlaceholderOp, Tensor

# From the adjoints of some tensors, those of `wanted`. It looks no further back than `given`.
Backpropagate = Callable[..., dict[Tensor, Tensor]]
Lag = tuple[int, int]  # the number of a state, and how many rows back it is read


def _placeholder(like: Tensor) -> Tensor:
    return PlaceholderOp(f"d_{like.name}", [(like.extents, like.dtype)]).output(0)


def _zeros(extents: tuple[Node, ...], dtype: str) -> Tensor:
    return compute_nodes(extents, lambda *_: Const(0, dtype), "zeros")


class _Replay:
    """The steps of `op`, in which time counts from the first row that is computed."""

    def __init__(self, op: ScanOp) -> None:
        self.op, self.steps = op, op.scan_axis.extent
        self.sign = -1 if op.order.reverse else 1
        self.earlier: dict[Lag, Tensor] = {}
        self._stages: dict[Tensor, Tensor] = {}
        for member in op.cell:
            assert isinstance(member, ComputeOp)
            if isinstance(member, CustomGradientOp):
                raise UnsupportedError(f"its step {member.name} has a gradient of its own")
            self._stages.update(zip(member.outputs, self._replayed(member).outputs, strict=True))
        self.updates = [
            self._stages.get(update) or self.rows(update, time, op.first_computed, self.steps)
            for update, time in zip(op.update, op.order.dimensions, strict=True)
        ]

    def rows(self, tensor: Tensor, time: int, first: Node, count: Node) -> Tensor:
        """So many rows of `tensor`, from the `first`. Those that it lacks are zeros."""

        def element(*at: Node) -> Node:
            row = (polynomial(at[time]) + first).node()
            facts = facts_of_sizes(tensor).within(at[time], ZERO, count)  # type: ignore[arg-type]
            exists = simplify(conjunction(*within(row, tensor.extents[time])), facts)
            return zero_unless(exists, Load(tensor, with_item(at, time, row)))

        return compute_nodes(with_item(tensor.extents, time, count), element, tensor.name)

    def _replayed(self, member: ComputeOp) -> ComputeOp:
        op, old = self.op, member.axis[self.op.time[member]]
        step = IterVar(old.name, "spatial", self.steps)
        now = (polynomial(step.symbol) + op.first_computed).node()

        def read(load: Load) -> Node:
            if load.source.op not in op.time:
                return load
            time, source = op.time[load.source.op], self._stages.get(load.source)
            if source is None:
                n, lag = op.state_placeholder.index(load.source), op.lag(load, now)
                if lag is None:
                    raise UnsupportedError(
                        f"its step {member.name} reads {load}, at no fixed distance in time"
                    )
                if (n, lag) not in self.earlier:
                    first = (polynomial(op.first_computed) - self.sign * lag).node()
                    self.earlier[n, lag] = self.rows(op.output(n), time, first, self.steps)
                source = self.earlier[n, lag]
            return Load(source, with_item(load.indices, time, step.symbol))

        return member.rewritten(
            lambda node: replace_loads(substitute(node, {old.symbol: now}), read),
            axis=with_item(member.axis, op.time[member], step),
        )


def shares_of_scan(
    op: ScanOp, adjoints: Adjoints, varied: Collection[Tensor], backpropagate: Backpropagate
) -> list[Share]:
    replay, dimensions = _Replay(op), op.order.dimensions
    carried = {key: tensor for key, tensor in replay.earlier.items() if is_float(tensor.dtype)}
    given = {*op.outer_inputs, *replay.earlier.values()}

    def of_rows(n: int, owed: Mapping[Lag, Tensor], first: Node, count: Node) -> Tensor | None:
        """The adjoint of so many rows of output `n`: its own, and what later steps owe them."""
        own = [(adjoints[op.output(n)], first)] if op.output(n) in adjoints else []
        for (_, lag), tensor in (item for item in owed.items() if item[0][0] == n):
            own.append((tensor, (polynomial(first) - op.first_computed + replay.sign * lag).node()))
        parts = [replay.rows(tensor, dimensions[n], start, count) for tensor, start in own]
        if not parts:
            return None
        name = f"d_{op.state_placeholder[n].name}"
        return compute_nodes(
            parts[0].extents, lambda *at: total([Load(x, at) for x in parts]), name
        )

    def heads(owed: Mapping[Lag, Tensor]) -> dict[Tensor, Tensor]:
        found = [of_rows(n, owed, op.first_computed, replay.steps) for n in range(len(op.outputs))]
        return {update: head for update, head in zip(replay.updates, found, strict=True) if head}

    is_short = replay.steps in (ZERO, ONE)  # then no step owes anything to another
    states = {key: _placeholder(tensor) for key, tensor in carried.items()}
    found = backpropagate(heads({} if is_short else states), [*carried.values()], given, False)
    owed = {key: copy_of(found.get(x) or _zeros(x.extents, x.dtype)) for key, x in carried.items()}
    if owed and not is_short:
        times = [dimensions[n] for n, _ in owed]
        inits = [
            _zeros(with_item(state.extents, time, ZERO), state.dtype)
            for state, time in zip(states.values(), times, strict=True)
        ]
        backward = scan(
            inits, owed.values(), states.values(), None, f"d_{op.name}",
            axis=times, reverse=not op.order.reverse,
        )  # fmt: skip
        owed = dict(zip(owed, backward if len(owed) > 1 else [backward], strict=True))

    wanted = [tensor for tensor in op.outer_inputs if tensor in varied]
    shares = [whole_share(*pair) for pair in backpropagate(heads(owed), wanted, given).items()]
    for n, init in enumerate(op.init):
        if init in varied and (adjoint := of_rows(n, owed, op.first_given, op.given)):
            shares.append(whole_share(init, adjoint))
    return shares


def as_scan(op: ComputeOp) -> list[Tensor]:
    """The results of a reduction, from a scan that takes one term at each step.

    So any reducer has a gradient, for which every partial result is kept.
    """
    assert op.reduction
    reduction, facts = op.reduction, facts_of_sizes(*op.outputs, *op.input_tensors)
    if not (box := enclosing_box((*op.axis, *op.reduce_axis), facts)):
        raise UnsupportedError(
            f"it applies {reduction.combiner.name} over a range that data decides"
        )
    ranges = [
        (a, box[0][a][0], simplify(Call("max", box[0][a][1], ZERO), facts)) for a in op.reduce_axis
    ]
    count = polynomial(1)
    for _, _, extent in ranges:
        count *= extent
    time = IterVar("t", "spatial", (count + 1).node())
    previous = number = (polynomial(time.symbol) - 1).node()
    values = {}
    for axis, start, extent in reversed(ranges):
        digit = number if axis is ranges[0][0] else Call("floormod", number, extent)
        values[axis.symbol] = (polynomial(digit) + start).node()
        number = Call("floordiv", number, extent)

    place, extents = [axis.symbol for axis in op.axis], (time.extent, *op.output(0).extents)
    states = [PlaceholderOp(op.name, [(extents, x.dtype)]).output(0) for x in op.values]
    so_far = [Load(state, (previous, *place)) for state in states]
    counts = in_turn([*box[1], reduction.where])
    steps = [
        substitute(Select(counts, new, old), values)
        for new, old in zip(reduction.combiner.combine(so_far, op.values), so_far, strict=True)
    ]
    inits = ComputeOp(op.name, [IterVar("t", "spatial", ONE), *op.axis], reduction.init).outputs
    rows = scan(inits, ComputeOp(op.name, [time, *op.axis], steps).outputs, states, name=op.name)
    lasts = [Load(x, (count.node(), *place)) for x in (rows if len(states) > 1 else [rows])]
    results = [cast(last, tensor.dtype) for last, tensor in zip(lasts, op.outputs, strict=True)]
    return [ComputeOp(op.name, op.axis, [result]).output(0) for result in results]
