"""The plain C entry of an exported function, as LLVM instructions.

    int32_t NAME_run(parameters..., sizes...);
    const char *NAME_error(int32_t status);

It checks what can be known of bare pointers, fills the kernel's slots, and hands it to the thread
pool.
"""

from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir as ll

from refcomp.ir import dtypes
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Buffer, Function
from refcomp.lowering.codegen.exports.routines import Routine
from refcomp.lowering.codegen.exports.status_checks import (
    Checker,
    constant_array,
    constant_data,
    constant_text,
    describe,
)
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
from refcomp.runtime.aligned_arrays import ALIGNMENT
from refcomp.runtime.formats.descriptions import entry_parameters
from refcomp.runtime.kernel import OUT_OF_MEMORY, slot_order
from refcomp.runtime.pool import STANDALONE_ENTRY

_NULL = ll.Constant(POINTER, None)
_KERNEL = ll.FunctionType(I32, [POINTER, POINTER])

Values = dict[Any, Value]


def parameter_type(param: Buffer | Var) -> Any:
    """A buffer is a pointer, and every integer has 64 bits."""
    if isinstance(param, Buffer):
        return POINTER
    return Number(param.dtype).llvm if dtypes.is_float(param.dtype) else I64


def define_entry(module: Any, routine: Routine, messages: list[str]) -> Any:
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
    *starts, total = accumulate(rooms, builder.add, initial=I64(0))
    block = _obtain(builder, total)
    aligned = builder.inttoptr(_rounded_up(builder, builder.ptrtoint(block, I64)), POINTER)
    for (buffer, length), start in zip(copied.items(), starts, strict=True):
        copy = builder.element(aligned, I8, start)
        _copy(builder, copy, values[buffer], length)
        values[buffer] = builder.select(shared[buffer], copy, values[buffer])

    for buffer, array in function.constants:
        data = np.asarray(array, buffer.dtype).tobytes()
        values[buffer] = constant_data(module, "constant", data)
        values[buffer].align = ALIGNMENT
    status = _launch(builder, routine, values)
    builder.external("free", VOID, block)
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


def _obtain(builder: Checker, size: Value) -> Value:
    """A block that holds `size` bytes from its first cache line on, or null for none."""
    cell = builder.local(POINTER, _NULL)
    with builder.if_then(builder.icmp_unsigned(">", size, I64(0))):
        block = builder.external("malloc", POINTER, builder.add(size, I64(ALIGNMENT)))
        builder.store(block, cell)
        with builder.if_then(builder.is_null(block), likely=False):
            builder.ret(I32(OUT_OF_MEMORY))
    return builder.load(cell, typ=POINTER)


def _word(builder: Builder, value: Value) -> Value:
    if isinstance(value.type, ll.PointerType):
        return builder.ptrtoint(value, I64)
    as_integer = I32 if value.type == ll.FloatType() else I64
    return builder.zext(builder.bitcast(value, as_integer), I64)


def _launch(builder: Checker, routine: Routine, values: Values) -> Value:
    """Call the kernel, and give its status as one of the entry's."""
    held = slot_order(routine.function)
    slots = builder.local(ll.ArrayType(I64, len(held)))
    for position, each in enumerate(held):
        builder.store(_word(builder, values[each]), builder.element(slots, I64, position))
    step = builder.local(ll.ArrayType(POINTER, 2))
    for position, field in enumerate((ll.Function(builder.module, _KERNEL, routine.symbol), slots)):
        builder.store(field, builder.element(step, POINTER, position))
    reached, no_times, usual_threads = builder.local(I64), (_NULL, I32(0)), I64(0)
    arguments = step, I64(1), reached, *no_times, usual_threads
    status = builder.external(STANDALONE_ENTRY, I32, *arguments)
    shift = I32(len(builder.messages))
    builder.messages += routine.messages
    return builder.select(
        builder.icmp_signed(">", status, I32(0)), builder.add(status, shift), status
    )
