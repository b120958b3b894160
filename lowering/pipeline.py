"""The whole lowering, step by step. Each pass is a pure function from loop IR to loop IR.

`lower` is `to_loops` and then the default passes. `prepare` then runs the passes for a CPU.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from refcomp.ir.algebra import Facts
from refcomp.ir.statements import Buffer, Function, If, replace_buffers
from refcomp.lowering import parameters
from refcomp.lowering.bounds import Bounds, infer_bounds
from refcomp.lowering.custom_passes import Pass, vetted
from refcomp.lowering.gpu.barriers import merge_barriers
from refcomp.lowering.gpu.unbinding import run_threads_as_loops
from refcomp.lowering.gpu.virtual import interleave_virtual_threads
from refcomp.lowering.inlining import inline_stages
from refcomp.lowering.nests import build_nests
from refcomp.lowering.out_of_range import check_ranges
from refcomp.lowering.passes.allocations import place_allocations
from refcomp.lowering.passes.approximate_math import approximate_math
from refcomp.lowering.passes.flatten import flatten_indices
from refcomp.lowering.passes.instructions import (
    fuse_dot_products,
    fuse_multiply_add,
    select_against_constants,
    spell_out_dot_products,
)
from refcomp.lowering.passes.loop_kinds import settle_loop_kinds
from refcomp.lowering.passes.masked_tiles import skip_masked_tiles
from refcomp.lowering.passes.masks import mask_conditionals
from refcomp.lowering.passes.narrow_types import emulate_narrow_types
from refcomp.lowering.passes.simplify import simplify_statements
from refcomp.lowering.passes.small_launches import keep_small_loops_serial
from refcomp.lowering.passes.spare_lanes import unmask_spare_lanes
from refcomp.lowering.passes.tails import separate_tails
from refcomp.lowering.passes.trim import trim_loops
from refcomp.lowering.passes.unswitch import unswitch_vectors
from refcomp.lowering.passes.vector_widths import round_vector_widths
from refcomp.lowering.passes.vectorize import vectorize_loops
from refcomp.lowering.prefetches import insert_prefetches
from refcomp.lowering.reduction_order import check_order
from refcomp.lowering.subscript_checks import check_subscripts
from refcomp.lowering.target import Target
from refcomp.te import Schedule, Tensor
from refcomp.te.tensor import ConstantOp

# What `rc.lower` shows and the interpreter runs is the result of these.
DEFAULT_PASSES: tuple[Pass, ...] = (
    simplify_statements,
    separate_tails,
    trim_loops,
    simplify_statements,
)


def native_passes(target: Target, strict: bool) -> list[Pass]:
    """The passes that follow the default ones, on the way to a CPU's code."""
    widths = partial(round_vector_widths, vector_bytes=target.vector_bytes)
    vectorize = partial(vectorize_loops, vector_bytes=target.vector_bytes)
    return [
        run_threads_as_loops,
        settle_loop_kinds,
        skip_masked_tiles,
        *([] if strict else [fuse_multiply_add]),
        select_against_constants,
        partial(emulate_narrow_types, converts_halves=target.converts_halves),
        *([] if strict else [approximate_math]),
        fuse_dot_products if target.traits.uses_llvm else spell_out_dot_products,
        *([unswitch_vectors] if target.traits.uses_llvm else []),
        mask_conditionals,
        unmask_spare_lanes,
        keep_small_loops_serial,
        # A C compiler makes its own vectors.
        *([widths, flatten_indices, vectorize] if target.traits.uses_llvm else [flatten_indices]),
        place_allocations,
    ]


