"""Bound loops as a CPU runs them: blocks in parallel, and threads one after another."""

import copy
from dataclasses import replace

from refcomp.errors import UnsupportedError
from refcomp.ir.statements import (
    Barrier,
    Body,
    For,
    Function,
    Statement,
    rewrite_statements,
    walk_statements,
)
from refcomp.lowering.passes.simplify import simplify_statements
from refcomp.lowering.passes.trim import trim_loops
from refcomp.te import Schedule
from refcomp.te.schedule.schemes import Mark, Scheme
from refcomp.te.schedule.threads import BLOCK_TAGS


def run_threads_as_loops(function: Function) -> Function:
    """The pass for native code. The steps of a cross-thread reduction are loops in order, too."""
    if not any(isinstance(s, For) and s.thread for s in walk_statements(function.body)):
        return function

    def rule(statement: Statement) -> Body:
        match statement:
            case Barrier(shares) if shares:
                raise UnsupportedError(
                    f"the threads of a block wait at a barrier for {shares}, which a CPU's loops "
                    'cannot do. Use the target "cuda" or "opencl", or "interp", which needs no GPU'
                )
            case Barrier():
                return ()
            case For(kind="thread", thread=tag):
                is_block = tag in BLOCK_TAGS
                return (replace(statement, kind="parallel" if is_block else "serial", thread=""),)
        return (statement,)

    function = replace(function, body=rewrite_statements(function.body, rule))
    return simplify_statements(trim_loops(function))


def without_bindings(schedule: Schedule) -> Schedule:
    """The same loops with none of them bound, so that each thread computes all that it reads."""

    def unbound(scheme: Scheme) -> Scheme:
        marks = {axis: mark for axis, mark in scheme.marks.items() if not mark.thread}
        if scheme.scope == "shared":  # its loops were shaped for the larger region of a block
            marks = {}
        for axis, mark in scheme.marks.items():
            if mark.thread in BLOCK_TAGS:
                marks[axis] = Mark("parallel", mark.origin)
        scope = "local" if scheme.scope == "shared" else scheme.scope
        return replace(scheme, marks=marks, scope=scope, store_predicate=None)

    result = copy.copy(schedule)
    result.schemes = {key: unbound(scheme) for key, scheme in schedule.schemes.items()}
    return result
