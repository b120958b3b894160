"""Random scalar expressions of any dtype, whose float values are never rounded by a sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from refcomp.conformance.programs.script import Dice
from refcomp.conformance.programs.subscripts import Index, Size, confined, random_index
from refcomp.ir.dtypes import is_float, is_integer, is_unsigned

DTYPES = (
    *("int32", "float32") * 5,
    *("float16", "bfloat16") * 2,
    *("float64", "bool", "int8", "int16", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("int4", "uint4", "float8_e4m3fn", "float8_e5m2"),
)
SMALL = 64  # a sum of a few thousand products of two such numbers is exact in float32
_MOST_LISTED = 100  # elements that a script spells out


class Term(NamedTuple):
    """A scalar expression. If it is a finite float, its magnitude is about `bound` at most."""

    text: str
    dtype: str
    bound: int = 8

    def __str__(self) -> str:
        return self.text


class ReadableTensor(NamedTuple):
    """A tensor that can be read. `fixed` are first subscripts that are not a matter of chance."""

    name: str
    shape: tuple[Size, ...]
    dtype: str
    bound: int = 8
    fixed: tuple[str, ...] = ()
    is_table: bool = False  # an input whose elements are from 0 to 2, fit to be subscripts


def random_array(dice: Dice, shape: tuple[int, ...], dtype: str, is_table: bool) -> str:
    """The text of an array of small whole numbers. Now and then a float is not finite."""
    least = 0 if is_table or dtype == "bool" or is_unsigned(dtype) else -7
    stop = 3 if is_table else 2 if dtype == "bool" else 8
    seed = dice.between(0, 999)
    numbers = np.random.default_rng(seed).integers(least, stop, shape)
    if numbers.size > _MOST_LISTED:
        return f"np.random.default_rng({seed}).integers({least}, {stop}, {shape}).astype({dtype!r})"
    elements = [str(number) for number in numbers.flat]
    if elements and is_float(dtype) and dice.one_in(6):
        elements[dice.between(0, len(elements) - 1)] = dice.pick(["nan", "inf", "-inf"])
    return f"np.array([{', '.join(elements)}], {dtype!r}).reshape({shape})"


def limited(term: Term, limit: int = SMALL) -> Term:
    """`term`, clamped if it is a float that could pass `limit`."""
    if is_float(term.dtype) and term.bound > limit:
        return Term(f"te.min(te.max({term}, -48), 48)", term.dtype, 48)
    return term


def converted(term: Term, dtype: str) -> Term:
    if term.dtype == dtype:
        return term
    if is_integer(term.dtype) and is_float(dtype):
        term = Term(f"({term} % 7)", term.dtype)
    return Term(f"{term}.astype({dtype!r})", dtype, term.bound)


@dataclass
class Vocabulary:
    """What an expression may use."""

    dice: Dice
    axes: Sequence[Index]
    sources: Sequence[ReadableTensor]
    scalars: Sequence[Term]

    def read(self, source: ReadableTensor) -> Term:
        """An element of `source`, padded with a constant if it could be out of range."""
        subscripts, conditions, unused = list(source.fixed), [], list(self.axes)
        for size in source.shape[len(subscripts) :]:
            alike = [n for n, axis in enumerate(unused) if axis.extent == size]
            if alike and not self.dice.one_in(4):
                subscripts.append(unused.pop(alike[0]).text)
                continue
            subscript, needed = confined(self.dice, self._index(size), size)
            subscripts.append(subscript)
            conditions += needed
        text = f"{source.name}[{', '.join(subscripts) or '()'}]"
        if conditions:
            padding = f"te.const({self.dice.between(0, 1)}, {source.dtype!r})"
            text = f"te.if_then_else(te.all({', '.join(conditions)}), {text}, {padding})"
        return Term(text, source.dtype, source.bound)

    def _index(self, size: Size) -> Index:
        if self.sources and self.dice.one_in(8):
            return self.index_from_data()
        return random_index(self.dice, self.axes, size)

    def index_from_data(self) -> Index:
        """A number from 0 to 2 that is read from a tensor."""
        source = self.dice.pick(self.sources)
        value = Vocabulary(self.dice, self.axes, (), ()).read(source)
        return Index(value.text if source.is_table else f"({converted(value, 'int32')} % 3)", 0, 2)

    def condition(self) -> str:
        """A bool that depends on the axes, or on data."""
        comparison = self.dice.pick(["<", ">=", "==", "!="])
        if self.axes and not self.dice.one_in(3):
            index = random_index(self.dice, self.axes, Size("4", 4))
            return f"({index} {comparison} {self.dice.pick([1, 0, 3, *self.axes])})"
        value = self.leaf()
        return value.text if value.dtype == "bool" else f"({value} {comparison} 1)"

    def leaf(self) -> Term:
        if self.dice.one_in(4):
            others = [*(Term(f"{axis}.var", "int32") for axis in self.axes), *self.scalars]
            return self.dice.pick([Term("te.const(3)", "int32"), *others])
        return self.read(self.dice.pick(self.sources[::-1]))

    def around(self, first: Term, dtype: str) -> Term:
        """An expression of `dtype` that has `first` in it."""
        term = converted(first, dtype)
        for _ in range(self.dice.pick([0, 1, 1, 1, 2])):
            term = self.combined(term, self.leaf())
        return term

    def combined(self, a: Term, b: Term) -> Term:
        """An operation on two terms, in the dtype of the first."""
        forms = ["te.max({a}, {b})", "te.min({a}, {b})", "te.if_then_else({test}, {a}, {b})"]
        if not is_float(a.dtype):
            forms += ["({a} ^ {b})", "({a} | ~{b})"]
        if is_integer(a.dtype):
            forms += ["({a} // {b})", "te.truncmod({a}, {b})", "({a} << {b})", "(-{a} >> {b})"]
        if is_float(a.dtype):
            forms += ["(te.round({a} / 2) + {b})", "(te.floor({a} / 4) - te.abs({b}))"]
        if a.dtype != "bool":
            forms[:0] = ["({a} + {b})", "({a} - {b})", "({a} * {b})", "({a} * 2 + {b})"] * 2
        form = self.dice.pick(forms)
        a, b = limited(a), limited(converted(b, a.dtype))
        text = form.format(a=a, b=b, test=self.condition() if "test" in form else "")
        return Term(text, a.dtype, a.bound * b.bound if "* {b}" in form else 2 * a.bound + b.bound)
