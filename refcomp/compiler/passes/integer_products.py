"""Multiplies quantised values as integers, several to a word, as a CPU's dot products take them.

    sum over k of  (a[k] - za) * sa * (w[k] - zw) * sw
    sa * sw * (sum over j of dot(A[j], W[j])  -  zw * sum of a  -  za * sum of (w - zw))

A word `A[j]` holds two or four codes of `a`. A word of weights holds up to sixteen, so they stay
as narrow as they came. Where the scales change along `k`, a term of the sum is a whole block of
codes, with its own scales. Moving a float scale changes how a sum rounds, so `strict` forbids it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from refcomp.compiler.passes.codes import (
    Codes,
    interval_of,
    is_constant,
    minus,
    stage,
    word_of,
)
from refcomp.compiler.passes.quantised_sums import QuantisedSum, quantised_sum
from refcomp.compiler.rewrite import operations, rebuild, recurrent, simplified
from refcomp.ir import dtypes
from refcomp.ir.algebra import Polynomial, polynomial
from refcomp.ir.dot_products import NOUGHT, parts_of
from refcomp.ir.nodes import TRUE, Call, Const, Node, Select, cast
from refcomp.ir.traversal import substitute
from refcomp.kernels.scheduling.accesses import volume
from refcomp.kernels.scheduling.rule_context import ceildiv
from refcomp.lowering.target import Target
from refcomp.te import ComputeOp, IterVar, Operation, Tensor

_LONGEST_TERM = 32  # codes of a block, which one term spells out


def multiply_codes(outputs: Sequence[Tensor], target: Target, strict: bool) -> list[Tensor]:
    steps, constants = recurrent(operations(outputs)), set[Operation]()
    allowed = ("int32",) if strict else ("int32", "float32")

    def rule(old: Operation, op: Operation) -> Operation:
        if is_constant(op, constants):
            constants.add(op)
        elif isinstance(op, ComputeOp) and old not in steps:
            product = op.values[0].dtype in allowed and quantised_sum(op, constants)
            return (product and _in_integers(product, target)) or op
        return op

    return rebuild(outputs, rule)


@dataclass(frozen=True)
class _Format:
    """A dot product, the dtypes of the parts that it multiplies, and the bits of a weight."""

    operation: str
    data: str
    weights: str
    bits: int

    @property
    def parts(self) -> int:
        """How many products one instruction adds up."""
        return 32 // dtypes.bits(self.data)

    @property
    def slices(self) -> int:
        """How many instructions one word of weights feeds."""
        return dtypes.bits(self.weights) // self.bits

    def dot(self, total: Node, data: Node, weights: Node) -> Node:
        operands = (weights, data) if self.weights == "uint8" else (data, weights)
        return Call(self.operation, total, *operands)


def _format(product: QuantisedSum, target: Target) -> _Format:
    data, weights = (high - low for low, high in (product.data.interval, product.weights.interval))
    if data < 256 and weights < 16:
        return _Format("dot_small_bytes", "int8", "uint8", 2 if weights < 4 else 4)
    if data < 256 and weights < 256 and target.traits.uses_llvm:
        if target.has("dotprod"):
            return _Format("dot_signed_bytes", "int8", "int8", 8)
        # One side must be unsigned, and sums of the other make up for that. For whole rows, those
        # of the weights cost nothing. For blocks, they would take an eighth more memory.
        if target.has("avx512vnni") or target.has("avxvnni"):
            parts = ("int8", "uint8") if product.block else ("uint8", "int8")
            return _Format("dot_bytes", *parts, 8)
    if weights < 256:
        return _Format("dot_halves_by_bytes", "int16", "int8", 8)
    return _Format("dot_halves", "int16", "int16", 16)


def _fitted(codes: Codes, part: str, bits: int) -> Codes | None:
    """The same values, with a code and a zero that fit in `bits` of a part. A zero of 0 is best."""
    least, greatest = dtypes.integer_range(f"{part.rstrip('0123456789')}{bits}")
    low, _ = codes.interval
    moved = [
        Codes(minus(codes.code, offset), minus(codes.zero, offset), codes.inside)
        for offset in (NOUGHT, Const(low - least, "int32"))
    ]
    candidates = (codes.centred(), *moved)
    return next(
        (c for c in candidates if least <= c.interval[0] <= c.interval[1] <= greatest), None
    )


@dataclass(frozen=True)
class _Terms:
    """Each term of the new sum has `words` words of weights, for the codes from `first` on.

    Neighbouring parts of a word are `run` codes apart, so words are made with whole vectors.
    """

    axes: list[IterVar]
    first: Polynomial
    words: int
    run: int
    covered: int  # how many values of `k` all the terms have room for


def _terms(product: QuantisedSum, form: _Format) -> _Terms | None:
    depth, in_word = volume([product.k.extent]), form.parts * form.slices
    if not product.block:
        count = ceildiv(depth, in_word)
        word = IterVar(product.k.name, "reduce", Const(count))
        first = polynomial(word.symbol) * form.slices
        return _Terms([word], first, 1, count * form.slices, count * in_word)
    length, count = math.gcd(product.block, _LONGEST_TERM), ceildiv(depth, product.block)
    if length % in_word:
        return None
    axes = [IterVar("block", "reduce", Const(count))]
    first = polynomial(axes[0].symbol) * product.block
    if length < product.block:
        axes.append(IterVar("part", "reduce", Const(product.block // length)))
        first += polynomial(axes[1].symbol) * length
    return _Terms(axes, first, length // in_word, length // form.parts, count * product.block)


class _Words:
    """One side's codes in words. The `count` words of a term lie along a last dimension."""

    def __init__(
        self, product: QuantisedSum, terms: _Terms, codes: Codes, form: _Format, is_weights: bool
    ) -> None:
        self.part, self.slices = (form.weights, form.slices) if is_weights else (form.data, 1)
        self.bits = dtypes.bits(self.part) // self.slices
        self.count = terms.words * form.slices // self.slices
        self.axis = IterVar("word", "reduce", Const(self.count))
        k, block = product.k, polynomial(terms.axes[0].symbol) * product.block
        self.zero = product.placed(substitute(codes.zero, {k.symbol: block.node()}))

        def field(part: int, slice: int) -> Node:
            word = polynomial(self.axis.symbol if self.count > 1 else 0)
            at = (terms.first + word * self.slices + slice + part * terms.run).node()
            zero = substitute(codes.zero, {k.symbol: block.node()})
            code = codes.code if codes.inside is TRUE else Select(codes.inside, codes.code, zero)
            if terms.covered > volume([k.extent]):
                code = Select(Call("lt", k.symbol, k.extent), code, zero)
            return substitute(code, {k.symbol: at})

        fields = [field(p, s) for p in range(form.parts) for s in range(self.slices)]
        word = cast(word_of(fields, self.bits), f"int{len(fields) * self.bits}")
        axes = [b for a in product.axes_of(codes.vars) for b in (terms.axes if a is k else [a])]
        name = "weight_words" if is_weights else "words"
        self.load = product.placed(
            stage(name, axes + [self.axis] * (self.count > 1), word, product.op)
        )

    def slices_of(self, word: Node) -> list[Node]:
        """Words with one code in each part."""
        if self.slices == 1:
            return [word]
        mask = Const(((1 << self.bits) - 1) * 0x01010101, "int32")
        shifted = (Call("shr", word, Const(n * self.bits, "int32")) for n in range(1, self.slices))
        return [Call("and", bits, mask) for bits in (word, *shifted)]

    def spelt_out(self) -> list[Node]:
        """All the slices of a term."""
        words = (substitute(self.load, {self.axis.symbol: Const(n)}) for n in range(self.count))
        return [piece for word in words for piece in self.slices_of(word)]

    def codes(self) -> list[Node]:
        """All the codes in one word."""
        return [code for piece in self.slices_of(self.load) for code in parts_of(piece, self.part)]


