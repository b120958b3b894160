"""What a case really exercises. A call that is undone later, or has no effect, does not count."""

import re

from refcomp.ir import dtypes
from refcomp.ir.nodes import Const
from refcomp.ir.statements import Barrier, For, Prefetch, walk_statements
from refcomp.te import ComputeOp, ExternOp, ScanOp
from refcomp.te.schedule.relations import Fuse
from refcomp.te.schedule.schemes import root_axes

_LOOP_KINDS = {
    "vectorized": "vectorize",
    "unrolled": "unroll",
    "parallel": "parallel",
    "thread": "bind",
}
_NEW_STAGES = ("cache_read", "cache_write", "rfactor")
_IN_THE_SCRIPT = {
    "comm_reducer": r"comm_reducer",
    "where": r"where=",
    "init": r"init=",
    "call_packed": r"call_packed",
    "operator on tensors": r"^T\d+ = \w+ [+-] ",
}


def _is_reordered(scheme):
    natural = [axis.symbol for axis in scheme.roots or root_axes(scheme.op)]
    for relation in scheme.relations:
        at = natural.index(relation.sources[0].symbol)
        if natural[at : at + len(relation.sources)] != [a.symbol for a in relation.sources]:
            return True
        natural[at : at + len(relation.sources)] = [a.symbol for a in relation.results]
    return natural != [leaf.symbol for leaf in scheme.leaves]


def primitives_in_effect(case, function):
    """The primitives that shaped `function`, which is `case` lowered."""
    found = {name for name in case.primitives if name in _NEW_STAGES}
    for statement in walk_statements(function.body):
        match statement:
            case For(kind=kind) if kind in _LOOP_KINDS:
                found.add(_LOOP_KINDS[kind])
            case Prefetch():
                found.add("prefetch")
            case Barrier():
                found.add("a barrier")
    for scheme in case.schedule.schemes.values():
        if scheme.inlined:
            found.add("compute_inline")
            continue
        found.update("fuse" if isinstance(r, Fuse) else "split" for r in scheme.relations)
        tests = {
            "reorder": _is_reordered(scheme),
            "tensorize": scheme.tensorization,
            "set_store_predicate": scheme.store_predicate,
            "cross-thread reduction": any(
                mark.thread and axis.kind == "reduce" for axis, mark in scheme.marks.items()
            ),
        }
        found.update(name for name, holds in tests.items() if holds)
        if attachment := scheme.attachment:
            mark = case.schedule.schemes[attachment.parent].marks.get(attachment.axis)
            found.add("compute_at")
            if mark:
                found.add(f"compute_at, {mark.kind} loop")
            if "fused" in attachment.axis.name:
                found.add("compute_at, fused loop")
    return found


def features(case):
    """The parts of the language that the operations behind the outputs use."""
    script = "\n".join(case.lines)
    found = {name for name, pattern in _IN_THE_SCRIPT.items() if re.search(pattern, script, re.M)}
    for op in case.schedule.schemes:
        tensor = op.output(0)
        axes = {axis.symbol for axis in root_axes(op)}
        ends = [end for a in getattr(op, "reduce_axis", ()) for end in (a.start, a.extent)]
        tests = {
            "narrow float": tensor.dtype in dtypes.NARROW_FLOATS,
            "rank 0": not tensor.ndim,
            "empty tensor": Const(0) in tensor.extents,
            "symbolic shape": any(extent.vars for extent in tensor.extents),
            "tuple body": isinstance(op, ComputeOp) and op.num_outputs > 1,
            "reduction": bool(ends),
            "ragged reduction": any(end.reads or end.vars & axes for end in ends),
            "scan": isinstance(op, ScanOp),
            "extern": isinstance(op, ExternOp),
        }
        found.update(name for name, holds in tests.items() if holds)
    return found
