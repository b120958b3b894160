"""Random programs: a few small tensors, each defined from those before it."""

import math
from collections.abc import Sequence
from random import Random

from refcomp.conformance.programs.expressions import (
    DTYPES,
    SMALL,
    ReadableTensor,
    Term,
    Vocabulary,
    converted,
    limited,
    random_array,
)
from refcomp.conformance.programs.script import Dice, Program, parenthesised
from refcomp.conformance.programs.subscripts import Index, Size, axis_over
from refcomp.te.tensor import dependency_order

Shape = tuple[Size, ...]

_EXTENTS = (1, *(2, 3, 4, 5, 6, 7, 8) * 3, 1, 9, 12, 16, 17, 33, 70, 0)
_MOST_ELEMENTS = 72
_MOST_TERMS = 300  # of a reduction, over all its elements

# Each with the dtype of its terms, or None for that of the stage.
_REDUCERS: Sequence[tuple[str, Sequence[str | None]]] = (
    *[("te.sum", [None])] * 5,
    ("te.max", [None]),
    ("te.min", [None]),
    ("te.comm_reducer(lambda x, y: x * y, lambda t: te.const(1, t))", ["int16"]),
    ("te.comm_reducer(lambda x, y: x ^ y, lambda t: te.const(0, t))", ["bool"]),
    (
        "te.comm_reducer(lambda x, y: (x[0] + y[0], x[1] + y[1]), lambda t, u: (0, 0))",
        [None, "int32"],
    ),
    (  # the greatest value, and of the second values that come with it, the least
        "te.comm_reducer(lambda x, y: (te.max(x[0], y[0]), te.if_then_else(x[0] == y[0], "
        "te.min(x[1], y[1]), te.if_then_else(x[0] > y[0], x[1], y[1]))), "
        "lambda t, u: (te.min_value(t), te.max_value(u)))",
        ["int8", "int32"],
    ),
)


def random_program(random: Random, max_stages: int = 4, scale: int = 1) -> Program:
    """A program with its inputs and the default schedule. Extents grow up to `scale` times."""
    writer = _Writer(Dice(random), scale)
    for _ in range(writer.dice.pick([1, 1, 2])):
        writer.add_input()
    for _ in range(writer.dice.between(1, max_stages)):
        writer.add_stage()
    return writer.finish()


def _constant(value: int) -> Size:
    return Size(str(value), value)


def _count(shape: Sequence[Size]) -> int:
    return math.prod(max(size.value, 1) for size in shape)


def _axes(shape: Shape) -> list[Index]:
    return [axis_over(name, size) for name, size in zip("ijkl", shape, strict=False)]