def to_loops(
    schedule: Schedule, args: Sequence[Any], name: str = "main", strict: bool = False
) -> tuple[Function, Bounds]:
    """The loops that `schedule` describes, before any pass, and the bounds behind them."""
    parameters.check_arguments(schedule, args)
    if strict:
        check_order(schedule)
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    outputs = [tensor for tensor in tensors if parameters.is_output(tensor)]
    buffers = {tensor: Buffer(tensor.name, tensor.extents, tensor.dtype) for tensor in tensors}
    signature = _signature(name, schedule, args, buffers)
    facts = Facts(signature.sizes)

    # 1. Make every read safe, and put each inlined stage into its readers.
    schemes, assertions = check_ranges(schedule.schemes, facts)
    schemes, stored = parameters.with_whole_copies(schemes, outputs, schedule.substitutes)
    schemes = inline_stages(schemes)

    # 2. Find where each stage is computed, and which part of it.
    at_root = [op for op in schedule.outputs if op in schemes and not schemes[op].attachment]
    for assertion in assertions:
        facts = facts.assuming(assertion.condition)
    bounds = infer_bounds(schemes, [*(tensor.op for tensor in stored.values()), *at_root], facts)

    # 3. Write the loops.
    read = dict.fromkeys(t for s in bounds.skeletons.values() for t in s.scheme.op.input_tensors)
    constants = {
        tensor: (Buffer(tensor.name, tensor.extents, tensor.dtype), tensor.op.value)
        for tensor in read
        if isinstance(tensor.op, ConstantOp) and tensor not in buffers
    }
    given = {stored.get(tensor, tensor): buffer for tensor, buffer in buffers.items()}
    given |= {tensor: pair[0] for tensor, pair in constants.items()}
    body = insert_prefetches(build_nests(bounds, given), facts, bounds, given)
    body = merge_barriers(interleave_virtual_threads(body))
    function = replace(signature, body=(*assertions, *body), constants=tuple(constants.values()))
    parameters.check_variables(function)
    return function, bounds


def _signature(
    name: str, schedule: Schedule, args: Sequence[Any], buffers: dict[Tensor, Buffer]
) -> Function:
    """The function with no body yet."""
    tensors = list(buffers)
    in_place = parameters.in_place_pairs(schedule, tensors)
    updated = parameters.updated_pairs(schedule, tensors)
    return Function(
        name,
        params=tuple(buffers[arg] if isinstance(arg, Tensor) else arg.symbol for arg in args),
        outputs=tuple(buffers[tensor] for tensor in tensors if parameters.is_output(tensor)),
        body=(),
        in_place=tuple((buffers[a], buffers[b]) for a, b in in_place),
        updated=tuple((buffers[a], buffers[b]) for a, b in updated),
    )


def with_variants(
    schedule: Schedule, args: Sequence[Any], name: str = "main", strict: bool = False
) -> Function:
    """`to_loops`, with an `if` on the sizes for each variant that the schedule has."""
    function, _ = to_loops(schedule, args, name, strict)
    for condition, variant in reversed(schedule.variants):
        other, _ = to_loops(variant, args, name, strict)
        same = {id(array): buffer for buffer, array in function.constants}
        pairs = zip(other.params, function.params, strict=True)
        buffers = {theirs: ours for theirs, ours in pairs if isinstance(theirs, Buffer)}
        buffers |= {buffer: same[id(array)] for buffer, array in other.constants}
        body = If(condition, replace_buffers(other.body, buffers), function.body)  # type: ignore[arg-type]
        function = replace(function, body=(body,))
    return function


def run_passes(function: Function, passes: Sequence[Pass]) -> Function:
    for step in passes:
        function = step(function)
    return function


def common_passes(passes: Sequence[Pass] | None) -> Sequence[Pass]:
    """What runs when a user asks for `passes`, or for nothing in particular."""
    return DEFAULT_PASSES if passes is None else vetted(passes, trusted=DEFAULT_PASSES)


def lower(
    schedule: Schedule,
    args: Sequence[Any],
    name: str = "main",
    strict: bool = False,
    passes: Sequence[Pass] | None = None,
) -> Function:
    """The loop IR of a schedule, the same for every target."""
    return run_passes(with_variants(schedule, args, name, strict), common_passes(passes))


def admit(function: Function, passes: Sequence[Pass] | None = None) -> Function:
    """A hand-written function, made as safe to run as a lowered one."""
    parameters.check_variables(function)
    return run_passes(check_subscripts(function), common_passes(passes))


def prepare(function: Function, target: Target, strict: bool = False) -> Function:
    """Lowered IR in the form that a CPU's code generator takes: flat, masked, with vectors."""
    return run_passes(function, native_passes(target, strict))
