"""The plain C entry of an exported function, as LLVM instructions.

    int32_t NAME_run(parameters..., sizes...);
    const char *NAME_error(int32_t status);

It checks what can be known of bare pointers, fills each kernel's slots from tables, and hands the
steps to the thread pool.
"""

from functools import reduce
from itertools import accumulate
from typing import Any

from llvmlite import ir as ll
from numba.core.cgutils import for_range

from refcomp.ir import dtypes
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Buffer, Function
from refcomp.lowering.codegen.exports.checks import (
    Checker,
    constant_array,
    constant_text,
    describe,
)
from refcomp.lowering.codegen.exports.routines import ARENA, WEIGHTS, Routine
from refcomp.lowering.codegen.primitives import (
    I1,
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    Builder,
    Number,
    Value,
)
from refcomp.runtime.formats.descriptions import entry_parameters
from refcomp.runtime.kernel import OUT_OF_MEMORY
from refcomp.runtime.memory import ALIGNMENT
from refcomp.runtime.pool import STANDALONE_ENTRY

_NULL = ll.Constant(POINTER, None)
_KERNEL = ll.FunctionType(I32, [POINTER, POINTER])

Values = dict[Any, Value]


def parameter_type(param: Buffer | Var) -> Any:
    """A buffer is a pointer, and every integer has 64 bits."""
    if isinstance(param, Buffer):
        return POINTER
    return Number(param.dtype).llvm if dtypes.is_float(param.dtype) else I64


def define_entry(module: Any, routine: Routine, weights: Value, messages: list[str]) -> Any:
    """Define NAME_run, and add the meaning of each status to `messages`."""
    function = routine.function
    parameters = entry_parameters(function)
    types = [parameter_type(param) for param in parameters]
    builder = Checker(module, f"{function.name}_run", types, messages)
    values: Values = dict(zip(parameters, builder.function.args, strict=True))
    _check_scalars(builder, function, values)
    lengths = _check_buffers(builder, function, values)
    shared = _check_overlaps(builder, function, values, lengths)

    # An input that is also an output is copied, since a kernel assumes that nothing overlaps.
    copied = {b: builder.select(same, lengths[b], I64(0)) for b, same in shared.items()}
    rooms = [_rounded_up(builder, length) for length in copied.values()]
    *starts, total = accumulate(rooms, builder.add, initial=I64(routine.arena_bytes))
    spare = _spare_arena(module) if routine.arena_bytes else None
    block = _obtain(builder, total, spare)
    for (buffer, length), start in zip(copied.items(), starts, strict=True):
        copy = builder.element(block, I8, start)
        _copy(builder, copy, values[buffer], length)
        values[buffer] = builder.select(shared[buffer], copy, values[buffer])

    values |= {WEIGHTS: weights, ARENA: block}
    status = _run_steps(builder, routine, values)
    for output, (region, offset), size in routine.copies:
        _copy(builder, values[output], builder.element(values[region], I8, offset), I64(size))
    builder.external("free", VOID, _exchange(builder, spare, block) if spare else block)
    builder.ret(status)
    return builder.function


def define_error(module: Any, name: str, messages: list[str]) -> Any:
    """Define NAME_error."""
    texts = ["out of memory", "no error", *messages, "unknown status"]
    table = constant_array(module, "messages", POINTER, [constant_text(module, t) for t in texts])
    function = ll.Function(module, ll.FunctionType(POINTER, [I32]), f"{name}_error")
    function.attributes.add("nounwind")
    builder = Builder(function.append_basic_block())
    position = builder.sub(builder.sext(function.args[0], I64), I64(OUT_OF_MEMORY))
    position = builder.intrinsic("umin", position, I64(len(texts) - 1))
    builder.ret(builder.load(builder.element(table, POINTER, position), typ=POINTER))
    return function


def _check_scalars(builder: Checker, function: Function, values: Values) -> None:
    for var, value in values.items():
        if isinstance(var, Var) and not dtypes.is_float(var.dtype):
            is_size = var in function.sizes
            least, most = (0, dtypes.MAX_SIZE) if is_size else dtypes.integer_range(var.declared)
            if most - least < 2**63:
                builder.fail_if(
                    builder.icmp_unsigned(">", builder.sub(value, I64(least)), I64(most - least)),
                    f"{var.name} of {function.name} must be from {least} to {most}",
                )


def _check_buffers(builder: Checker, function: Function, values: Values) -> Values:
    """The length of each buffer in bytes."""
    lengths: Values = {}
    for position, buffer in enumerate(function.params):
        if isinstance(buffer, Buffer):
            itemsize, what = dtypes.itemsize(buffer.dtype), describe(function, position)
            extents = [builder.extent(extent, values) for extent in buffer.extents]
            lengths[buffer] = reduce(builder.mul, extents, I64(itemsize))
            needed = builder.icmp_unsigned("!=", lengths[buffer], I64(0))
            builder.fail_if(
                builder.and_(needed, builder.is_null(values[buffer])), f"{what} is a null pointer"
            )
            excess = builder.urem(builder.ptrtoint(values[buffer], I64), I64(itemsize))
            builder.fail_if(
                builder.icmp_unsigned("!=", excess, I64(0)), f"{what} is not aligned for its dtype"
            )
    return lengths


