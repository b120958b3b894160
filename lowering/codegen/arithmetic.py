"""The IR's operations and casts as LLVM instructions, alike for scalars and vectors.

No instruction may assume that NaN or overflow is absent, and each case that LLVM leaves undefined
(a zero divisor, a long shift, a float out of range) is selected away.
"""

from collections.abc import Callable

from llvmlite import ir as ll

from refcomp.ir import dtypes
from refcomp.ir.dtypes import INDEX, is_float
from refcomp.ir.operations import DIVISIONS, LIBRARY_MATH
from refcomp.lowering.codegen.primitives import (
    I1,
    I32,
    I64,
    Builder,
    Number,
    SubscriptSpan,
    Typed,
    Value,
    Word,
    constant,
    integers,
    primitive,
    shaped,
)

# Python's name for an operator, with the instructions for integers and for floats.
_INSTRUCTIONS = {
    "add": ("add", "fadd"),
    "sub": ("sub", "fsub"),
    "mul": ("mul", "fmul"),
    "truediv": ("", "fdiv"),
    "neg": ("", "fneg"),
    "and_": ("and_", ""),
    "or_": ("or_", ""),
    "xor": ("xor", ""),
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_INTRINSICS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
    **{"round": "rint", "fma": "fmuladd", "popcount": "ctpop"},
}
_CONVERSIONS = (INDEX, "float16", "float32", "float64", *dtypes.SIGNED[2:], *dtypes.UNSIGNED[2:])


def _like(number: Number, dtype: str = "") -> Number:
    return Number(dtype or number.dtype, number.lanes)


def _signed(number: Number) -> bool:
    return dtypes.integer_range(number.dtype)[0] < 0


def _compare(builder: Builder, number: Number, symbol: str, a: Value, b: Value) -> Value:
    b = b if isinstance(b, ll.Value) else constant(a.type, b)
    if is_float(number.dtype):
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)
    return (builder.icmp_signed if _signed(number) else builder.icmp_unsigned)(symbol, a, b)


def _broadcasting(typing: Callable[..., Typed]) -> Callable[..., Typed]:
    """A primitive for operands of one type, as one that also takes scalars and plain numbers."""

    def common(name: str, *operands: Number) -> Typed:
        typed = (x.dtype for x in operands if x.dtype not in (INDEX, "float64"))  # not literals
        number = Number(next(typed, operands[0].dtype), max(x.lanes for x in operands))
        result, emit = typing(name, number)

        def widened(builder: Builder, value: Value) -> Value:
            if value.type == number.llvm:
                return value
            if isinstance(value, ll.Constant):
                return constant(number.llvm, value.constant)
            return builder.splat(value, number.lanes)

        return result, lambda builder, *args: emit(builder, *[widened(builder, x) for x in args])

    return common


@primitive(*_INSTRUCTIONS, "invert")
@_broadcasting
def _instruction(name: str, number: Number) -> Typed:
    if name == "invert":
        return _like(number), lambda builder, a: builder.xor(a, constant(a.type, -1))
    if name == "neg" and not is_float(number.dtype):
        return _like(number), lambda builder, a: builder.sub(constant(a.type, 0), a)
    return _like(number), getattr(Builder, _INSTRUCTIONS[name][is_float(number.dtype)])


@primitive(*_COMPARISONS)
@_broadcasting
def _comparison(name: str, number: Number) -> Typed:
    symbol = _COMPARISONS[name]
    return _like(number, "bool"), lambda builder, a, b: _compare(builder, number, symbol, a, b)


@primitive(*_INTRINSICS)
@_broadcasting
def _intrinsic(name: str, number: Number) -> Typed:
    return _like(number), lambda builder, *args: builder.intrinsic(_INTRINSICS[name], *args)


@primitive("abs")
def _absolute(number: Number) -> Typed:
    def emit(builder: Builder, a: Value) -> Value:
        if is_float(number.dtype):
            return builder.intrinsic("fabs", a)
        return builder.intrinsic("abs", a, I1(0)) if _signed(number) else a

    return _like(number), emit


@primitive("isnan", "isinf")
def _classify(name: str, number: Number) -> Typed:
    def emit(builder: Builder, a: Value) -> Value:
        if name == "isnan":
            return _compare(builder, number, "!=", a, a)
        return _compare(builder, number, "==", builder.intrinsic("fabs", a), float("inf"))

    return _like(number, "bool"), emit


@primitive("min", "max")
@_broadcasting
def _extreme(name: str, number: Number) -> Typed:
    def emit(builder: Builder, a: Value, b: Value) -> Value:
        if not is_float(number.dtype):
            return builder.intrinsic(("s" if _signed(number) else "u") + name, a, b)
        # x86 tests the first operand for NaN. In a reduction, that should not be the total.
        extreme = builder.intrinsic(f"{name}imum", b, a)
        extreme.fastmath.add("nsz")  # the IR leaves the sign of a zero open
        return extreme

    return _like(number), emit


@primitive("select")
def _select(condition: Number, *arms: Number) -> Typed:
    result, both = _broadcasting(lambda _, number: (number, lambda _, *pair: pair))("", *arms)
    return result, lambda builder, test, *pair: builder.select(test, *both(builder, *pair))


