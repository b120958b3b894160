"""Checks the list in `build(s, [A, B, C])`, and tells its inputs from its outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from refcomp.errors import ArgumentError
from refcomp.ir.nodes import ONE, ZERO, Load, Var
from refcomp.ir.statements import Buffer, Function, expressions, walk_statements
from refcomp.ir.traversal import loads, redirect
from refcomp.te import ComputeOp, Operation, PlaceholderOp, ScanOp, Schedule, Tensor
from refcomp.te.expr import ScalarVar, Variable
from refcomp.te.scatters import ScatterOp
from refcomp.te.schedule.schemes import Scheme, Schemes, root_axes
from refcomp.te.tensor import ConstantOp, dependency_order


def is_output(tensor: Tensor) -> bool:
    return not isinstance(tensor.op, PlaceholderOp)


def check_arguments(schedule: Schedule, args: Sequence[Any]) -> None:
    """`args` are distinct tensors and variables, and include every input."""
    if not isinstance(schedule, Schedule):
        raise ArgumentError(f"expected a schedule from te.create_schedule, but got {schedule!r}")
    if not isinstance(args, list | tuple):
        raise ArgumentError("the arguments are a list of tensors and te.var, such as [A, B, C]")
    seen: set[int] = set()
    for arg in args:
        if not isinstance(arg, Tensor | Variable):
            raise ArgumentError(f"an argument is a tensor or a te.var, not {arg!r}")
        if id(arg) in seen:
            raise ArgumentError(f"{arg.name} is in the arguments twice")
        if isinstance(arg, Tensor) and is_output(arg) and arg.op not in schedule.schemes:
            raise ArgumentError(f"the schedule does not compute {arg.name}; add it to the outputs")
        seen.add(id(arg))
    scans = [op for op in schedule.schemes if isinstance(op, ScanOp)]
    seen.update(id(state) for scan in scans for state in scan.state_placeholder)
    inputs = [op for op in schedule.schemes if type(op) is PlaceholderOp]
    if missing := [op.name for op in inputs if id(op.output(0)) not in seen]:
        raise ArgumentError(f"the arguments must include every input; add {', '.join(missing)}")


def check_variables(function: Function) -> None:
    """Each symbolic size and scalar gets a value from the arguments."""
    known = {param for param in function.params if isinstance(param, Var)}
    known.update(e for p in function.params if isinstance(p, Buffer) for e in p.extents)  # type: ignore[misc]
    used = {v for s in walk_statements(function.body) for e in expressions(s) for v in e.vars}
    for var in sorted({*function.sizes, *used} - known, key=lambda var: var.serial):
        if isinstance(var, ScalarVar):
            raise ArgumentError(
                f"nothing gives {var.name} a value. It must be a whole dimension of an argument, "
                "or be among the arguments itself"
            )


def with_whole_copies(
    schemes: Schemes, given: Sequence[Tensor], substitutes: Mapping[Tensor, Tensor]
) -> tuple[dict[Operation, Scheme], dict[Tensor, Tensor]]:
    """The schemes, with a second stage at root for each output that is attached or inlined.

    An output is written in full, and such a stage computes only what its readers need. The second
    result says which tensor is to be stored in each output.
    """
    outputs = [substitutes.get(tensor, tensor) for tensor in given]
    placed = {key for key, scheme in schemes.items() if scheme.attachment or scheme.inlined}

    def placed_inputs(key: Operation) -> list[Tensor]:
        return [tensor for tensor in schemes[key].op.input_tensors if tensor.op in placed]

    result = dict(schemes)
    copies: dict[Tensor, Tensor] = {}
    for key in dependency_order([t.op for t in outputs if t.op in placed], placed_inputs):
        op = schemes[key].op
        assert isinstance(op, ComputeOp)
        copy = op.rewritten(lambda node: redirect(node, copies))
        copies.update(zip(key.outputs, copy.outputs, strict=True))
        inlined = None if any(tensor.op is key for tensor in outputs) else schemes[key].inlined
        result[copy] = Scheme(copy, None, root_axes(copy), inlined=inlined)
    return result, {old: copies.get(new, new) for old, new in zip(given, outputs, strict=True)}


def _scatter_pairs(tensors: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """Each scatter among `tensors` that updates an input among them, after that input."""
    inputs = [t for t in tensors if type(t.op) is PlaceholderOp]
    scatters = [t.op for t in tensors if isinstance(t.op, ScatterOp)]
    return [(base, op.output(0)) for op in scatters for base in inputs if base is op.base]


def updated_pairs(schedule: Schedule, tensors: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """The inputs that serve only as the base of a scatter, each with its result."""
    return [
        (base, result)
        for base, result in _scatter_pairs(tensors)
        if [*schedule.readers[base.op]] == [result.op] and base not in result.op.updates.sources  # type: ignore[attr-defined]
    ]


def in_place_pairs(schedule: Schedule, tensors: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """The inputs and outputs that may be one array.

    The input is read only at the index written, or is the base of the scatter that is the output.
    """
    scattered: set[Tensor] = set()  # tensors of which an element can reach another index
    for op in dependency_order(schedule.outputs)[::-1]:
        if not isinstance(op, ComputeOp) or not scattered.isdisjoint(op.outputs):
            scattered.update(op.input_tensors)
            continue
        own = [axis.symbol for axis in op.axis]
        squeezed = [ZERO if axis.extent is ONE else axis.symbol for axis in op.axis]
        for load in loads(*op.expressions):
            if load not in (Load(load.source, own), Load(load.source, squeezed)):
                scattered.add(load.source)
    inputs = [t for t in tensors if not is_output(t) and not isinstance(t.op, ConstantOp)]
    return _scatter_pairs(tensors) + [
        (source, output)
        for output in filter(is_output, tensors)
        for source in inputs
        if source not in scattered
        and (source.extents, source.dtype) == (output.extents, output.dtype)
    ]
