"""Loads, stores and allocations as LLVM instructions.

The type of the subscript picks the access: a scalar, a `span` or `pattern` of elements at constant
distances, or a vector of indices, which gathers or scatters. A scalar mask is a branch.
"""

from collections.abc import Callable
from functools import reduce
from itertools import zip_longest

from llvmlite import ir as ll

from refcomp.lowering.codegen.primitives import (
    I8,
    I32,
    I64,
    NOTHING,
    POINTER,
    VOID,
    BufferPointer,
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

ALIGNMENT = 64
_LONGEST_SHUFFLED_STRIDE = 4
_NULL = ll.Constant(POINTER, None)
_NONE = Word("None")


@primitive("span")
def _span(start: Number, lanes: Number, stride: Number | None = None) -> Typed:
    offsets = [lane * (stride.known if stride else 1) for lane in range(lanes.known)]
    return SubscriptSpan(offsets), lambda builder, first, *_: first


@primitive("pattern")
def _pattern(start: Number, offsets: Word) -> Typed:
    return SubscriptSpan(
        [int(word) for word in offsets.text.split()]
    ), lambda builder, first, _: first


class _Access:
    """The elements `base[at]`, in the form that they have in memory."""

    def __init__(
        self,
        builder: Builder,
        buffer: BufferPointer,
        subscript: Number | SubscriptSpan,
        base: Value,
        at: Value,
    ) -> None:
        self.builder, self.buffer, self.base, self.at = builder, buffer, base, at
        self.lanes = subscript.lanes
        self.offsets = subscript.offsets if isinstance(subscript, SubscriptSpan) else []
        self.is_run = self.lanes == 1 or self.offsets == list(range(self.lanes))
        self.type = shaped(buffer.element, self.lanes)
        self.zero = ll.Constant(self.type, None)

    def address(self, offset: int = 0) -> Value:
        at = self.builder.add(self.at, I64(offset)) if offset else self.at
        return self.builder.element(self.base, self.buffer.element, at)

    def addresses(self) -> Value:
        at = self.at
        if self.offsets:
            at = self.builder.add(self.builder.splat(at, self.lanes), integers(I64, self.offsets))
        addresses = self.builder.element(self.base, self.buffer.element, at)
        addresses.type = shaped(POINTER, self.lanes)
        return addresses

    def masked(self, name: str, place: Value, mask: Value, value: Value = None) -> Value:
        mask = mask or constant(Number("bool", self.lanes).llvm, 1)
        args = [place, I32(self.buffer.itemsize), mask]
        args, result = ([value, *args], VOID) if value else ([*args, self.zero], self.type)
        of = [self.type, place.type]
        return self.builder.intrinsic(f"masked.{name}", *args, result=result, of=of)

    def read_run(self, offset: int, mask: Value) -> Value:
        if mask is None:
            return self.builder.load(
                self.address(offset), typ=self.type, align=self.buffer.itemsize
            )
        return self.masked("load", self.address(offset), mask)

    def read(self, mask: Value = None) -> Value:
        if self.is_run:
            return self.read_run(0, mask)
        if self.offsets:
            reach = max(self.offsets) + 1 - min(self.offsets)
            if reach < self.lanes and mask is None:
                return self.read_repeated(reach)
            if reach <= _LONGEST_SHUFFLED_STRIDE * self.lanes:
                return self.read_shuffled(mask)
        return self.masked("gather", self.addresses(), mask)

    def read_repeated(self, reach: int) -> Value:
        """Read fewer elements than there are lanes, and use some of them again."""
        first, short = min(self.offsets), ll.VectorType(self.buffer.element, reach)
        run = self.builder.load(self.address(first), typ=short, align=self.buffer.itemsize)
        return self.builder.shuffle(run, run, [offset - first for offset in self.offsets])

    def read_shuffled(self, mask: Value) -> Value:
        """Read whole runs and pick from them. The last run steps back, so as not to overshoot."""
        builder, lanes, offsets = self.builder, self.lanes, self.offsets
        result = self.zero
        for start in range(min(offsets), max(offsets) + 1, lanes):
            start = min(start, max(offsets) + 1 - lanes)
            found = {start + position: lanes + position for position in range(lanes)}
            picks = [found.get(offset, lane) for lane, offset in enumerate(offsets)]
            run = self.read_run(start, mask and self.wanted(start, mask))
            result = builder.shuffle(result, run, picks)
        is_shared = mask and len(set(offsets)) < lanes
        return builder.select(mask, result, self.zero) if is_shared else result

    def wanted(self, start: int, mask: Value) -> Value:
        """Which elements of the run at `start` any of the lanes in `mask` reads."""
        readers = [
            [lane for lane, offset in enumerate(self.offsets) if offset == start + position]
            for position in range(self.lanes)
        ]
        none = ll.Constant(mask.type, None)
        turns = zip_longest(*readers, fillvalue=self.lanes)
        return reduce(self.builder.or_, (self.builder.shuffle(mask, none, t) for t in turns), none)

    def write(self, value: Value, mask: Value = None) -> None:
        if self.is_run and mask is None:
            self.builder.store(value, self.address(), align=self.buffer.itemsize)
        elif self.is_run:
            may_be_truncated = isinstance(self.buffer.element, ll.IntType)
            mask = _hidden(self.builder, mask) if may_be_truncated else mask
            self.masked("store", self.address(), mask, value)
        else:
            self.masked("scatter", self.addresses(), mask, value)


def _hidden(builder: Builder, mask: Value) -> Value:
    """`mask`, through an empty piece of assembly, so that LLVM cannot see that it is a constant.

    For AVX-512, LLVM 22 turns a masked store of one truncated lane into a scalar store of the
    wider type, which overwrites what follows.
    """
    bits = ll.IntType(mask.type.count)
    word = builder.zext(builder.bitcast(mask, bits), I64)
    word = builder.asm(ll.FunctionType(I64, [I64]), "", "=r,0", [word], side_effect=False)
    return builder.bitcast(builder.trunc(word, bits), mask.type)


def _guarded(builder: Builder, mask: Value, access: Callable[[Value], Value]) -> Value:
    """`access(mask)`; or, for a scalar mask, a branch around `access(None)` that gives 0."""
    if mask is None or isinstance(mask.type, ll.VectorType):
        return access(mask)
    before = builder.block
    with builder.if_then(mask):
        value, inside = access(None), builder.block
    if value is None:
        return None
    result = builder.phi(value.type)
    result.add_incoming(ll.Constant(value.type, None), before)
    result.add_incoming(value, inside)
    return result


@primitive("getitem", "load")
def _load(name: str, buffer: BufferPointer, subscript: Number | SubscriptSpan, *_: Number) -> Typed:
    def emit(builder: Builder, base: Value, at: Value, mask: Value = None) -> Value:
        access = _Access(builder, buffer, subscript, base, at)
        value = _guarded(builder, mask, access.read)
        return builder.icmp_unsigned("!=", value, access.zero) if buffer.dtype == "bool" else value

    return Number(buffer.dtype, subscript.lanes), emit


@primitive("setitem", "store")
def _store(
    name: str, buffer: BufferPointer, subscript: Number | SubscriptSpan, *_: Number
) -> Typed:
    def emit(builder: Builder, base: Value, at: Value, value: Value, mask: Value = None) -> Value:
        access = _Access(builder, buffer, subscript, base, at)
        value = builder.splat(value, subscript.lanes)
        stored = builder.zext(value, access.type) if buffer.dtype == "bool" else value
        _guarded(builder, mask, lambda lanes: access.write(stored, lanes))
        return NOTHING

    return _NONE, emit


@primitive("prefetch")
def _prefetch(buffer: BufferPointer, subscript: Number) -> Typed:
    def emit(builder: Builder, base: Value, at: Value) -> Value:
        at = builder.extract_element(at, I32(0)) if subscript.lanes > 1 else at
        for_reading, into_every_cache, as_data = I32(0), I32(3), I32(1)
        address = builder.element(base, buffer.element, at)
        builder.intrinsic("prefetch", address, for_reading, into_every_cache, as_data, result=VOID)
        return NOTHING

    return _NONE, emit


@primitive("stack")
def _stack(dtype: Word, size: Number) -> Typed:
    buffer = BufferPointer(dtype.text)

    def emit(builder: Builder, *_: Value) -> Value:
        cell = builder.local(ll.ArrayType(buffer.element, size.known))
        cell.align = ALIGNMENT
        # This tells LLVM that nothing survives from the last time round an enclosing loop.
        builder.intrinsic("lifetime.start", cell, result=VOID)
        return cell

    return buffer, emit


@primitive("allocate")
def _allocate(dtype: Word, *extents: Number) -> Typed:
    """Heap memory. A cell on the stack owns it, and the word before it points to that cell."""
    buffer = BufferPointer(dtype.text)

    def emit(builder: Builder, _: Value, *sizes: Value) -> Value:
        size = I64(buffer.itemsize)
        for extent in sizes:  # The product saturates, and then malloc refuses it.
            extent = builder.intrinsic("smax", extent, I64(0))
            size = builder.intrinsic("umul.fix.sat", size, extent, I32(0))
        block = builder.external(
            "malloc", POINTER, builder.intrinsic("uadd.sat", size, I64(ALIGNMENT))
        )
        owner = builder.local(POINTER, initial=_NULL)
        builder.heap_cells.append(owner)
        builder.store(block, owner)

        def align(_: Value) -> Value:
            excess = builder.and_(builder.ptrtoint(block, I64), I64(ALIGNMENT - 1))
            start = builder.element(block, I8, builder.sub(I64(ALIGNMENT), excess))
            builder.store(owner, builder.element(start, POINTER, -1))
            return start

        return _guarded(builder, builder.icmp_unsigned("!=", block, _NULL), align)

    return buffer, emit


@primitive("missing")
def _missing(buffer: BufferPointer) -> Typed:
    return Number("bool"), lambda builder, start: builder.icmp_unsigned("==", start, _NULL)


@primitive("apart")
def _apart(first: BufferPointer, second: BufferPointer) -> Typed:
    return Number("bool"), lambda builder, a, b: builder.icmp_unsigned("!=", a, b)


@primitive("release")
def _release(buffer: BufferPointer) -> Typed:
    def emit(builder: Builder, start: Value) -> Value:
        free(builder, builder.load(builder.element(start, POINTER, -1), typ=POINTER))
        return NOTHING

    return _NONE, emit


def free(builder: Builder, owner: Value) -> None:
    """Free what the cell `owner` holds, if anything."""
    builder.external("free", VOID, builder.load(owner, typ=POINTER))
    builder.store(_NULL, owner)