@primitive("shl", "shr")
@_broadcasting
def _shift(name: str, number: Number) -> Typed:
    def emit(builder: Builder, a: Value, count: Value) -> Value:
        last = constant(a.type, dtypes.bits(number.dtype) - 1)
        if name == "shr" and _signed(number):
            return builder.ashr(a, builder.intrinsic("umin", count, last))
        shifted = (builder.shl if name == "shl" else builder.lshr)(a, count)
        return builder.select(
            builder.icmp_unsigned("<=", count, last), shifted, constant(a.type, 0)
        )

    return _like(number), emit


@primitive(*DIVISIONS, "mod")
def _division(name: str, number: Number, divisor: Number) -> Typed:
    def by_positive(builder: Builder, a: Value, b: Value) -> tuple[Value, Value]:
        # For a < 0, floor(a / b) is ~(~a / b), and ~a is not negative.
        sign = builder.ashr(a, constant(a.type, dtypes.bits(number.dtype) - 1))
        if divisor.known.bit_count() == 1:
            quotient = builder.ashr(a, constant(a.type, divisor.known.bit_length() - 1))
        else:
            quotient = builder.xor(builder.udiv(builder.xor(a, sign), b), sign)
        return quotient, builder.sub(a, builder.mul(quotient, b))

    def by_any(builder: Builder, a: Value, b: Value) -> tuple[Value, Value]:
        zero, one = constant(a.type, 0), constant(a.type, 1)
        by_zero = builder.icmp_unsigned("==", b, zero)
        if not _signed(number):
            b = builder.select(by_zero, one, b)
            return builder.select(by_zero, zero, builder.udiv(a, b)), builder.urem(a, b)
        # Dividing by 0 traps, and so may dividing by -1. For both, multiplying is the answer.
        traps = builder.or_(by_zero, _compare(builder, number, "==", b, -1))
        safe = builder.select(traps, one, b)
        quotient = builder.select(traps, builder.mul(a, b), builder.sdiv(a, safe))
        rest = builder.srem(a, safe)
        if name.startswith("trunc"):
            return quotient, rest
        opposite = _compare(builder, number, "<", builder.xor(rest, b), zero)
        too_high = builder.and_(opposite, _compare(builder, number, "!=", rest, zero))
        quotient = builder.sub(quotient, builder.zext(too_high, a.type))
        return quotient, builder.select(too_high, builder.add(rest, b), rest)

    positive = divisor.known > 0 and not name.startswith("trunc")
    divide = by_positive if positive else by_any
    return _like(number), lambda builder, a, b: divide(builder, a, b)[name.endswith("mod")]


@primitive(*LIBRARY_MATH)
def _library_math(name: str, number: Number, *_: Number) -> Typed:
    scalar = Number(number.dtype).llvm
    symbol = name + "f" * (number.dtype == "float32")

    def call(builder: Builder, *args: Value) -> Value:
        return builder.external(symbol, scalar, *args, attributes=("readnone", "nobuiltin"))

    def lane_by_lane(builder: Builder, *args: Value) -> Value:
        cells = [builder.local(number.llvm) for _ in args]
        for arg, cell in zip(args, cells, strict=True):
            builder.store(arg, cell)
        before, loop, after = builder.block, *(builder.append_basic_block() for _ in range(2))
        builder.branch(loop)
        builder.position_at_end(loop)
        lane = builder.phi(I64)
        places = [builder.element(cell, scalar, lane) for cell in cells]
        builder.store(call(builder, *(builder.load(p, typ=scalar) for p in places)), places[0])
        following = builder.add(lane, I64(1))
        lane.add_incoming(I64(0), before)
        lane.add_incoming(following, loop)
        builder.cbranch(builder.icmp_signed("<", following, I64(number.lanes)), loop, after)
        builder.position_at_end(after)
        return builder.load(cells[0], typ=number.llvm)

    return _like(number), call if number.lanes == 1 else lane_by_lane


@primitive("unless")
def _unless(condition: Number, usual: Number, function: Word, *operands: Number) -> Typed:
    call = _library_math(function.text, *operands)[1]

    def emit(builder: Builder, test: Value, value: Value, _: Value, *args: Value) -> Value:
        everywhere = test
        if condition.lanes > 1:
            everywhere = builder.intrinsic("vector.reduce.and", test, result=I1)
        before = builder.block
        with builder.if_then(builder.not_(everywhere), likely=False):
            mixed, after = builder.select(test, value, call(builder, *args)), builder.block
        result = builder.phi(usual.llvm)
        result.add_incoming(value, before)
        result.add_incoming(mixed, after)
        return result

    return usual, emit


@primitive("boolean")
def _to_bool(number: Number) -> Typed:
    return _like(number, "bool"), lambda builder, a: _compare(builder, number, "!=", a, 0)


