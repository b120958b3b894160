"""The dot products of the parts of two words, as the instructions that each CPU has for them.

    dot_bytes          unsigned by signed bytes       vpdpbusd, with VNNI
    dot_signed_bytes   signed by signed               sdot, with ARM's dot product
    dot_small_bytes    bytes below 128, by signed     either of those, or pmaddubsw
    dot_halves...      signed halves                  pmaddwd, which LLVM finds for itself

pmaddubsw adds two products in 16 bits and saturates, so only small bytes are exact with it.
"""

from collections.abc import Callable
from functools import partial

from llvmlite import ir as ll

from refcomp.ir import dtypes
from refcomp.ir.dot_products import DOT_PRODUCTS, LOW_BITS
from refcomp.lowering.codegen.primitives import (
    I8,
    I32,
    Builder,
    Number,
    Typed,
    Value,
    constant,
    primitive,
)

Instruction = Callable[[Builder, Value, Value, Value], Value]


@primitive(*DOT_PRODUCTS)
def _dot(name: str, total: Number, _: Number, second: Number) -> Typed:
    count = 32 // dtypes.bits(DOT_PRODUCTS[name][0])

    def plainly(builder: Builder, c: Value, a: Value, b: Value) -> Value:
        wide = ll.VectorType(I32, count * total.lanes)

        def parts(word: Value, bits: int) -> Value:
            return builder.bitcast(word, ll.VectorType(ll.IntType(bits // count), wide.count))

        widen = builder.zext if name == "dot_bytes" else builder.sext
        terms = builder.mul(
            widen(parts(a, 32), wide), builder.sext(parts(b, dtypes.bits(second.dtype)), wide)
        )
        for _ in range(count // 2):
            terms = _add_neighbours(builder, terms)
        return builder.add(c, terms)

    def emit(builder: Builder, c: Value, a: Value, b: Value) -> Value:
        if name == "dot_small_bytes":  # LLVM merges this with the mask that made them small
            a = builder.and_(a, constant(a.type, LOW_BITS))
        instruction, widest = _instruction(name, builder)
        lanes = min(widest, total.lanes & -total.lanes)
        if instruction is None or lanes < 4:
            return plainly(builder, c, a, b)
        pieces = [
            instruction(builder, *(builder.shuffle(x, x, range(n, n + lanes)) for x in (c, a, b)))
            for n in range(0, total.lanes, lanes)
        ]
        return _joined(builder, pieces)

    return Number("int32", total.lanes), emit


def _instruction(name: str, builder: Builder) -> tuple[Instruction | None, int]:
    """What the CPU has for the operation, and the most lanes that it takes."""
    has, is_small = builder.module.target.has, name == "dot_small_bytes"
    if is_small or name == "dot_bytes":
        if has("avx512vnni") and has("avx512vl"):
            return _vpdpbusd, 16
        if has("avxvnni"):
            return _vpdpbusd, 8
    if has("dotprod") and (is_small or name == "dot_signed_bytes"):
        return _sdot, 4
    if is_small and has("sse4.2"):
        return _pmaddubsw, 16 if has("avx512bw") else 8 if has("avx2") else 4
    return None, 1


def _vpdpbusd(builder: Builder, c: Value, a: Value, b: Value) -> Value:
    return builder.external(f"llvm.x86.avx512.vpdpbusd.{32 * c.type.count}", c.type, c, a, b)


def _sdot(builder: Builder, c: Value, a: Value, b: Value) -> Value:
    a, b = map(partial(_bytes, builder), (a, b))
    return builder.intrinsic("aarch64.neon.sdot", c, a, b, of=[c.type, a.type])


def _pmaddubsw(builder: Builder, c: Value, a: Value, b: Value) -> Value:
    of_bytes, of_halves = {
        4: ("ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
        8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
        16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    }[c.type.count]
    halves = ll.VectorType(ll.IntType(16), 2 * c.type.count)
    pairs = builder.external(f"llvm.x86.{of_bytes}", halves, _bytes(builder, a), _bytes(builder, b))
    sums = builder.external(f"llvm.x86.{of_halves}", c.type, pairs, constant(halves, 1))
    return builder.add(c, sums)


def _bytes(builder: Builder, words: Value) -> Value:
    return builder.bitcast(words, ll.VectorType(I8, 4 * words.type.count))


def _add_neighbours(builder: Builder, terms: Value) -> Value:
    count = terms.type.count
    if count == 2:
        return builder.add(*(builder.extract_element(terms, I32(n)) for n in (0, 1)))
    return builder.add(*(builder.shuffle(terms, terms, range(n, count, 2)) for n in (0, 1)))


def _joined(builder: Builder, pieces: list[Value]) -> Value:
    """Vectors of one length, end to end."""
    if len(pieces) == 1:
        return pieces[0]
    half = (len(pieces) + 1) // 2
    padded = [*pieces, pieces[-1]][: 2 * half]
    first, second = _joined(builder, padded[:half]), _joined(builder, padded[half:])
    return builder.shuffle(first, second, range(len(pieces) * pieces[0].type.count))
