"""Simplifies `//` and `%` of indices, which every split, fuse and reshape leaves behind.

(8 * i + j) // 8         is  i          when 0 <= j < 8
(8 * i + j) // 32        is  i // 4     likewise
f // 7 * 7 + f % 7       is  f
"""

import math

from refcomp.ir.algebra.facts import Facts
from refcomp.ir.algebra.polynomials import Polynomial, polynomial
from refcomp.ir.nodes import Call, Const, Node

Pair = tuple[Polynomial, Polynomial]


def _atom(op: str, x: Polynomial, divisor: Node) -> Polynomial:
    return polynomial(Call(op, x.node(), divisor))


def _by_constant(x: Polynomial, divisor: int, facts: Facts) -> Pair:
    whole = x.where(lambda monomial, c: not monomial or c % divisor == 0).divided(divisor)
    rest = x - whole * divisor
    low, high = facts.interval(rest)
    if low // divisor == high // divisor:
        return whole + low // divisor, rest - low // divisor * divisor
    for step in sorted({math.gcd(c, divisor) for m, c in rest.terms.items() if m} - {1})[::-1]:
        coarse = rest.where(lambda m, c, step=step: not m or c % step == 0).divided(step)  # type: ignore[misc]
        low, high = facts.interval(fine := rest - coarse * step)
        if low >= 0 and high < step:  # then the fine terms never carry
            quotient, remainder = _by_constant(coarse, divisor // step, facts)
            return whole + quotient, remainder * step + fine
    quotient, remainder, inner = rest, rest, divisor  # next, y // 2 // 3 and y % 6 % 3
    for monomial, coefficient in rest.terms.items():
        match monomial:
            case (Call("floordiv", (y, Const(k))),) if (coefficient, inner) == (
                1,
                divisor,
            ) and k > 0:
                quotient, inner = (rest - monomial[0]) * k + y, divisor * k
            case (Call("floormod", (y, Const(k))),) if k > 0 and coefficient * k % divisor == 0:
                remainder += (polynomial(y) - monomial[0]) * coefficient
    remainder = remainder.where(lambda _, c: c % divisor)
    return (
        whole + _atom("floordiv", quotient, Const(inner)),
        _atom("floormod", remainder, Const(divisor)),
    )


def divide(x: Polynomial, divisor: Node, facts: Facts) -> Pair:
    """`x // divisor` and `x % divisor`."""
    if isinstance(divisor, Const) and divisor.value > 0:
        return _by_constant(x, divisor.value, facts)
    if not facts.le(1, divisor):
        return _atom("floordiv", x, divisor), _atom("floormod", x, divisor)
    by = polynomial(divisor)
    whole, rest = x.divided_by(by)
    if len(by.terms) > 1 and len(rest.terms) >= len(x.terms):
        whole, rest = Polynomial(), x
    if _is_below(rest, by, facts):
        return whole, rest
    for factor in _factors(by):  # (n * i + j) // (2 * n) is i // 2, when 0 <= j < n
        coarse, fine = rest.divided_by(factor)
        if coarse.terms and facts.le(1, factor) and _is_below(fine, factor, facts):
            quotient, remainder = divide(coarse, by.divided_by(factor)[0].node(), facts)
            return whole + quotient, remainder * factor + fine
    return whole + _atom("floordiv", rest, divisor), _atom("floormod", rest, divisor)


def _is_below(x: Polynomial, limit: Polynomial, facts: Facts) -> bool:
    return facts.le(0, x) and facts.le(x + 1, limit)


def _factors(product: Polynomial) -> list[Polynomial]:
    """Some of the proper factors: the common number, what it leaves, and the common atoms."""
    number = math.gcd(*product.terms.values())
    atoms = [a for a in product.atoms if all(a in monomial for monomial in product.terms)]
    found = [polynomial(number), product.divided(number)] if number > 1 else []
    return [f for f in (*found, *map(polynomial, atoms)) if f.terms != product.terms]


def recombine(x: Polynomial, facts: Facts) -> Polynomial:
    """`x` with each quotient that stands beside its remainder put together with it again."""
    pending, used = x.atoms, set()
    while pending:
        atom = pending.pop()
        if not (isinstance(atom, Call) and atom.op == "floormod" and len(x.terms) > 1):
            continue
        y, divisor = atom.args
        parts = x.linear_in(atom)
        if not parts or not parts[0].terms or not facts.le(1, divisor):
            continue
        quotient = divide(polynomial(y), divisor, facts)[0]
        choices = [(quotient, polynomial(y))]
        for other in x.atoms:  # y // 4 % 3 * 4 + y % 4 is y % 12
            match other, divisor:
                case Call("floormod", (z, Const(k))), Const(m) if z is quotient.node() and k > 0:
                    choices.append(
                        (polynomial(other), divide(polynomial(y), Const(m * k), facts)[1])
                    )
                # The remainder may have lost a term that its quotient needs: y // 6 * 6 + y' % 6.
                case Call("floordiv", (z, Const(k))), Const(m) if k > 0 and k % m == 0:
                    whole = divide(polynomial(z), Const(k // m), facts)[0]
                    if z is not y and divide(whole, divisor, facts)[1].node() is atom:
                        choices.append((polynomial(other), whole))
        for high_part, together in choices:
            present = (parts[0] * high_part * divisor).where(lambda monomial, _: monomial)
            if present.terms and present.terms.items() <= x.terms.items():
                x += parts[0] * (together - high_part * divisor - atom)
                # A remainder that was passed over may have its quotient now. Each is used once.
                used.add(atom)
                pending = [other for other in x.atoms if other not in used]
                break
    return x
