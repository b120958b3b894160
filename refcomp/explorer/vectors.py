"""Which inner loops became vector code, and for the others, why not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from refcomp.explorer.origins import Origins
from refcomp.ir import statements as ir
from refcomp.ir.algebra import Facts, polynomial
from refcomp.ir.nodes import ONE, ZERO, Const, Load, Node, Var
from refcomp.ir.traversal import loads
from refcomp.lowering.codegen.kernel_compiler import source_of
from refcomp.lowering.codegen.outlining import uses
from refcomp.lowering.passes.flatten import flatten_indices
from refcomp.lowering.target import Target
from refcomp.lowering.trip_counts import Visit, accesses, visits

_MOST_LOOPS = 16
# The passes that can take a loop's mark away, and when each does.
_DEMOTIONS = {
    "settle_loop_kinds": "a loop inside it is vectorized too, and only the innermost can be",
    "mask_conditionals": "its body holds a statement that has no form for vectors",
    "vectorize_loops": "its lanes would not all run the same inner iterations",
}


@dataclass(frozen=True)
class InnerLoop:
    """`verdict` is "vector", "LLVM" or "scalar". `share` is of all the loads and stores."""

    name: str
    writes: str
    verdict: str
    reason: str
    origins: list[int]
    share: float = 0


def inner_loops(
    lowered: ir.Function,
    later: Mapping[str, ir.Function],
    llvm_ir: str,
    facts: Facts,
    target: Target,
    origins: Origins,
) -> list[InnerLoop]:
    """The busiest first. `later` is the function after each of the target's passes."""
    flat = flatten_indices(lowered)
    work = [
        (visit, visit.times * accesses((visit.statement,), visit.facts))
        for visit in _inner(flat, facts)
    ]
    work = sorted(work, key=lambda pair: -pair[1])[:_MOST_LOOPS]
    total = max(accesses(flat.body, facts), 1)
    kinds = {name: {s.var: s.kind for s in _loops(f.body)} for name, f in later.items()}
    is_marked = any(loop.kind == "vectorized" for loop in _loops(flat.body))
    nested = {loop.var: loop for loop in _loops(lowered.body)}
    found: dict[tuple[object, ...], InnerLoop] = {}
    for visit, cost in work:
        loop = visit.statement
        assert isinstance(loop, ir.For)
        if loop.kind == "vectorized":
            verdict, reason = _marked(loop, kinds, target)
        elif "vector.body" in llvm_ir and _llvm_vectorizes(nested[loop.var], target):
            verdict, reason = "LLVM", "Not marked, but LLVM finds the vectors by itself."
        else:
            verdict, reason = "scalar", _unmarked(loop, is_marked)
        stores = [s for s in ir.walk_statements(loop.body) if isinstance(s, ir.Store)]
        writes = ", ".join(dict.fromkeys(store.buffer.name for store in stores))
        row = InnerLoop(str(loop.var), writes, verdict, reason, origins.of_statement(loop, flat))
        old = found.setdefault(key := (loop.axis or loop.var, writes, reason), row)
        found[key] = replace(old, share=old.share + cost / total)
    return sorted(found.values(), key=lambda row: -row.share)


def _loops(body: ir.Body) -> list[ir.For]:
    return [statement for statement in ir.walk_statements(body) if isinstance(statement, ir.For)]


def _inner(function: ir.Function, facts: Facts) -> Iterator[Visit]:
    """The loops that are marked as vectorized, and the innermost ones outside those."""
    for visit in visits(function.body, facts):
        if isinstance(loop := visit.statement, ir.For):
            is_in_vector = any(outer.kind == "vectorized" for outer in visit.loops)
            if loop.kind == "vectorized" or not (is_in_vector or _loops(loop.body)):
                yield visit


def _marked(
    loop: ir.For, kinds: Mapping[str, Mapping[Var, str]], target: Target
) -> tuple[str, str]:
    for name, kind_of in kinds.items():
        if kind_of.get(loop.var, "vectorized") != "vectorized":
            return (
                "scalar",
                f"Marked, but {name} kept it a loop: {_DEMOTIONS.get(name, 'it must be')}.",
            )
    lanes = polynomial(loop.stop) - loop.start
    notes = [f"{lanes.node()} iterations at once, in {8 * target.vector_bytes}-bit registers."]
    if scattered := _scattered(loop):
        notes.append(f"{scattered}, so each lane is moved by itself, which is slow.")
    if any(isinstance(s, ir.If) for s in ir.walk_statements(loop.body)):
        notes.append("A guard in it masks some lanes.")
    return "vector", " ".join(notes)


def _unmarked(loop: ir.For, is_any_marked: bool) -> str:
    stores = [s for s in ir.walk_statements(loop.body) if isinstance(s, ir.Store)]
    scattered = _scattered(loop)
    if loop.start.reads or loop.stop.reads:
        return (
            "Its range comes from data. Vectors need results that share that range, "
            "or terms that lie side by side."
        )
    if any(loop.var not in store.indices[0].vars for store in stores):
        reason = (
            "Every iteration updates one element. Put a spatial loop innermost, or use rfactor."
        )
        return f"{reason} {scattered}." if scattered else reason
    if scattered:
        return f"{scattered}. Put innermost a loop that walks along a last dimension."
    if not isinstance(loop.stop, Const):
        return "Its extent is not a constant. Split it, and vectorize the inner loop."
    why = (
        "LLVM leaves alone a kernel that has vectors of its own"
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
        f"{name} is accessed " + (f"with a stride of {stride}" if stride else "at uneven steps")
        for name, stride in strides
        if stride not in (ZERO, ONE)
    )


def _stride(offset: Node, var: Var) -> Node | None:
    parts = polynomial(offset).linear_in(var)
    return parts[0].node() if parts and all(var not in part.node().vars for part in parts) else None


def _llvm_vectorizes(loop: ir.For, target: Target) -> bool:
    """LLVM's output does not name the loops that it vectorized, so this one is compiled alone."""
    from refcomp.lowering.codegen.native import emit

    if any(isinstance(s, ir.CallPacked) for s in ir.walk_statements(loop.body)):
        return False
    body = (replace(loop, kind="serial"),)
    own = {
        s.buffer if isinstance(s, ir.Allocate) else getattr(s, "var", None)
        for s in ir.walk_statements(body)
    }
    params = tuple(thing for thing in uses(body) if thing not in own)
    written = tuple(s.buffer for s in ir.walk_statements(body) if isinstance(s, ir.Store))
    alone = ir.Function("alone", params, written, body)
    return b"vector.body" in emit(source_of(alone, target), "alone", target, "ll")
