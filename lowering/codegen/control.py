"""Loops and calls as LLVM instructions, and the entry through which a kernel is called.

`runtime` points to the table of services that `refcomp/runtime/pool.ll` describes. Reaching them
through a pointer keeps a kernel's object code free of any symbol of ours.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir as ll
from numba.core.types.containers import Pair

from refcomp.ir.dtypes import INDEX
from refcomp.lowering.codegen.arithmetic import lanes_outside
from refcomp.lowering.codegen.primitives import (
    I1,
    I8,
    I32,
    I64,
    POINTER,
    BufferPointer,
    Builder,
    Bundle,
    Number,
    Type,
    Typed,
    Value,
    Word,
    primitive,
)

STATUS = Number(INDEX)
_LAUNCH, _CALL_PYTHON = range(2)  # positions in the table of services


@primitive("bool")
def _truth(condition: Number) -> Typed:
    return condition, lambda builder, value: value


@primitive("range", "unrolled")
def _range(name: str, *bounds: Number) -> Typed:
    """The next statement takes the bounds apart, so they stay a pair of Python's."""
    return Bundle(name, (Number(INDEX), Number(INDEX))), lambda _, *given: (I64(0), *given)[-2:]


@primitive("getiter")
def _start_loop(bounds: Bundle) -> Typed:
    """An iterator is the address of the counter, and the value at which to stop."""

    def emit(builder: Builder, values: Value) -> Value:
        counter = builder.local(I64)
        builder.store(values[0], counter)
        if bounds.role == "unrolled":
            builder.loop_entries.append(builder.block)
        return builder.record([counter, values[1]])

    return Bundle("iterator", (BufferPointer(INDEX), Number(INDEX))), emit


@primitive("iternext")
def _advance_loop(iterator: Bundle) -> Typed:
    def emit(builder: Builder, state: Value) -> Value:
        counter, stop = (builder.extract_value(state, position) for position in range(2))
        value = builder.load(counter, typ=I64)
        builder.store(builder.add(value, I64(1), flags=["nsw"]), counter)
        return value, builder.icmp_signed("<", value, stop)

    return Pair(Number(INDEX), Number("bool")), emit


def mark_unrolled_loops(builder: Builder) -> None:
    """Ask LLVM to unroll. The request goes on each branch back to the head of the loop."""
    module = builder.module
    for entry in builder.loop_entries:
        (head,) = entry.terminator.operands
        request = module.add_metadata(["llvm.loop.unroll.full"])
        identity = ll.MDValue(module, [], name=str(len(module.metadata)))
        identity.operands = (identity, request)
        for block in builder.function.blocks:
            if block is not entry and head in block.terminator.operands:
                block.terminator.set_metadata("llvm.loop", identity)


@primitive("more")
def _more(*members: Type) -> Typed:
    return Bundle("more", members), lambda builder, *values: builder.record(values)


def _flatten(builder: Builder, values: Sequence[Value]) -> Iterator[Value]:
    pending = list(reversed(values))
    while pending:
        value = pending.pop()
        if isinstance(value.type, ll.LiteralStructType):
            pending += [builder.extract_value(value, n) for n in reversed(range(len(value.type)))]
        else:
            yield value


@primitive("call")
def _call(function: Word, *arguments: Type) -> Typed:
    def emit(builder: Builder, _: Value, *values: Value) -> Value:
        return builder.call(builder.module.globals[function.text], list(_flatten(builder, values)))

    return STATUS, emit


def _service(builder: Builder, runtime: Value, position: int, *args: Value) -> Value:
    signature = ll.FunctionType(I32, [arg.type for arg in args])
    service = builder.load(builder.element(runtime, POINTER, position), typ=signature.as_pointer())
    return builder.sext(builder.call(service, args), I64)


def _define(module: Any, name: str, *parameters: Any) -> tuple[Builder, Any]:
    function = ll.Function(module, ll.FunctionType(I32, parameters), name)
    function.attributes.add("nounwind")
    return Builder(function.append_basic_block()), function.args


@primitive("parallel")
def _parallel(runtime: BufferPointer, function: Word, *arguments: Type) -> Typed:
    """Hand the pool a task, `int32 task(closure, start, stop)`, that calls `function`."""

    def emit(
        builder: Builder, table: Value, _: Value, start: Value, stop: Value, *rest: Value
    ) -> Value:
        captured = builder.record(rest)
        closure = builder.local(captured.type)
        builder.store(captured, closure)
        module = builder.module
        task, (given, *bounds) = _define(module, f"{function.text}.task", POINTER, I64, I64)
        task.function.linkage = "internal"
        unpacked = _flatten(task, [task.load(given, typ=captured.type)])
        task.ret(task.trunc(task.call(module.globals[function.text], [*bounds, *unpacked]), I32))
        return _service(builder, table, _LAUNCH, task.function, closure, start, stop)

    return STATUS, emit


@primitive("call_packed")
def _call_packed(runtime: BufferPointer, description: Word, *arguments: Type) -> Typed:
    def emit(builder: Builder, table: Value, _: Value, *packed: Value) -> Value:
        values = list(_flatten(builder, packed))
        slots = builder.local(ll.ArrayType(I64, len(values)))
        for position, value in enumerate(values):
            value = builder.zext(value, I8) if value.type == Number("bool").llvm else value
            builder.store(value, builder.element(slots, I64, position))
        data = bytearray(description.text.encode() + b"\0")
        name = builder.module.get_unique_name("callee.description")
        text = ll.GlobalVariable(builder.module, ll.ArrayType(I8, len(data)), name)
        text.linkage, text.global_constant = "private", True
        text.initializer = ll.Constant(text.value_type, data)
        return _service(builder, table, _CALL_PYTHON, text, slots)

    return STATUS, emit


@primitive("bad_index")
def _bad_index(
    runtime: BufferPointer, status: Number, text: Word, mask: Number, *parts: Number
) -> Typed:
    tell, at = _call_packed(runtime, text)[1], parts[0]

    def emit(
        builder: Builder, table: Value, own: Value, _: Value, on: Value, *values: Value
    ) -> Value:
        if at.lanes > 1:
            bad = lanes_outside(builder, at, values[0], values[1], on)
            lane = builder.cttz(builder.bitcast(bad, ll.IntType(at.lanes)), I1(0))
            pairs = zip(parts, values, strict=True)
            values = tuple(builder.extract_element(x, lane) if n.lanes > 1 else x for n, x in pairs)
        told = tell(builder, table, None, *values)
        return builder.select(builder.icmp_signed("==", told, I64(0)), own, told)

    return STATUS, emit


def define_entry(function: Any, symbol: str) -> None:
    """Define `int32 symbol(int64 *slots, runtime)`, which unpacks the arguments of `function`."""
    builder, (slots, runtime) = _define(function.module, symbol, POINTER, POINTER)
    values = [
        builder.load(builder.element(slots, I64, position), typ=parameter.type)
        for position, parameter in enumerate(function.args[1:])
    ]
    builder.ret(builder.trunc(builder.call(function, [runtime, *values]), I32))
