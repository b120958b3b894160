"""The entry by which tvm-ffi calls an exported function, as LLVM instructions.

    int __tvm_ffi_NAME(void *handle, const TVMFFIAny *args, int32_t count, TVMFFIAny *result);

It checks each DLTensor against its parameter, reads the sizes from the shapes, and calls the plain
entry. The layouts are those of tvm/ffi/c_api.h and dlpack.h.
"""

from typing import Any

from llvmlite import ir as ll

from refcomp.ir import dtypes
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Buffer, Function
from refcomp.lowering.codegen.exports.entries import parameter_type
from refcomp.lowering.codegen.exports.status_checks import Checker, constant_text, describe
from refcomp.lowering.codegen.primitives import I1, I8, I32, I64, POINTER, VOID, Value
from refcomp.runtime import host
from refcomp.runtime.dlpack import packed_type
from refcomp.runtime.formats.descriptions import entry_parameters
from refcomp.runtime.kernel import OUT_OF_MEMORY

_ANY_BYTES, _ANY_VALUE = 16, 8
_INT, _BOOL, _FLOAT, _TENSOR_POINTER, _TENSOR_OBJECT = 1, 2, 3, 7, 70
_OBJECT_HEADER = 24
_DATA, _DEVICE, _RANK, _DTYPE, _SHAPE, _STRIDES, _BYTE_OFFSET = 0, 8, 16, 20, 24, 32, 40
_CPU = 1
_SAFE_CALL = (POINTER, POINTER, I32, POINTER)
_SET_ERROR = ll.FunctionType(VOID, [POINTER, POINTER])


def define_unpacking(module: Any, function: Function, entry: Any, messages: list[str]) -> Any:
    """Define `int32 unpack(args, count)`, which calls `entry` and returns a status."""
    builder = Checker(module, "unpack", (POINTER, I32), messages)
    builder.function.linkage = "internal"
    (args, count), params = builder.function.args, function.params
    builder.fail_if(
        builder.icmp_signed("!=", count, I32(len(params))),
        f"{function.name} takes {len(params)} arguments "
        f"({', '.join(param.name for param in params)}), outputs included",
    )
    values: dict[Any, Value] = {}
    shapes: dict[int, list[Value]] = {}
    for position, param in enumerate(params):
        given = builder.element(args, I8, position * _ANY_BYTES)
        what = describe(function, position)
        if isinstance(param, Var):
            values[param] = _scalar(builder, given, param, what)
        else:
            values[param], shapes[position] = _tensor(builder, given, param, what)
    dimensions = [
        (position, extent, length)
        for position, shape in shapes.items()
        for extent, length in zip(params[position].extents, shape, strict=True)  # type: ignore[union-attr]
    ]
    for _, extent, length in dimensions:
        if isinstance(extent, Var):
            values.setdefault(extent, length)
    for position, extent, length in dimensions:
        builder.fail_if(
            builder.icmp_signed("!=", length, builder.extent(extent, values)),
            f"{describe(function, position)} must have the shape {params[position].extents}",  # type: ignore[union-attr]
        )
    builder.ret(builder.call(entry, [values[param] for param in entry_parameters(function)]))
    return builder.function


def define_safe_call(module: Any, name: str, unpack: Any, explain: Any) -> None:
    """Define the entry, and offer it as the library's main one."""
    builder = Checker(module, f"__tvm_ffi_{name}", _SAFE_CALL, [])
    _, args, count, _ = builder.function.args
    status = builder.call(unpack, [args, count])
    with builder.if_then(builder.icmp_signed("==", status, I32(0))):
        builder.ret(status)
    # Looked up only now, so that the library neither links to tvm-ffi nor must be loaded after it.
    set_error = _look_up(builder, "TVMFFIErrorSetRaisedFromCStr")
    with builder.if_then(builder.not_(builder.is_null(set_error))):
        kinds = (constant_text(module, kind) for kind in ("MemoryError", "ValueError"))
        kind = builder.select(builder.icmp_signed("==", status, I32(OUT_OF_MEMORY)), *kinds)
        set_error.type = _SET_ERROR.as_pointer()
        builder.call(set_error, [kind, builder.call(explain, [status])])
    builder.ret(I32(-1))
    if name != "main":  # Of several weak definitions, a linker keeps the first.
        main = Checker(module, "__tvm_ffi_main", _SAFE_CALL, [])
        main.function.linkage = "weak"
        main.ret(main.call(builder.function, main.function.args))


