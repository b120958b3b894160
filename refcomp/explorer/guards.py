"""The tests that are left in the lowered loops: where each came from, and why it had to stay.

A guard is dropped only on proof. So one that stays is either false in some iteration, which is
then named, or depends on something that the prover cannot see.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from refcomp.explorer.domains import Domain, Uncountable, domains
from refcomp.explorer.origins import Origins
from refcomp.explorer.sample import Sample
from refcomp.explorer.wording import identifier, listed, plural
from refcomp.ir.algebra import simplify
from refcomp.ir.nodes import Call, Checked, Node, Var, conjunction, negation
from refcomp.ir.printer import Names, function_lines
from refcomp.ir.statements import Assert, For, Function, If, Statement, expressions
from refcomp.ir.traversal import walk
from refcomp.lowering.bounds import Bounds
from refcomp.lowering.skeleton import Skeleton
from refcomp.te.schedule.relations import Split

_MOST_GUARDS = 60
_NOT_OURS = "The definition itself asks for it, or the sizes decide whether a stage has any work."


@dataclass(frozen=True)
class GuardNote:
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


def remaining_guards(
    lowered: Function, bounds: Bounds, sample: Sample, origins: Origins
) -> list[GuardNote]:
    skeletons = bounds.skeletons.values()
    axes = {loop.var: loop.axis.symbol for skeleton in skeletons for loop in skeleton.loops}
    causes = [cause for skeleton in skeletons for cause in _causes(skeleton, axes)]
    printed = function_lines(lowered, names := Names())
    lines = {id(s): text.strip() for text, s in printed if text.strip() != "else:"}
    found = []
    for statement, domain in domains(lowered.body, Domain(sample.constants)):
        code = lines[id(statement)]
        for message in _run_time_checks(statement):
            kind = "assertion" if isinstance(statement, Assert) else "checked subscript"
            verdict = (
                "It cannot be decided before the call, so it is tested as the kernel runs."
                if isinstance(statement, Assert)
                else "The subscript was not proved in range, so it is tested at every access."
            )
            cited = origins.of_statement(statement, lowered)
            found.append(GuardNote(code, kind, [f"A call must fail if {message}."], verdict, cited))
        if test := _test_in(statement):
            kind, condition = test
            involved = [loop for loop in domain.loops if loop.var in condition.vars]
            involved += [statement] if isinstance(statement, For) else []
            own = {loop.axis for loop in involved}
            asked = [*dict.fromkeys(cause.text for cause in causes if own and own <= cause.axes)]
            cited = [n for loop in involved for n in origins.of_statement(loop, lowered)]
            verdict = _verdict(statement, condition, domain, sample, names)
            found.append(GuardNote(code, kind, asked or [_NOT_OURS], verdict, cited))
        if len(found) >= _MOST_GUARDS:
            break
    return found


def _causes(skeleton: Skeleton, axes: Mapping[Var, Var]) -> Iterator[_Cause]:
    name, facts, extents = identifier(skeleton.key.name), skeleton.sites[-1].facts, skeleton.extents
    texts: list[tuple[Node, str]] = []
    for split in (r for r in skeleton.scheme.relations if isinstance(r, Split)):
        if (guard := skeleton.split_guards.get(split.parent)) is not None:
            whole, size = extents[split.parent], extents[split.inner]
            text = f"{name} splits the {whole} values of {identifier(split.parent.name)} into parts"
            texts.append((guard, f"{text} of {size}, and the last part can pass the end."))
    for guard in skeleton.region_guards:
        text = f"The buffer of {name} has one size in every iteration, so at the edges a part of it"
        texts.append((guard, f"{text} can lie outside {name}, or go unread."))
    for guard, text in texts:
        if simplify(guard, facts).vars:
            yield _Cause(frozenset(axes[var] for var in guard.vars if var in axes), text)


def _run_time_checks(statement: Statement) -> list[str]:
    if isinstance(statement, Assert):
        return [statement.message]
    nodes = walk(*expressions(statement), enter=lambda node: node.checks)
    return list(dict.fromkeys(node.message for node in nodes if isinstance(node, Checked)))


def _cuts(loop: For) -> Iterator[tuple[str, Node, Node]]:
    """Each end of the loop that a `max` or a `min` can move: its verb, the end, and its usual."""
    for verb, bound, op in (("starts", loop.start, "max"), ("stops", loop.stop, "min")):
        if isinstance(bound, Call) and bound.op == op:
            yield verb, bound, min(bound.args, key=lambda arg: arg.rank)


def _test_in(statement: Statement) -> tuple[str, Node] | None:
    """The kind of guard in `statement`, and the condition under which it changes nothing."""
    match statement:
        case If(condition, _, orelse):
            return "two versions" if orelse else "guard", condition
        case For() if tests := [Call("eq", end, usual) for _, end, usual in _cuts(statement)]:
            return "loop bound", conjunction(*tests)
    return None


def _verdict(
    statement: Statement, condition: Node, domain: Domain, sample: Sample, names: Names
) -> str:
    """It speaks only of what the line itself says, in the names that the line uses."""
    sizes = listed(f"{names[size]} = {n}" for size, n in sample.sizes.items())
    failing = domain.where(negation(condition))
    try:
        total, false = domain.count(), failing.count()
        point = failing.first() if false else {}
    except Uncountable:
        if condition.reads:
            return "It depends on data, which only the running kernel sees."
        return "It could not be proved to hold in every iteration."
    if not false:
        if sample.sizes:
            return f"With {sizes} it changes nothing, but that was not proved for every size."
        return "It changes nothing in any iteration, but the compiler could not prove that."
    at = listed(f"{names[var]} = {n}" for var, n in point.items() if var in condition.vars)
    at, opening = f", first at {at}" * bool(condition.vars & point.keys()), "It is needed: "
    opening += f"with {sizes}, " * bool(sample.sizes)
    share = f"{false:,} of {plural(total, 'time')}"
    if not isinstance(statement, For):
        return f"{opening}the test fails {share}{at}."
    ends = [(verb, *(domain.value(x, point) for x in pair)) for verb, *pair in _cuts(statement)]
    how = listed(f"{verb} at {end} instead of {usual}" for verb, end, usual in ends if end != usual)
    return f"{opening}the loop is cut short {share}{at}, where it {how}."
