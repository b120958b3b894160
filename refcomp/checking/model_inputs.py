"""Inputs that put a whole model to work: every row of a table, and masks that hide something."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from refcomp.compiler.rewrite import operations
from refcomp.errors import RefcompError
from refcomp.graph.example_inputs import example_inputs
from refcomp.graph.input_checks import with_shapes
from refcomp.graph.ir import Network
from refcomp.graph.network_trace import request_for, trace_network
from refcomp.graph.values import Value
from refcomp.ir import dtypes
from refcomp.ir.nodes import Call, Cast, Checked, Const, Load, Node, Select
from refcomp.ir.traversal import walk
from refcomp.oracle.arithmetic import Arithmetic
from refcomp.oracle.expressions import Scope
from refcomp.oracle.feeds import bind
from refcomp.oracle.scalars import Array
from refcomp.te import ComputeOp, ExternOp, Tensor
from refcomp.te.tensor import ConstantOp, dependency_order


def input_choices(
    network: Network, given: Mapping[str, Any], seed: int
) -> Iterator[dict[str, Value]]:
    """`given`, and values for the other inputs. The later choices are for a model that refuses."""
    plain = example_inputs(network.graph, given, seed)
    drawn = {k: x for k, x in plain.items() if k not in given and isinstance(x, np.ndarray)}
    integers = [name for name, x in drawn.items() if dtypes.is_integer(x.dtype.name)]
    stops = _stops_of_inputs(network, plain) if integers else {}
    random = np.random.default_rng([seed, 1])
    yield plain | {name: _redrawn(name, x, stops.get(name), random) for name, x in drawn.items()}
    if integers:
        yield plain


def _redrawn(name: str, array: Array, stop: int | None, random: "np.random.Generator") -> Array:
    dtype, is_mask = array.dtype.name, "mask" in name.lower()
    if dtypes.is_integer(dtype) and not is_mask and (stop or dtypes.bits(dtype) <= 8):
        low, high = dtypes.integer_range(dtype)
        low, high = (0, min(high, stop - 1)) if stop else (low, high)
        values = random.integers(low, high, array.shape, endpoint=True)
        ends = random.permutation(values.size)[:2]
        values.flat[ends] = [high, low][: len(ends)]
        return np.asarray(values.astype(array.dtype))
    may_hide = is_mask or dtype == "bool" or (dtypes.is_integer(dtype) and array.ndim > 1)
    if may_hide and array.ndim and array.shape[-1] > 1:
        shown = random.random(array.shape) < 0.75
        shown[..., 0], shown[..., -1] = True, False
        return shown.astype(array.dtype)
    return array


def _stops_of_inputs(network: Network, feeds: Mapping[str, Value]) -> dict[str, int]:
    """For each input that holds indices, the first that is too large."""
    shapes = {name: x.shape for name, x in feeds.items() if isinstance(x, np.ndarray)}
    fixed = replace(network, graph=with_shapes(network.graph, shapes))
    with suppress(RefcompError):  # the run that follows reports it
        trace = trace_network(fixed, request := request_for(feeds))
        arrays = dict(zip(trace.inputs, request.arrays, strict=True))
        sizes = {var.handle: var.likely for op in operations(trace.outputs) for var in op.variables}  # type: ignore[attr-defined]
        stops = _stops(trace.outputs, bind(arrays | sizes, Arithmetic()))
        return {tensor.name: stops[tensor] for tensor in arrays if stops.get(tensor, 0) > 0}
    return {}


def _stops(outputs: Sequence[Tensor], scope: Scope) -> dict[Any, int]:
    """Follows each subscript that comes from data back through the stages that only pass it on."""
    stops: dict[Any, int] = {}

    def limit(root: Node, stop: int) -> None:
        pending, seen = [(root, stop)], set()
        while pending:
            node, stop = item = pending.pop()
            if item in seen or not node.reads:
                continue
            seen.add(item)
            match node:
                case Load(source):
                    stops[source] = min(stops.get(source, stop), stop)
                case Cast(value) | Checked(value):
                    pending.append((value, stop))
                case Select(Call("lt", (value, Const(0))), _, other) if other is value:
                    pending.append((value, stop))  # the other arm counts back from the end
                case Select(_, if_true, if_false):
                    pending += [(if_true, stop), (if_false, stop)]
                case Call("add", (a, b)):
                    sides = ((a, _greatest(b)), (b, _greatest(a)))
                    pending += [(x, stop - offset) for x, offset in sides if offset is not None]

    for op in reversed(dependency_order(tensor.op for tensor in outputs)):
        if isinstance(op, ComputeOp):
            for index, extent in _indices(op):
                limit(index, scope.number(extent))
            for tensor, value in zip(op.outputs, op.values, strict=True):
                if tensor in stops and not op.reduction:
                    limit(value, stops[tensor])
        elif isinstance(op, ExternOp) and op.output(0) not in stops:
            # Such as a scatter, which may be along any of its axes.
            shortest = min((n for n in scope.shape(op.output(0)) if n > 1), default=1)
            for tensor in op.input_tensors:
                stops[tensor] = min(stops.get(tensor, shortest), shortest)
    return stops


def _greatest(node: Node) -> int | None:
    """The greatest value of an integer that no input decides."""
    match node:
        case Const(value) | Load(Tensor(op=ConstantOp(value=value))):
            is_integer = np.size(value) and not dtypes.is_float(node.dtype)
            return int(np.max(value)) if is_integer else None
    return None


def _indices(op: ComputeOp) -> Iterator[tuple[Node, Node]]:
    """Each value from data that picks a position, and how many positions there are."""
    extents: dict[Node, Node] = {axis.symbol: axis.extent for axis in op.axis}
    for node in walk(*op.expressions):
        match node:
            case Load(source, indices):
                yield from (x for x in zip(indices, source.extents, strict=True) if x[0].reads)
            case Call("eq", (index, position)) if index.reads:  # as in a one-hot code
                while isinstance(position, Cast):
                    position = position.value
                if position in extents:
                    yield index, extents[position]
