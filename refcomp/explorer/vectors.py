"""Which inner loops became vector code, as the assembly shows, and why the others did not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from refcomp.explorer.assembly import Line
from refcomp.explorer.domains import Domain, Uncountable, domains
from refcomp.explorer.instruction_kinds import Usage, usage_of
from refcomp.explorer.origins import Origins
from refcomp.explorer.sample import Sample
from refcomp.explorer.wording import identifier, listed
from refcomp.ir import statements as ir
from refcomp.ir.algebra import polynomial
from refcomp.ir.nodes import ONE, ZERO, Const, Load, Node, Var
from refcomp.ir.traversal import loads
from refcomp.lowering.passes.vectorize import vectorize_loops
from refcomp.lowering.target import Target
from refcomp.lowering.trip_counts import visits

_BLOCK_CALLS = {"memset", "memcpy", "memmove", "bzero"}


@dataclass(frozen=True)
class InnerLoop:
    """`verdict` is "vector", "lane by lane", "scalar", "library" or "merged".

    `bits` is its widest vector, `share` its part of all the loads and stores, and `lines` are the
    positions of its instructions in the assembly.
    """

    name: str
    writes: str
    verdict: str
    bits: int
    reason: str
    origins: list[int]
    lines: list[int]
    share: float


def inner_loops(
    lowered: ir.Function,
    later: Mapping[str, ir.Function],
    assembly: list[Line],
    sample: Sample,
    target: Target,
    origins: Origins,
    names: Mapping[object, str],
) -> list[InnerLoop]:
    """The busiest first. `later` is the function after each of the target's passes.

    `names` has what the code calls the buffer of each stage.
    """
    passes, functions = list(later), list(later.values())
    flat, prepared = functions[passes.index(vectorize_loops.__name__) - 1], functions[-1]
    owners = dict(zip(map(id, _leaves(prepared.body)), _owners(flat, target), strict=True))
    lines = defaultdict(list)
    for position, line in enumerate(assembly):
        lines[id(owners.get(id(line.statement)))].append(position)

    marked = {loop.axis or loop.var for loop in _loops(lowered.body) if loop.kind == "vectorized"}
    work = _work(flat, sample)
    total = max(sum(work.values()), 1)
    found: dict[tuple[object, ...], InnerLoop] = {}
    inner = {id(loop): loop for loop in owners.values() if loop}
    for loop in sorted(inner.values(), key=lambda loop: -_work_in(loop, work)):
        usage = usage_of([assembly[position].text for position in lines[id(loop)]])
        is_marked = (loop.axis or loop.var) in marked
        verdict, reason = _verdict(loop, usage, bool(lines[id(loop)]), is_marked, bool(marked))
        written = (s.buffer for s in _leaves(loop.body) if isinstance(s, ir.Store))
        writes = ", ".join({names.get(b.tensor) or identifier(b.name): None for b in written})
        bits, cited = usage.bits if verdict != "scalar" else 0, origins.of_statement(loop, flat)
        row = InnerLoop(identifier(loop.var.name), writes, verdict, bits, reason, cited, [], 0)
        old = found.setdefault(key := (loop.axis or loop.var, writes, verdict, reason), row)
        share = old.share + _work_in(loop, work) / total
        found[key] = replace(old, lines=sorted(old.lines + lines[id(loop)]), share=share)
    return sorted(found.values(), key=lambda row: -row.share)


def _loops(body: ir.Body) -> list[ir.For]:
    return [statement for statement in ir.walk_statements(body) if isinstance(statement, ir.For)]


def _leaves(body: ir.Body) -> list[ir.Statement]:
    return [s for s in ir.walk_statements(body) if isinstance(s, ir.Store | ir.Let)]


def _owners(function: ir.Function, target: Target) -> Iterator[ir.For | None]:
    """For each of the `_leaves` that vectorizing `function` gives, the inner loop behind it."""
    pending = list(reversed(function.body))
    while pending:
        match statement := pending.pop():
            case ir.For(body=body) if statement.kind == "vectorized" or not _loops(body):
                alone = vectorize_loops(replace(function, body=(statement,)), target.vector_bytes)
                yield from (statement for _ in _leaves(alone.body))
            case ir.For() | ir.While() | ir.If():
                pending += reversed((*statement.body, *getattr(statement, "orelse", ())))
            case ir.Store() | ir.Let():
                yield None


def _work(function: ir.Function, sample: Sample) -> dict[int, int]:
    """The loads and stores of each statement, by its `id`. Where data decides, an estimate."""
    work = {}
    exact = domains(function.body, Domain(sample.constants))
    for (statement, domain), visit in zip(exact, visits(function.body, sample.facts), strict=True):
        if isinstance(statement, ir.Store | ir.Let):
            try:
                times = domain.count()
            except Uncountable:
                times = visit.times
            each = len(loads(*ir.expressions(statement))) + isinstance(statement, ir.Store)
            work[id(statement)] = times * each
    return work


def _work_in(loop: ir.For, work: Mapping[int, int]) -> int:
    return sum(work[id(statement)] for statement in _leaves(loop.body))


def _verdict(
    loop: ir.For, usage: Usage, has_code: bool, is_marked: bool, is_any_marked: bool
) -> tuple[str, str]:
    """The verdict comes from the instructions alone. The loop IR only helps to say why."""
    if not has_code:
        return "merged", (
            "No instruction is its own: LLVM merged it with the code around it, or found that "
            "it has nothing to do."
        )
    if usage.calls and {*usage.calls} <= _BLOCK_CALLS and len(_leaves(loop.body)) == 1:
        return "library", f"LLVM replaced it with a call of the C library's {listed(usage.calls)}."
    if called := [name for name in usage.calls if name not in _BLOCK_CALLS]:
        reason = f"It calls {listed(called)} once for each element."
        return ("lane by lane" if usage.bits else "scalar"), reason
    if not usage.bits:
        return "scalar", _demoted(loop) if is_marked else _unmarked(loop, is_any_marked)
    registers = f"{usage.bits}-bit registers"
    if loop.kind != "vectorized":
        rest = " Some of its work still goes one number at a time." * bool(
            usage.singles or usage.moves
        )
        return "vector", f"LLVM made vectors of it by itself, in {registers}.{rest}"
    scattered = _scattered(loop)
    if usage.singles:
        cause = f" {scattered}." if scattered else ""
        single = usage.singles[0].split()[0]
        return "lane by lane", f"It uses {registers}, but {single} takes one lane at a time.{cause}"
    notes = [f"It is marked with vectorize, and runs in {registers}."]
    notes += ["Some lanes are loaded or stored one at a time."] * bool(usage.moves)
    return "vector", " ".join([*notes, *[f"{scattered}, which costs more."] * bool(scattered)])


def _demoted(loop: ir.For) -> str:
    """Why a loop that the schedule marked has no vector instruction."""
    if loop.kind != "vectorized":
        cause = "its extent is not a constant, or it holds a statement that has no vector form"
    elif _loops(loop.body):
        cause = "its lanes would not all run the same inner iterations, or they are too few"
    else:
        cause = _scattered(loop) or "its few lanes fit ordinary instructions"
    return f"It is marked with vectorize, but {cause}."


def _unmarked(loop: ir.For, is_any_marked: bool) -> str:
    stores = [s for s in ir.walk_statements(loop.body) if isinstance(s, ir.Store)]
    scattered = _scattered(loop)
    if loop.start.reads or loop.stop.reads:
        return (
            "Its range comes from data. Vectors need results that share that range, "
            "or terms that lie side by side."
        )
    if any(loop.var not in store.indices[0].vars for store in stores):
        reason = "All its iterations update one element. Put another loop inside, or use rfactor."
        return f"{reason} {scattered}." if scattered else reason
    if scattered:
        return f"{scattered}. Put innermost a loop that walks along a last dimension."
    if not isinstance(loop.stop, Const):
        return "Its extent is not a constant. Split it, and vectorize the inner loop."
    why = (
        "LLVM makes no vectors in a kernel that has marked loops"
        if is_any_marked
        else "LLVM left it alone"
    )
    return f"It is not marked with vectorize, and {why}."


def _scattered(loop: ir.For) -> str:
    """A clause on each access whose elements do not lie side by side as the loop runs."""
    places: list[Load] = []
    for statement in ir.walk_statements(loop.body):
        places += loads(*ir.expressions(statement))
        places += (
            [Load(statement.buffer, statement.indices)] if isinstance(statement, ir.Store) else []
        )
    strides = {(place.source.name, _stride(place.indices[0], loop.var)): None for place in places}
    return "; ".join(
        f"{identifier(name)} is accessed "
        + (f"in steps of {stride} elements" if stride else "at uneven steps")
        for name, stride in strides
        if stride not in (ZERO, ONE)
    )


def _stride(offset: Node, var: Var) -> Node | None:
    parts = polynomial(offset).linear_in(var)
    return parts[0].node() if parts and all(var not in part.node().vars for part in parts) else None
