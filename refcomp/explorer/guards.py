"""The tests that are left in the lowered loops: where each came from, and why it had to stay.

A guard is dropped only on proof. So one that stays is either false in some iteration, which is
then named, or depends on something that the prover cannot see.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from refcomp.explorer.derivations import identifier
from refcomp.explorer.origins import Origins
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.nodes import FALSE, Call, Checked, Node, Var, conjunction
from refcomp.ir.printer import function_lines
from refcomp.ir.statements import Assert, For, Function, If, Statement, expressions
from refcomp.ir.traversal import substitute, walk
from refcomp.lowering.bounds import Bounds
from refcomp.lowering.skeleton import Skeleton
from refcomp.lowering.trip_counts import visits
from refcomp.te.expr import ScalarVar
from refcomp.te.schedule.relations import Split

_MOST_GUARDS = 60
_CORNERS = 32


@dataclass(frozen=True)
class Guard:
    """A line of the lowered IR, what asked for it, and why it could not be dropped."""

    code: str
    kind: str
    causes: list[str]
    verdict: str
    origins: list[int]


@dataclass(frozen=True)
class _Cause:
    """A guard as bound inference made it. Passes rename its loops, but they keep their axes."""

    axes: frozenset[object]
    text: str


def remaining_guards(lowered: Function, bounds: Bounds, origins: Origins) -> list[Guard]:
    skeletons = bounds.skeletons.values()
    axes = {loop.var: loop.axis.symbol for skeleton in skeletons for loop in skeleton.loops}
    causes = [cause for skeleton in skeletons for cause in _causes(skeleton, axes)]
    lines = {id(s): text.strip() for text, s in function_lines(lowered) if text.strip() != "else:"}
    found = []
    for statement, loops, _, _ in visits(lowered.body, Facts(lowered.sizes)):
        code = lines[id(statement)]
        for message in _run_time_checks(statement):
            kind = "assertion" if isinstance(statement, Assert) else "checked subscript"
            verdict = (
                "It depends on sizes alone, so it is tested once, on entry."
                if isinstance(statement, Assert)
                else "The subscript was not proved in range, so it is tested at every access."
            )
            cited = origins.of_statement(statement, lowered)
            found.append(Guard(code, kind, [f"A call must fail if {message}."], verdict, cited))
        if test := _test_in(statement):
            kind, condition = test
            involved = [loop for loop in loops if loop.var in condition.vars]
            involved += [statement] if isinstance(statement, For) else []
            own = {loop.axis for loop in involved}
            asked = [cause.text for cause in causes if own and own <= cause.axes]
            cited = [n for loop in involved for n in origins.of_statement(loop, lowered)]
            found.append(Guard(code, kind, asked or [_NOT_OURS], _verdict(condition, loops), cited))
        if len(found) >= _MOST_GUARDS:
            break
    return found


_NOT_OURS = "The definition itself asks for it, or the sizes decide whether a stage has any work."


def _causes(skeleton: Skeleton, axes: Mapping[Var, Var]) -> Iterator[_Cause]:
    name, facts, extents = skeleton.key.name, skeleton.sites[-1].facts, skeleton.extents
    texts: list[tuple[Node, str]] = []
    for split in (r for r in skeleton.scheme.relations if isinstance(r, Split)):
        if (guard := skeleton.split_guards.get(split.parent)) is not None:
            whole, size = extents[split.parent], extents[split.inner]
            parent = identifier(split.parent.name)
            text = f"{name} splits {parent}, of extent {whole}, into parts of {size}"
            texts.append((guard, f"{text}, and the last part can pass the end."))
    for guard in skeleton.region_guards:
        text = f"{name} has a buffer of one size in every iteration, and is clamped to its shape"
        texts.append((guard, f"{text} and to what is read: {simplify(guard, Facts())}."))
    for guard, text in texts:
        if simplify(guard, facts).vars:
            yield _Cause(frozenset(axes[var] for var in guard.vars if var in axes), text)


def _run_time_checks(statement: Statement) -> list[str]:
    if isinstance(statement, Assert):
        return [statement.message]
    nodes = walk(*expressions(statement), enter=lambda node: node.checks)
    return list(dict.fromkeys(node.message for node in nodes if isinstance(node, Checked)))


def _test_in(statement: Statement) -> tuple[str, Node] | None:
    """The kind of guard in `statement`, and the condition under which it changes nothing."""
    match statement:
        case If(condition, _, orelse):
            return "two versions" if orelse else "guard", condition
        case For(_, start, stop):
            tests = []
            for bound, op in ((start, "max"), (stop, "min")):
                if isinstance(bound, Call) and bound.op == op:
                    steady, moving = sorted(bound.args, key=lambda arg: arg.rank)
                    tests.append(
                        Call("le", *((moving, steady) if op == "max" else (steady, moving)))
                    )
            return ("loop bound", conjunction(*tests)) if tests else None
    return None


def _verdict(condition: Node, loops: Sequence[For]) -> str:
    if condition.reads:
        return "It depends on data, which only the running kernel sees."
    if (point := _counterexample(condition, loops)) is not None:
        where = ", ".join(
            f"{var} = {value}" for var, value in point.items() if var in condition.vars
        )
        return f"It is needed: {condition} is false at {where}."
    limits = [bound for loop in loops if loop.var in condition.vars for bound in expressions(loop)]
    sizes = {v.name for node in (condition, *limits) for v in node.vars if isinstance(v, ScalarVar)}
    if sizes:
        names = ", ".join(sorted(sizes))
        return f"Whether {condition} holds depends on {names}, known only at the call."
    return f"{condition} holds at the corners of its loops, but was not proved everywhere between."


def _counterexample(condition: Node, loops: Sequence[For]) -> dict[Var, Node] | None:
    """A corner of the loops at which `condition` is false."""
    ends = [(1, 0) if loop.var in condition.vars else (0,) for loop in loops]
    for corner in itertools.islice(itertools.product(*ends), _CORNERS):
        point: dict[Var, Node] = {}
        for loop, is_last in zip(loops, corner, strict=True):
            value = (polynomial(loop.stop) - 1).node() if is_last else loop.start
            point[loop.var] = simplify(substitute(value, point), Facts())
        if simplify(substitute(condition, point), Facts()) is FALSE:
            return point
    return None
