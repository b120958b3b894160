"""Keeps a parallel loop on one thread when its open sizes turn out to be small.

    for i in parallel(n):           small = n * 64 < 30000
        for j in range(64): ...     for task in parallel(1 if small else n):
                                        for i in range(task, n if small else task + 1): ...

Waking another thread takes as long as some ten thousand operations. Where the sizes are fixed, the
scheduler knows whether that pays.
"""

from dataclasses import replace
from functools import partial, reduce

from refcomp.ir.nodes import ONE, ZERO, Call, Const, Node, Select, Var
from refcomp.ir.statements import Body, For, Function, If, Statement, Store, rewrite_statements
from refcomp.ir.traversal import loads, substitute

_WORTH_FORKING = Const(30_000)  # stores


def keep_small_loops_serial(function: Function) -> Function:
    sizes = {param for param in function.params if isinstance(param, Var) and param.bounds}

    def rule(loop: Statement) -> Body:
        if not isinstance(loop, For) or loop.kind != "parallel" or loop.start is not ZERO:
            return (loop,)
        stores = _stores((loop,))
        if loop.stop.reads or sizes.isdisjoint(stores.vars):
            return (loop,)
        first = dict.fromkeys(stores.vars - sizes, ZERO)  # one turn stands for all
        is_small = Call("lt", substitute(stores, first), _WORTH_FORKING)  # type: ignore[arg-type]
        task = Var("task")
        stop = Select(is_small, loop.stop, Call("add", task, ONE))
        share = For(loop.var, task, stop, loop.body, axis=loop.axis)
        return (For(task, ZERO, Select(is_small, ONE, loop.stop), (share,), "parallel"),)

    return replace(function, body=rewrite_statements(function.body, rule)) if sizes else function


def _stores(body: Body) -> Node:
    """About how many elements some statements write. What data decides counts as many.

    One that takes many reads counts as several.
    """

    def of(statement: Statement) -> Node:
        match statement:
            case For(_, start, stop, inner) if _is_plain(start) and _is_plain(stop):
                return Call("mul", Call("sub", stop, start), _stores(inner))
            case If(condition, inner, orelse) if orelse and _is_plain(condition):
                return Select(condition, _stores(inner), _stores(orelse))
            case If(_, inner):
                return _stores(inner)
            case Store(value=value):
                return Const(max(len(loads(value)) // 4, 1))
        return _WORTH_FORKING if hasattr(statement, "body") else ZERO

    parts = [part for part in map(of, body) if part is not ZERO]
    return reduce(partial(Call, "add"), parts) if parts else ZERO


def _is_plain(node: Node) -> bool:
    return not (node.reads or node.checks) and all(var.dtype == ZERO.dtype for var in node.vars)
