"""Random index expressions in small loop nests, and their values at every point, in Python."""

import operator

from refcomp.ir.algebra import Facts, Relaxation, simplify
from refcomp.ir.nodes import Call, Cast, Const, Select, Var


def _truncdiv(a, b):
    return int(a / b) if b else 0


_ARITHMETIC = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul")},
    "floordiv": lambda a, b: a // b if b else 0,
    "floormod": lambda a, b: a % b if b else 0,
    "truncdiv": _truncdiv,
    "truncmod": lambda a, b: a - b * _truncdiv(a, b) if b else 0,
    "min": min,
    "max": max,
}
_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")}
_MEANINGS = _ARITHMETIC | _COMPARISONS | {"and": operator.and_, "or": operator.or_}
_MEANINGS |= {"not": operator.not_, "neg": operator.neg, "abs": abs}
_LIKELY = [*_ARITHMETIC, "add", "add", "mul", "floordiv", "floormod"]


def value(node, point):
    match node:
        case Var():
            return point[node]
        case Const(number):
            return number
        case Select(condition, if_true, if_false):
            return value(if_true if value(condition, point) else if_false, point)
        case Call(op, args):
            result = _MEANINGS[op](*(value(arg, point) for arg in args))
        case Cast(inner):
            result = value(inner, point)
    return (result + 128) % 256 - 128 if node.dtype == "int8" else result


def _index(random, variables, depth):
    if not depth or random.random() < 0.1:
        return random.choice([*variables, *variables, Const(random.randint(-3, 9))])
    a, b = (_index(random, variables, depth - 1) for _ in range(2))
    op, constant = random.choice(_LIKELY), Const(random.choice([2, 3, 4, 4, 6, 8, 12, -2, 0]))
    match random.randrange(12):
        case 0:
            return Select(_condition(random, variables, depth - 1), a, b)
        case 1:  # arithmetic on values, which may wrap
            narrow = Call(op, Cast(Call("mul", a, constant), "int8"), Cast(b, "int8"))
            return Cast(narrow, "index")
        case 2:  # what a split and a fuse leave behind
            high = Call("mul", Call("floordiv", a, constant), constant)
            return Call("add", high, Call("floormod", random.choice([a, b]), constant))
        case 3 | 4:
            return Call("add", Call("mul", a, constant), b)
    return Call(op, a, random.choice([b, constant, constant]))


def _condition(random, variables, depth):
    comparison = Call(
        random.choice([*_COMPARISONS]), *(_index(random, variables, depth) for _ in range(2))
    )
    if random.random() < 0.7:
        return comparison
    both = Call(random.choice(["and", "or"]), comparison, _condition(random, variables, 1))
    return random.choice([both, Call("not", both)])


def random_claim(random):
    """An index, a condition, and the loops around both. The first variable is a size."""
    variables, loops = [Var("n")], []
    for name in "ijk"[: random.randint(1, 3)]:
        start = random.choice([*[Const(0)] * 4, Const(-2), variables[-1]])
        extent = random.choice([*map(Const, (1, 2, 3, 4, 4)), variables[0]])
        variables.append(Var(name))
        loops.append((variables[-1], start, Call("add", start, extent)))
    return _index(random, variables, 3), _condition(random, variables, 1), variables[0], loops


def _points(size, loops):
    points = [{size: number} for number in (0, 1, 2, 5)]
    for var, start, stop in loops:
        points = [p | {var: x} for p in points for x in range(value(start, p), value(stop, p))]
    return points


def _facts(size, loops):
    facts = Facts([size])
    for loop in loops:
        facts = facts.within(*loop)
    return facts


def assert_simplifies(index, condition, size, loops):
    """The condition keeps its value, and the index does wherever that is assumed."""
    facts = _facts(size, loops)
    test = simplify(condition, facts)
    assumed = facts.assuming(test)
    simple, (low, high) = simplify(index, assumed), assumed.interval(index)
    for point in _points(size, loops):
        assert value(test, point) == value(condition, point), f"{condition} became {test}: {point}"
        if value(condition, point):
            exact = value(index, point)
            assert value(simple, point) == exact, f"{index} became {simple}: {point}"
            assert low <= exact <= high, f"{index} is not from {low} to {high}: {point}"


def assert_relaxes(index, _, size, loops):
    """With all loops but the first running, the index stays between its bounds."""
    relaxation = Relaxation(_facts(size, loops[:1]))
    for loop in loops[1:]:
        relaxation.relax(*loop)
    low, high = (end.node() for end in relaxation.bounds(simplify(index, relaxation.facts)))
    assert relaxation.relaxed.isdisjoint(low.vars | high.vars)
    for point in _points(size, loops):
        ends = value(low, point), value(high, point)
        assert ends[0] <= value(index, point) <= ends[1], f"{index} leaves {low}, {high}: {point}"