def _in_integers(product: QuantisedSum, target: Target) -> ComputeOp | None:
    op, k, form = product.op, product.k, _format(product, target)
    fitted = _fitted(product.data, form.data, dtypes.bits(form.data))
    weight_codes = _fitted(product.weights, form.weights, form.bits)
    if not (fitted and weight_codes and (terms := _terms(product, form)) and _is_exact(product)):
        return None
    data = _Words(product, terms, fitted, form, is_weights=False)
    weights = _Words(product, terms, weight_codes, form, is_weights=True)
    summed = [b for a in op.reduce_axis for b in (terms.axes if a is k else [a])]
    over = [] if product.block else summed

    def correction(name: str, side: _Words, own_zero: Node, zero: Node) -> list[Node]:
        """What to add, for `zero` times the sum of a side's codes less `own_zero`."""
        if zero is NOUGHT:
            return []
        value = _total([minus(code, own_zero) for code in side.codes()])
        factor = minus(NOUGHT, zero)
        if is_folded := isinstance(factor, Const):
            value = Call("mul", value, factor)
        kept = [a for a in (*op.axis, *summed[len(over) :]) if a.symbol in value.vars]
        sums = stage(name, kept, value, op, [*over, side.axis])
        return [sums if is_folded else Call("mul", sums, factor)]

    corrections = [
        *correction("code_sums", data, NOUGHT, weights.zero),
        *correction("weight_sums", weights, weights.zero, data.zero),
    ]
    dots = _total(corrections) if product.block and corrections else NOUGHT
    for pair in zip(data.spelt_out(), weights.spelt_out(), strict=True):
        dots = form.dot(dots, *pair)
    start = {k.symbol: (polynomial(terms.axes[0].symbol) * product.block).node()}
    scales = [product.placed(substitute(scale, start)) for scale in product.scales]
    dtype = op.values[0].dtype
    if product.block:
        symbols = {axis.symbol for axis in summed}
        term = _scaled(dots, [s for s in scales if s.vars & symbols], dtype)
        result: Node = stage(op.name, op.axis, term, op, summed)
        scales = [scale for scale in scales if not scale.vars & symbols]
    else:
        result = _total([stage(op.name, op.axis, dots, op, summed), *corrections])
    value = cast(_scaled(result, scales, dtype), op.output(0).dtype)
    return simplified(ComputeOp(op.name, op.axis, [value], attrs=op.attrs), lambda node: node)


def _is_exact(product: QuantisedSum) -> bool:
    """Whether int32 serves: an integer sum may wrap, but not one that stands for a float."""
    sides = (interval_of(side.centred().code) for side in (product.data, product.weights))
    count = volume(axis.extent for axis in product.op.reduce_axis)
    largest = math.prod(max(map(abs, side)) for side in sides)
    largest *= _LONGEST_TERM if product.block else count
    return product.op.values[0].dtype == "int32" or largest < 1 << 31


def _total(terms: Sequence[Node]) -> Node:
    return reduce(partial(Call, "add"), terms)


def _scaled(total: Node, scales: Sequence[Node], dtype: str) -> Node:
    value = cast(total, dtype)
    return Call("mul", value, reduce(partial(Call, "mul"), scales)) if scales else value