def _check_overlaps(
    builder: Checker, function: Function, values: Values, lengths: Values
) -> Values:
    """For each input that may be the very array of an output, whether it is."""
    starts = {buffer: builder.ptrtoint(values[buffer], I64) for buffer in lengths}
    ends = {buffer: builder.add(starts[buffer], length) for buffer, length in lengths.items()}
    shared: Values = {}
    for output in function.outputs:
        overlaps = I1(0)
        for other in (buffer for buffer in lengths if buffer is not output):
            first = builder.intrinsic("umax", starts[output], starts[other])
            last = builder.intrinsic("umin", ends[output], ends[other])
            meets = builder.icmp_unsigned("<", first, last)
            if (other, output) in function.in_place:
                same = builder.icmp_unsigned("==", starts[output], starts[other])
                if (other, output) not in function.updated:
                    shared[other] = builder.or_(shared.get(other, I1(0)), same)
                meets = builder.and_(meets, builder.not_(same))
            overlaps = builder.or_(overlaps, meets)
        what = describe(function, function.params.index(output))
        builder.fail_if(overlaps, f"{what} is an output, and overlaps another argument in memory")
    return shared


def _rounded_up(builder: Builder, length: Value) -> Value:
    return builder.and_(builder.add(length, I64(ALIGNMENT - 1)), I64(-ALIGNMENT))


def _copy(builder: Builder, target: Value, source: Value, length: Value) -> None:
    types = [POINTER, POINTER, I64]
    builder.intrinsic("memcpy", target, source, length, I1(0), result=VOID, of=types)


def _spare_arena(module: Any) -> Value:
    """Where one call leaves its arena for the next, which is then spared the page faults."""
    spare = ll.GlobalVariable(module, I64, "spare_arena")
    spare.linkage, spare.initializer = "internal", I64(0)
    return spare


def _exchange(builder: Builder, spare: Value, block: Value) -> Value:
    before = builder.atomic_rmw("xchg", spare, builder.ptrtoint(block, I64), "acq_rel")
    return builder.inttoptr(before, POINTER)


def _obtain(builder: Checker, size: Value, spare: Value) -> Value:
    """A block of `size` bytes, or null for none."""
    cell = builder.local(POINTER)
    builder.store(kept := _exchange(builder, spare, _NULL) if spare else _NULL, cell)
    with builder.if_then(
        builder.and_(builder.is_null(kept), builder.icmp_unsigned(">", size, I64(0)))
    ):
        block = builder.external("aligned_alloc", POINTER, I64(ALIGNMENT), size)
        builder.store(block, cell)
        with builder.if_then(builder.is_null(block), likely=False):
            builder.ret(I32(OUT_OF_MEMORY))
    return builder.load(cell, typ=POINTER)


def _word(builder: Builder, value: Value) -> Value:
    if isinstance(value.type, ll.PointerType):
        return builder.ptrtoint(value, I64)
    as_integer = I32 if value.type == ll.FloatType() else I64
    return builder.zext(builder.bitcast(value, as_integer), I64)


def _run_steps(builder: Checker, routine: Routine, values: Values) -> Value:
    """Loops over tables keep this short, however many kernels a model has."""
    module, launches = builder.module, routine.launches
    places = [place for launch in launches for place in launch.places]
    bases = builder.local(ll.ArrayType(I64, len(values)))
    for position, value in enumerate(values.values()):
        builder.store(_word(builder, value), builder.element(bases, I64, position))

    def look_up(name: str, entries: list[Any], at: Value, element: Any = I64) -> Value:
        table = constant_array(module, name, element, entries)
        return builder.load(builder.element(table, element, at), typ=element)

    numbers = {region: position for position, region in enumerate(values)}
    slots = builder.local(ll.ArrayType(I64, len(places)))
    with for_range(builder, I64(len(places))) as loop:
        region = look_up("regions", [numbers[place.region] for place in places], loop.index)
        offset = look_up("offsets", [place.offset for place in places], loop.index)
        base = builder.load(builder.element(bases, I64, region), typ=I64)
        builder.store(builder.add(base, offset), builder.element(slots, I64, loop.index))

    kernels = [
        module.globals.get(launch.symbol) or ll.Function(module, _KERNEL, launch.symbol)
        for launch in launches
    ]
    firsts = list(accumulate((len(launch.places) for launch in launches), initial=0))
    step = ll.LiteralStructType([POINTER, POINTER])
    steps = builder.local(ll.ArrayType(step, len(launches)))
    with for_range(builder, I64(len(launches))) as loop:
        own_slots = builder.element(slots, I64, look_up("firsts", firsts, loop.index))
        record = builder.record([look_up("kernels", kernels, loop.index, POINTER), own_slots])
        builder.store(record, builder.element(steps, step, loop.index))

    reached, no_times, usual_threads = builder.local(I64), (_NULL, I32(0)), I64(0)
    arguments = steps, I64(len(launches)), reached, *no_times, usual_threads
    status = builder.external(STANDALONE_ENTRY, I32, *arguments)
    counts = (len(launch.messages) for launch in launches)
    earlier = list(accumulate(counts, initial=len(builder.messages)))
    builder.messages += [message for launch in launches for message in launch.messages]
    shift = look_up("statuses", earlier, builder.load(reached, typ=I64), I32)
    return builder.select(
        builder.icmp_signed(">", status, I32(0)), builder.add(status, shift), status
    )
