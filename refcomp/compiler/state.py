"""Rewrites a trace for outputs that are the next call's inputs, so that a cache grows in place.

An output that starts with the rows of its input needs only its later rows computed. They are
appended to the input's own memory, where all who read the output then find it:

    present[h, t] = past[h, t] if t < n else new[h, t - n]
    scores[h, t]  = f(present[h, t])

becomes

    AppendRows(new, row n of past)
    scores[h, t]  = f(grown[h, t])          grown is the memory of past, with its spare rows

This goes by the form of the definition, not by its operator. Any other output is computed as usual,
and copied over its input when the run ends.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

from refcomp import te
from refcomp.compiler.rewrite import define, operations, readers_of, rebuild, simplified
from refcomp.compiler.trace import AppendRows, Carried, SizeRead, Trace, needed_by, with_tensors
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.constants import exact, likely_value
from refcomp.ir.dtypes import INDEX, MAX_SIZE
from refcomp.ir.nodes import ONE, ZERO, Call, Cast, Load, Node, Select, Var
from refcomp.ir.traversal import loads, replace_loads, substitute
from refcomp.te import ComputeOp, Operation, Tensor
from refcomp.te.expr import Expr, Variable, from_index
from refcomp.te.tensor import dependency_order

_LIKELY_ROWS = 128  # that one call appends
_DEEPEST_LIMIT = 4  # stages, through which two limits are seen to be the same


class _Growth(NamedTuple):
    """An output is its input wherever its subscript along `axis` is below all the `limits`."""

    axis: int
    limits: list[Node]


def carry_state(trace: Trace, pairs: Sequence[tuple[Tensor, int]]) -> Trace:
    """Each pair is an input, and the number of the result that replaces it."""
    carrier = _Carrier(trace, pairs)
    new = dict(zip(trace.outputs, rebuild(trace.outputs, carrier.rule), strict=True))
    results = [new[tensor] for tensor in trace.results]
    state = [
        carrier.grown.get(number) or Carried(given, number, results[number].extents)
        for given, number in pairs
    ]
    overwritten = {carried.given for carried in state if carried.axis is None}
    results = [_copy_of(tensor) if tensor in overwritten else tensor for tensor in results]
    for carried in carrier.grown.values():
        results[carried.result] = carried.views[-1]
    events = [*carrier.interleaved(with_tensors(trace.events, new), results)]
    return replace(trace, results=results, events=events, state=state)


class _Carrier:
    """`grown` has, by the number of its result, each part of the state that grows in place."""

    def __init__(self, trace: Trace, pairs: Sequence[tuple[Tensor, int]]) -> None:
        self.grown: dict[int, Carried] = {}
        self._views: dict[Operation, ComputeOp] = {}  # what stands for each input that grows
        self._outputs: dict[Operation, Carried] = {}
        self._events: dict[Operation, list[Any]] = {}  # that fill each grown tensor
        self._counts: dict[Hashable, SizeRead] = {}
        readers, wanted = readers_of(operations(trace.outputs)), set(trace.outputs)
        for given, number in pairs:
            result = trace.results[number]
            if result.op in self._outputs or not (growth := _growth(result.op, given)):
                continue
            reads = [load for load in loads(*result.op.expressions) if load.source is given]
            is_private = len(readers[given.op]) == len(reads) == 1 and given not in wanted
            if is_private or _fixed_start(growth, result, given) is given.extents[growth.axis]:
                capacity = _size("capacity", likely_value(result.extents[growth.axis]))
                views = [_with_spare_rows(x, growth.axis, capacity) for x in (given, result)]
                carried = Carried(given, number, result.extents, growth.axis, capacity, (*views,))
                self.grown[number] = self._outputs[result.op] = carried
                self._views[given.op] = _view(views[0], given)

    def rule(self, old: Operation, op: Operation) -> Operation:
        if not (carried := self._outputs.get(old)):
            return self._views.get(old, op)
        given = self._views[carried.given.op].output(0)
        growth = _growth(op, given)
        assert growth is not None and isinstance(op, ComputeOp)
        start, events = _fixed_start(growth, op.output(0), given), list[Any]()
        if start is None:
            events.append(count := self._count(growth, op, given))
            start = (polynomial(carried.extents[growth.axis]) - count.var).node()
        events.append(AppendRows(_rows_from(op, growth.axis, start), carried.given, start))
        self._events[carried.views[-1].op] = events
        return _view(carried.views[-1], op.output(0))

    def _count(self, growth: _Growth, op: ComputeOp, given: Tensor) -> SizeRead:
        """How many rows change, where data decides it. Layers that agree on it read it once."""
        limits: list[Node] = [Cast(limit, "int64") for limit in growth.limits]
        limit = reduce(partial(Call, "min"), limits)
        for _ in range(_DEEPEST_LIMIT):
            limit = replace_loads(limit, _expanded)
        axes = [axis for axis in op.axis if axis.symbol in limit.vars]
        held, rows = (x.extents[growth.axis] for x in (given, op.output(0)))
        numbered: dict[Var, Node] = {a.symbol: _AXES[n] for n, a in enumerate(axes)}
        key = substitute(limit, numbered), held, rows, *(axis.extent for axis in axes)
        if key not in self._counts:
            over = [te.reduce_axis((0, from_index(axis.extent)), "k") for axis in axes]
            renamed: dict[Var, Node] = {a.symbol: k.symbol for a, k in zip(axes, over, strict=True)}
            term = Expr(substitute(limit, renamed))
            least = te.compute((), lambda: te.min(term, axis=over) if over else term, "kept")
            start = te.min(te.max(least(), 0), te.min(from_index(held), from_index(rows)))
            count = te.compute((), lambda: (from_index(rows) - start).astype("int64"), "count")
            least.op.attrs, count.op.attrs = dict(op.attrs), dict(op.attrs)
            name = f"{op.attrs.get('node', op.name)} #state {len(self._counts)}"
            self._counts[key] = SizeRead(_size("new_rows", _LIKELY_ROWS), count, 0, name)
        return self._counts[key]

    def interleaved(self, events: Sequence[Any], results: Sequence[Tensor]) -> Iterator[Any]:
        """The events, with each append before the first that needs it."""
        seen, done = set[Operation](), set[int]()

        def sources(op: Operation) -> list[Tensor]:
            tensors = needed_by(self._events[op]) if op in self._events else op.input_tensors
            return [tensor for tensor in tensors if tensor.op not in seen]

        def appends_for(tensors: Sequence[Tensor]) -> Iterator[Any]:
            order = dependency_order([t.op for t in tensors if t.op not in seen], sources)
            seen.update(order)
            for event in (event for op in order for event in self._events.get(op, ())):
                if id(event) not in done:
                    done.add(id(event))
                    yield event

        for event in events:
            yield from appends_for([*needed_by([event])])
            yield event
        yield from appends_for(results)


_AXES = [Var(f"axis{number}") for number in range(64)]


def _growth(op: Operation, given: Tensor) -> _Growth | None:
    """How `op` extends `given`, if it does so along one axis."""
    if not isinstance(op, ComputeOp) or op.reduction or len(op.values) > 1:
        return None
    if (len(op.axis), op.output(0).dtype) != (given.ndim, given.dtype):
        return None
    for number, axis in enumerate(op.axis):
        value, limits = op.values[0], list[Node]()
        while isinstance(value, Select) and (found := _early_branch(value, axis.symbol)):
            value, limits = found[0], [*limits, found[1]]
        if limits and isinstance(value, Load) and value.source is given:
            places = zip(op.axis, value.indices, given.extents, strict=True)
            if all(
                (index is a.symbol or (index is ZERO and a.extent is ONE))
                and (a is axis or a.extent is extent)
                for a, index, extent in places
            ):
                return _Growth(number, limits)
    return None


def _early_branch(choice: Select, row: Var) -> tuple[Node, Node] | None:
    """The branch that is taken for the rows below a limit, and that limit."""

    def is_row(node: Node) -> bool:
        return node.dtype in (INDEX, "int32", "int64") and exact(node) is row

    match choice.condition:
        case Call("lt", (left, limit)) if is_row(left) and row not in limit.vars:
            return choice.if_true, limit
        case Call("le", (limit, right)) if is_row(right) and row not in limit.vars:
            return choice.if_false, limit
    return None


def _fixed_start(growth: _Growth, result: Tensor, given: Tensor) -> Node | None:
    """The first row that changes, if sizes alone decide it."""
    limits = [exact(limit) for limit in growth.limits]
    sizes = [limit for limit in limits if limit and all(var.bounds for var in limit.vars)]
    if len(sizes) < len(limits):
        return None
    held, rows = given.extents[growth.axis], result.extents[growth.axis]
    least = reduce(partial(Call, "min"), (Call("max", size, ZERO) for size in sizes), held)
    return simplify(Call("min", least, rows), Facts())


def _expanded(load: Load) -> Node:
    op = load.source.op
    if not isinstance(op, ComputeOp) or op.reduction or len(op.values) > 1 or len(op.axis) > 1:
        return load
    return substitute(
        op.values[0], {a.symbol: i for a, i in zip(op.axis, load.indices, strict=True)}
    )


def _size(name: str, likely: int) -> Var:
    var = Variable(name, "int32", likely).symbol
    var.bounds = 0, MAX_SIZE
    return var


def _with_spare_rows(tensor: Tensor, axis: int, capacity: Var) -> Tensor:
    """The capacity is never less than the rows. Saying so proves the subscripts in range."""
    extents = [Call("max", capacity, e) if n == axis else e for n, e in enumerate(tensor.extents)]
    return te.placeholder([*map(from_index, extents)], tensor.dtype, f"{tensor.name}_kept")


def _view(stored: Tensor, like: Tensor) -> ComputeOp:
    op = define(like.name, like.extents, lambda *at: Load(stored, at), like.op).op
    op.attrs = {}
    return op  # type: ignore[return-value]


def _copy_of(tensor: Tensor) -> Tensor:
    return _view(tensor, tensor).output(0)


def _rows_from(op: ComputeOp, axis: int, start: Node) -> Tensor:
    def element(*at: Node) -> Node:
        moved = [(polynomial(i) + start).node() if n == axis else i for n, i in enumerate(at)]
        places: Mapping[Var, Node] = {a.symbol: i for a, i in zip(op.axis, moved, strict=True)}
        return substitute(op.values[0], places)

    extents = [*op.output(0).extents]
    extents[axis] = (polynomial(extents[axis]) - start).node()
    rows: Any = define("new_rows", extents, element, op).op
    return simplified(rows, lambda node: node).output(0)