class _Writer:
    """A program as far as it has got."""

    def __init__(self, dice: Dice, scale: int) -> None:
        self.dice, self.program, self.scale = dice, Program(), scale
        self.sources: list[ReadableTensor] = []
        self.scalars: list[Term] = []
        self.sizes: list[Size] = []  # the symbolic ones
        self.values: dict[str, str] = {}  # of the variables and placeholders
        self.dtype = dice.pick(DTYPES)
        for _ in range(dice.pick([0, 0, 0, 1, 2])):
            value = dice.pick([*range(1, 10), 0]) * dice.between(1, scale)
            self.sizes.append(Size(self._variable("int32", value), value))
        if dice.one_in(5):
            dtype = dice.pick(["int32", "float32", "int64", "float16", "uint8"])
            self.scalars.append(Term(self._variable(dtype, dice.between(0, 5)), dtype))

    def _variable(self, dtype: str, value: int) -> str:
        (name,) = self.program.define("n", f"te.var(NAME, {dtype!r})")
        self.values[name] = str(value)
        return name

    def _dtype(self) -> str:
        return self.dice.pick(DTYPES) if self.dice.one_in(5) else self.dtype

    def _size(self) -> Size:
        if self.sizes and self.dice.one_in(2):
            return self.dice.pick(self.sizes)
        return _constant(self.dice.pick(_EXTENTS) * self.dice.between(1, self.scale))

    def _shape_like(self, basis: Shape) -> Shape:
        """`basis` as it is, or padded, pooled, transposed, flattened, broadcast or sliced."""
        shape, at = list(basis), self.dice.between(0, max(len(basis) - 1, 0))
        match self.dice.between(0, 9), shape[at : at + 2]:
            case 4, [size, *_]:
                shape[at] = self._derived(f"({size} + 2)", size.value + 2)
            case 5, [size, *_]:
                shape[at] = self._derived(f"(({size} + 1) // 2)", (size.value + 1) // 2)
            case 6, _:
                shape = self.dice.shuffled(shape)
            case 7, [a, b]:
                shape[at : at + 2] = [self._derived(f"({a} * {b})", a.value * b.value)]
            case 8, _:
                shape.insert(at, self._size())
            case 9, _:
                shape[at : at + 1] = [self._size()] * self.dice.between(0, 1)
        return self._affordable(shape)

    def _derived(self, text: str, value: int) -> Size:
        return Size(text, value) if "n" in text else _constant(value)

    def _affordable(self, shape: list[Size]) -> Shape:
        while _count(shape) > _MOST_ELEMENTS * self.scale**2 or len(shape) > 4:
            shape.pop(0)
        return tuple(shape)

    def _scope(self, axes: Sequence[Index]) -> Vocabulary:
        return Vocabulary(self.dice, axes, self.sources, self.scalars)

    def add_input(self) -> None:
        dice, is_table = self.dice, bool(self.sources) and self.dice.one_in(3)
        shape = self._affordable([self._size() for _ in range(dice.pick([1, 1, 2, 2, 2, 2, 3, 0]))])
        self.sources.append(self._input(shape, "int32" if is_table else self._dtype(), is_table))

    def _input(self, shape: Shape, dtype: str, is_table: bool = False) -> ReadableTensor:
        array = random_array(self.dice, tuple(size.value for size in shape), dtype, is_table)
        if all(size.text.isdigit() for size in shape) and self.dice.one_in(10):
            (name,) = self.program.define("K", f"te.constant({array}, NAME)")
        else:
            placeholder = f"te.placeholder({parenthesised(shape)}, {dtype!r}, NAME)"
            (name,) = self.program.define("X", placeholder)
            self.values[name] = array
        return ReadableTensor(name, shape, dtype, is_table=is_table)

    def add_stage(self) -> None:
        main = self.dice.pick(self.sources) if self.dice.one_in(6) else self.sources[-1]
        kinds = [*[self._elementwise] * 9, *[self._reduction] * 6]
        kinds += [self._product, self._product, self._whole, self._scan, self._extern]
        self.sources += self.dice.pick(kinds)(main, self._shape_like(main.shape))

    def _compute(self, shape: Shape, terms: Sequence[Term], body: str = "") -> list[ReadableTensor]:
        body = body or (parenthesised(terms) if len(terms) > 1 else terms[0].text)
        function = f"lambda {', '.join(axis.text for axis in _axes(shape))}: {body}"
        call = f"te.compute({parenthesised(shape)}, {function}, NAME)"
        names = self.program.define("T", call, len(terms))
        return [
            ReadableTensor(n, shape, t.dtype, t.bound) for n, t in zip(names, terms, strict=True)
        ]

    def _elementwise(self, main: ReadableTensor, shape: Shape) -> list[ReadableTensor]:
        scope, count = self._scope(_axes(shape)), 1 + self.dice.one_in(10)
        terms = [scope.around(scope.read(main), self._dtype()) for _ in range(count)]
        return self._compute(shape, terms)

    def _whole(self, main: ReadableTensor, shape: Shape) -> list[ReadableTensor]:
        """An operator on whole tensors, of which the second broadcasts."""
        if main.dtype == "bool":
            return self._elementwise(main, shape)
        kept = main.shape[self.dice.between(0, len(main.shape)) :]
        other = self._input(tuple(self.dice.pick([s, _constant(1)]) for s in kept), main.dtype)
        (name,) = self.program.define("T", f"{main.name} {self.dice.pick('+-')} {other.name}")
        return [ReadableTensor(name, main.shape, main.dtype, main.bound + other.bound)]

    def _product(self, main: ReadableTensor, shape: Shape) -> list[ReadableTensor]:
        """A matrix product over the last dimension, or a convolution along the one before."""
        if not main.shape or main.dtype == "bool" or main.shape[-1].value * 3 > SMALL**2:
            return self._elementwise(main, shape)
        *rows, depth = main.shape
        columns = self._size()
        if _count([*main.shape, columns]) > _MOST_TERMS * self.scale**3:
            columns = _constant(2)
        *at, column = (axis.text for axis in _axes((*rows, columns)))
        extents, element = [depth], f"{main.name}[{', '.join([*at, 'r'])}]"
        if rows and self.dice.one_in(3):
            extents.append(_constant(3))
            row = f"{at[-1]} + q - 1"
            shifted = f"{main.name}[{', '.join([*at[:-1], row, 'r'])}]"
            element = f"te.if_then_else(({row} >= 0) & ({row} < {rows[-1]}), {shifted}, 0)"
        names = list("rq"[: len(extents)])
        order = self.dice.shuffled(list(zip([*names, column], [*extents, columns], strict=True)))
        weights = self._input(tuple(size for _, size in order), main.dtype)
        left = limited(Term(element, main.dtype, main.bound))
        axes = [f"({n} := te.reduce_axis((0, {e})))" for n, e in zip(names, extents, strict=True)]
        term = f"{left} * {weights.name}[{', '.join(name for name, _ in order)}]"
        result = Term(term, main.dtype, left.bound * weights.bound * _count(extents))
        body = f"te.sum(axis=[{', '.join(axes)}], expr={term})"
        return self._compute((*rows, columns), [result], body)

    def _reduction(self, main: ReadableTensor, shape: Shape) -> list[ReadableTensor]:
        extents: list[Size] = []
        most = _MOST_TERMS * self.scale**2
        for _ in range(self.dice.pick([1, 1, 2])):
            if shape and (self.dice.one_in(2) or _count([*shape, *extents]) * 3 > most):
                shape, extent = shape[:-1], shape[-1]
            else:
                room = most // _count([*shape, *extents])
                extent = size if (size := self._size()).value <= room else _constant(3)
            extents.append(extent if _count([*extents, extent]) < SMALL**2 else _constant(3))
        return self._reduced(main, shape, extents, self._dtype())

    def _reduced(
        self, main: ReadableTensor, shape: Shape, extents: list[Size], dtype: str
    ) -> list[ReadableTensor]:
        dice, spatial = self.dice, self._scope(_axes(shape))
        axes, bindings = list(spatial.axes), []
        for name, extent in zip("rq", extents, strict=False):
            axis, ends = self._reduce_axis(name, extent, self._scope(list(axes)))
            bindings.append(f"({name} := te.reduce_axis({parenthesised(ends)}, {name!r}))")
            axes.append(axis)
        scope, (reducer, types) = self._scope(axes), dice.pick(_REDUCERS)
        dtype = "int32" if dtype == "bool" else dtype
        terms = [limited(scope.around(scope.read(main), t or dtype), SMALL**2) for t in types]

        def packed(parts: Sequence[Term]) -> str:
            return parenthesised(parts) if len(parts) > 1 else parts[0].text

        options = [f"axis=[{', '.join(bindings)}]", f"expr={packed(terms)}"]
        if dice.one_in(4):
            options.append(f"where={scope.condition()}")
        if dice.one_in(4):
            starts = [limited(converted(spatial.leaf(), term.dtype)) for term in terms]
            options.append(f"init={packed(starts)}")
        results = [term._replace(bound=term.bound * _count(extents) + SMALL) for term in terms]
        return self._compute(shape, results, f"{reducer}({', '.join(options)})")

    def _reduce_axis(
        self, name: str, extent: Size, outer: Vocabulary
    ) -> tuple[Index, list[object]]:
        """An axis that may start away from 0, or have ends that differ from element to element."""
        match self.dice.between(0, 13):
            case 9 | 10:
                start = self.dice.pick([1, 2, -1])
                return Index(name, start, max(extent.value - 1, start)), [start, extent]
            case 11 | 12 if outer.axes:
                other = self.dice.pick(outer.axes)
                ends: list[list[object]] = [
                    [0, f"te.min({other} + 1, {extent})"],
                    [other, extent],
                    [other, f"{other} + 2"],
                ]
                greatest = max(extent.value - 1, other.greatest + 1)
                return Index(name, min(other.least, 0), greatest), self.dice.pick(ends)
            case 13:
                return Index(name, 0, 2), [
                    self.dice.between(0, 1),
                    f"{outer.index_from_data()} + 1",
                ]
        return axis_over(name, extent), [0, extent]

    def _scan(self, main: ReadableTensor, shape: Shape) -> list[ReadableTensor]:
        # A symbolic length leaves a step to take, since the reads must be in range at that step.
        most = min(shape[0].value - (not shape[0].text.isdigit()), 2) if shape else 0
        if most < 1:
            return self._elementwise(main, shape)
        dice, dtype, given = self.dice, self._dtype(), self.dice.between(1, most)
        first_rows = (_constant(given), *shape[1:])
        scope, inits, states, updates = self._scope(_axes(first_rows)), [], [], []
        for _ in range(1 + dice.one_in(4)):
            inits += self._compute(first_rows, [limited(scope.around(scope.leaf(), dtype))])
            call = f"te.placeholder({parenthesised(shape)}, {dtype!r}, NAME)"
            (name,) = self.program.define("S", call)
            states.append(
                ReadableTensor(name, shape, dtype, SMALL, (f"i - {dice.between(1, given)}",))
            )
        scope = self._scope(_axes(shape))
        for _ in states:
            step = dice.pick(states)
            if dice.one_in(2):
                step = self._reduced(step, shape, [_constant(3)], dtype)[0]._replace(fixed=("i",))
            term = scope.combined(converted(scope.read(step), dtype), scope.read(main))
            updates += self._compute(shape, [limited(scope.around(term, dtype))])
        groups = [
            f"[{', '.join(part.name for part in group)}]" for group in (inits, updates, states)
        ]
        names = self.program.define("T", f"te.scan({', '.join(groups)}, name=NAME)", len(states))
        return [ReadableTensor(name, shape, dtype, SMALL) for name in names]

    def _extern(self, main: ReadableTensor, shape: Shape) -> list[ReadableTensor]:
        axes, function = _axes(main.shape), f"flip{len(self.program.lines)}"
        loops = [f"te.loops.for_range(0, {axis.extent}) as {axis}" for axis in axes]
        mirrored = [f"{axis.extent} - 1 - {axis}" for axis in axes]
        header = f"with {', '.join(loops)}:\n        " if loops else ""
        store = f"outs[0][{parenthesised(axes)}] = ins[0][{parenthesised(mirrored)}]"
        if self.dice.one_in(3):
            flip = "lambda x, y: np.copyto(y, np.flip(x))"
            self.program.run(f"rc.register_func('programs.flip', {flip}, override=True)")
            header, store = "", "te.loops.call_packed('programs.flip', ins[0], outs[0])"
        self.program.run(f"def {function}(ins, outs):\n    {header}{store}")
        operands = f"[{parenthesised(main.shape)}], [{main.name}]"
        call = f"te.extern({operands}, {function}, NAME, reference=np.flip)"
        return [
            ReadableTensor(self.program.define("T", call)[0], main.shape, main.dtype, main.bound)
        ]

    def finish(self) -> Program:
        """Choose the outputs and the arguments, and give the inputs their values."""
        names = self.program.names
        *earlier, last = [s.name for s in self.sources if s.name.startswith("T")]
        outputs = [*(name for name in earlier if self.dice.one_in(6)), last]
        needed = dependency_order([names[last].op])
        roots = [name for name in outputs if name == last or names[name].op not in needed]
        tensors = [names[name] for name in (*self.values, *outputs) if name[0] != "n"]
        implied = {str(size) for tensor in tensors for size in tensor.shape}
        args = [*(name for name in self.values if name not in implied), *outputs]
        self.program.run(f"args = [{', '.join(args)}]")
        self.program.run(f"inputs = {{{', '.join(f'{k}: {v}' for k, v in self.values.items())}}}")
        self.program.run(f"s = te.create_schedule([{', '.join(roots)}])")
        return self.program