@primitive(*_CONVERSIONS)
def _convert(dtype: str, number: Number) -> Typed:
    result = _like(number, dtype)
    growth = dtypes.bits(dtype) - dtypes.bits(number.dtype)

    def emit(builder: Builder, a: Value) -> Value:
        match is_float(number.dtype), is_float(dtype):
            case True, True:
                convert = builder.fpext if growth > 0 else builder.fptrunc
            case True, False:
                return _saturate(builder, number, result, a)
            case False, True:
                convert = builder.sitofp if _signed(number) else builder.uitofp
            case _:
                widen = builder.sext if _signed(number) else builder.zext
                convert = widen if growth > 0 else builder.trunc
        return convert(a, result.llvm)

    return result, emit


def _saturate(builder: Builder, number: Number, result: Number, a: Value) -> Value:
    """`llvm.fptosi.sat` means the same, but x86 computes it one lane at a time."""
    least, greatest = dtypes.integer_range(result.dtype)
    if dtypes.bits(result.dtype) < 32:  # both ends are floats, so clamping is enough
        if least:  # otherwise NaN goes to the least
            a = builder.select(_compare(builder, number, "!=", a, a), constant(a.type, 0.0), a)
        for symbol, bound in ((">", float(least)), ("<", float(greatest))):
            is_inside = _compare(builder, number, symbol, a, bound)
            a = builder.select(is_inside, a, constant(a.type, bound))
        return builder.trunc(builder.fptosi(a, shaped(I32, number.lanes)), result.llvm)
    wide = result.llvm
    value = (builder.fptosi if least < 0 else builder.fptoui)(a, wide)
    for symbol, bound, answer in ((">=", greatest + 1, greatest), ("<=", least, least)):
        beyond = _compare(builder, number, symbol, a, float(bound))
        value = builder.select(beyond, constant(wide, answer), value)
    return builder.select(_compare(builder, number, "!=", a, a), constant(wide, 0), value)


@primitive("reinterpret")
def _reinterpret(number: Number, dtype: Word) -> Typed:
    result = _like(number, dtype.text)
    if "bool" in (number.dtype, result.dtype):
        _, emit = _to_bool(number) if result.dtype == "bool" else _convert(result.dtype, number)
        return result, lambda builder, a, _: emit(builder, a)
    return result, lambda builder, a, _: builder.bitcast(a, result.llvm)


@primitive("broadcast")
def _broadcast(number: Number, lanes: Number) -> Typed:
    result = Number(number.dtype, lanes.known)
    return result, lambda builder, a, _: builder.splat(a, result.lanes)


@primitive("ramp")
def _ramp(base: Number, stride: Number, lanes: Number) -> Typed:
    def emit(builder: Builder, first: Value, step: Value, _: Value) -> Value:
        steps = builder.mul(builder.splat(step, lanes.known), integers(I64, range(lanes.known)))
        return builder.add(builder.splat(first, lanes.known), steps)

    return Number(INDEX, lanes.known), emit


@primitive("first_lanes")
def _first_lanes(count: Number, lanes: Number) -> Typed:
    def emit(builder: Builder, wanted: Value, total: Value) -> Value:
        # Clamped, the count fits 32 bits, which halves the registers that are compared.
        wanted = builder.intrinsic("smin", builder.intrinsic("smax", wanted, I64(0)), total)
        limit = builder.splat(builder.trunc(wanted, I32), lanes.known)
        return builder.icmp_signed("<", integers(I32, range(lanes.known)), limit)

    return Number("bool", lanes.known), emit


def lanes_outside(builder: Builder, at: Number, value: Value, limit: Value, *masks: Value) -> Value:
    """The lanes in which `value` leaves `[0, limit)`, of those that `masks` let through."""
    below = _compare(builder, at, "<", value, 0)
    bad = builder.or_(below, _compare(builder, at, ">=", value, builder.splat(limit, at.lanes)))
    for mask in masks:
        bad = builder.and_(bad, builder.splat(mask, at.lanes))
    return bad


@primitive("outside")
def _outside(at: Number | SubscriptSpan, extent: Number, *mask: Number) -> Typed:
    kind = at if isinstance(at, Number) else Number(dtypes.INDEX, at.lanes)

    def emit(builder: Builder, *values: Value) -> Value:
        bad = lanes_outside(builder, kind, *values)
        return bad if at.lanes == 1 else builder.intrinsic("vector.reduce.or", bad, result=I1)

    if isinstance(at, Number):
        return Number("bool"), emit
    offsets = at.offsets

    def by_ends(builder: Builder, start: Value, limit: Value, *masks: Value) -> Value:
        """Only a span that sticks out needs a look at each lane."""
        ends = (builder.add(start, I64(end(offsets))) for end in (min, max))
        sticks_out = builder.or_(
            *(lanes_outside(builder, Number(dtypes.INDEX), e, limit) for e in ends)
        )
        before = builder.block
        with builder.if_then(sticks_out, likely=False):
            lanes = builder.add(builder.splat(start, at.lanes), integers(I64, offsets))
            bad, inside = emit(builder, lanes, limit, *masks), builder.block
        result = builder.phi(I1)
        result.add_incoming(I1(0), before)
        result.add_incoming(bad, inside)
        return result

    return Number("bool"), by_ends
