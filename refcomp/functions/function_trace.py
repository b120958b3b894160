"""A Python function traced for the compiler, and a key that says all that decides its Plan."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from refcomp import te
from refcomp.compiler.dispatch import Request
from refcomp.compiler.open_sizes import likely_size, settled_trace
from refcomp.compiler.plan_cache import names_of
from refcomp.compiler.rewrite import operations
from refcomp.compiler.trace import Guard, Trace
from refcomp.errors import ExprError, RefcompError, UnsupportedError
from refcomp.kernels.scheduling.keys import digest, structure_key
from refcomp.te import Tensor
from refcomp.te.expr import from_index
from refcomp.te.scatters import ScatterOp
from refcomp.te.sizes import NoExample, OpenSizes
from refcomp.te.tensor import ConstantOp, PlaceholderOp


class ArrayType(NamedTuple):
    """All that tracing knows of an array."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class FunctionDefinition:
    """`function` takes a tensor for each of `inputs`, and gives a tensor or a tuple of them."""

    name: str
    inputs: Sequence[str]
    function: Callable[..., Any]


def trace_function(definition: FunctionDefinition, request: Request) -> Trace:
    """`nesting` is None if the function gives one tensor, and not a tuple.

    A function that fails on open sizes is traced on fixed ones. It then works, or its error has
    the numbers of the call.
    """
    sizes = OpenSizes()
    try:
        return settled_trace(sizes, lambda: _trace_once(definition, request, sizes))
    except RefcompError:
        if not request.changing:
            raise
    return trace_function(definition, replace(request, changing={}))


def _trace_once(definition: FunctionDefinition, request: Request, sizes: OpenSizes) -> Trace:
    name, inputs = definition.name, _placeholders(definition.inputs, request, sizes)
    try:
        returned = definition.function(*inputs)
        are_given = all(isinstance(event, Guard) for event in sizes.events)
    except NoExample:
        are_given = False
    if not are_given:
        raise UnsupportedError(f"a size in {name} depends on data; give it an upper bound")
    is_several = isinstance(returned, list | tuple)
    results = list(returned) if is_several else [returned]
    if not results or not all(isinstance(result, Tensor) for result in results):
        raise ExprError(
            f"{name} must return a tensor or a tuple of tensors, not {returned!r}. "
            "For one number, return te.compute((), lambda: ...)"
        )
    _check_scope(name, inputs, results)
    return Trace(
        inputs, results, sizes.events, nesting=[*range(len(results))] if is_several else None
    )


def _placeholders(names: Sequence[str], request: Request, sizes: OpenSizes) -> list[Tensor]:
    """Dimensions that have always had equal sizes share a variable, as fixed ones would."""
    keys: dict[Hashable, str] = {}
    inputs = []
    for number, (name, (shape, dtype)) in enumerate(zip(names, request.arrays, strict=True)):
        extents: list[Any] = [*shape]
        for axis, size in enumerate(shape):
            if (number, axis) in request.changing:
                key = keys.setdefault((request.changing[number, axis], size), f"{name}_{axis}")
                likely = likely_size(size, axis, len(shape), has_batch=False)
                extents[axis] = from_index(sizes.given(sizes.new(key, key, likely, size)))
        inputs.append(te.placeholder(extents, dtype, name))
    return inputs


def _check_scope(name: str, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    """Nothing but the arguments is left for a call to give."""
    ops = operations(results)
    known = {*inputs, *(state for op in ops for state in getattr(op, "state_placeholder", ()))}
    sizes = {var for tensor in inputs for extent in tensor.extents for var in extent.vars}
    for op in ops:
        if type(op) is PlaceholderOp and op.output(0) not in known:
            raise ExprError(
                f"{name} reads {op.name} ({op.origin}), which is neither one of its arguments nor "
                "the state of a te.scan. Pass the array, or wrap it in te.constant"
            )
        for var in (var for var in op.variables if var not in sizes):
            raise ExprError(
                f"nothing gives {var.name} a value in {name}. Take sizes from the shapes of the "
                "arguments, and pass a number that changes as an array of no dimensions"
            )


def trace_key(trace: Trace) -> str | None:
    """A digest of the definitions, the guards and the bytes of the constants.

    There is none for a schedule of the user's, nor where Python code may be run on constants.
    """
    ops = operations(trace.results)
    constants = [op.value for op in ops if isinstance(op, ConstantOp)]
    folded = {op for op in ops if isinstance(op, ConstantOp)}
    for op in ops:
        if type(op) is not PlaceholderOp and all(t.op in folded for t in op.input_tensors):
            folded.add(op)  # type: ignore[arg-type]
    if trace.schedule or any(getattr(op, "reference", None) for op in folded):
        return None
    named = [[tensor.name, *map(str, tensor.extents)] for tensor in trace.inputs]
    guards = [str(guard.condition) for guard in trace.events]
    structure = structure_key(trace.inputs, ops, trace.results)
    return digest([structure, named, guards, names_of(constants), trace.nesting])


def updated_inputs(trace: Trace) -> dict[int, int]:
    """For each result that may share the memory of an input, the number of that input.

    The result is a scatter into the input, which nothing else reads.
    """
    ops, found = operations(trace.results), {}
    for number, result in enumerate(trace.results):
        op = result.op
        if isinstance(op, ScatterOp) and (base := op.base) in trace.inputs:
            readers = [other for other in ops if base in other.input_tensors]
            if readers == [op] and base not in (*op.updates.sources, *trace.results):
                found[number] = trace.inputs.index(base)
    return found