def _look_up(builder: Checker, name: str) -> Value:
    """The address of one of tvm-ffi's functions, or null."""
    module = builder.module
    wanted, system = constant_text(module, name), host.system_of(module.triple)
    if system == "windows":
        library = builder.external("GetModuleHandleA", POINTER, constant_text(module, "tvm_ffi"))
        return builder.external("GetProcAddress", POINTER, library, wanted)
    anywhere = builder.inttoptr(I64(-2 if system == "macos" else 0), POINTER)  # RTLD_DEFAULT
    return builder.external("dlsym", POINTER, anywhere, wanted)


def _tag_is(builder: Checker, given: Value, *tags: int) -> Value:
    tag, found = builder.field(given, 0, I32), I1(0)
    for wanted in tags:
        found = builder.or_(found, builder.icmp_signed("==", tag, I32(wanted)))
    return found


def _scalar(builder: Checker, given: Value, var: Var, what: str) -> Value:
    tags = (_INT, _BOOL, _FLOAT) if dtypes.is_float(var.dtype) else (_INT, _BOOL)
    wrong = builder.not_(_tag_is(builder, given, *tags))
    builder.fail_if(wrong, f"{what} must be a number that fits {var.declared}")
    integer = builder.field(given, _ANY_VALUE, I64)
    if not dtypes.is_float(var.dtype):
        return integer
    double = ll.DoubleType()
    number = builder.select(
        _tag_is(builder, given, _FLOAT),
        builder.field(given, _ANY_VALUE, double),
        builder.sitofp(integer, double),
    )
    return builder.fptrunc(number, parameter_type(var))


def _tensor(builder: Checker, given: Value, buffer: Buffer, what: str) -> tuple[Value, list[Value]]:
    """The address of the data, and the shape."""
    pointer = builder.field(given, _ANY_VALUE, POINTER)
    wrong = builder.not_(_tag_is(builder, given, _TENSOR_POINTER, _TENSOR_OBJECT))
    builder.fail_if(builder.or_(wrong, builder.is_null(pointer)), f"{what} must be a tensor")
    header = builder.select(_tag_is(builder, given, _TENSOR_OBJECT), I64(_OBJECT_HEADER), I64(0))
    tensor, rank = builder.element(pointer, I8, header), len(buffer.extents)

    def expect(offset: int, value: int, message: str) -> None:
        differs = builder.icmp_signed("!=", builder.field(tensor, offset, I32), I32(value))
        builder.fail_if(differs, f"{what} {message}")

    expect(_DEVICE, _CPU, "must be on the CPU")
    if (packed := packed_type(buffer.dtype)) is None:
        builder.fail_if(I1(1), f"{what} has a byte for each {buffer.dtype}, which DLPack packs")
    expect(_DTYPE, packed or 0, f"must have dtype {buffer.dtype}")
    expect(_RANK, rank, f"must have the rank of {buffer.extents}")

    lengths, strides = (builder.field(tensor, at, POINTER) for at in (_SHAPE, _STRIDES))
    shape = [builder.field(lengths, 8 * axis, I64) for axis in range(rank)]
    with builder.if_then(builder.not_(builder.is_null(strides))):
        size, gapped = I64(1), I1(0)
        for axis in reversed(range(rank)):
            differs = builder.icmp_signed("!=", builder.field(strides, 8 * axis, I64), size)
            matters = builder.icmp_signed(">", shape[axis], I64(1))
            gapped = builder.or_(gapped, builder.and_(differs, matters))
            size = builder.mul(size, shape[axis])
        gapped = builder.and_(gapped, builder.icmp_signed("!=", size, I64(0)))
        builder.fail_if(gapped, f"{what} is not contiguous in row-major order")
    data = builder.field(tensor, _DATA, POINTER)
    return builder.element(data, I8, builder.field(tensor, _BYTE_OFFSET, I64)), shape
