"""Makes the statements of a stage right for threads that run at once.

    for t in thread("threadIdx.x", 4):          for t in thread("threadIdx.x", 4):
        if t < n:                                   barrier()
            S = allocate(shared)                    for first in thread("threadIdx.x", 1):
            S[0] = A[0]                                 S[0] = A[0]
            B[t] = S[0]                             barrier()
                                                    if t < n:
                                                        B[t] = S[0]

A shared stage stands between barriers. A guard that differs among threads sinks below them, and
no longer covers the stages attached there, which keep within their own shapes. Memory that
several threads could write is written by the first of them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from refcomp.errors import ScheduleError
from refcomp.ir.algebra import polynomial
from refcomp.ir.nodes import ONE, ZERO, Call, Const, Node, Var
from refcomp.ir.statements import (
    Allocate,
    Barrier,
    Body,
    For,
    If,
    Statement,
    rewrite_statements,
    substitute_in,
    walk_statements,
)
from refcomp.lowering.gpu import placement
from refcomp.lowering.gpu.predicates import check_predicate
from refcomp.lowering.skeleton import Site, Skeleton
from refcomp.te.schedule.threads import VIRTUAL_TAG

Block = Mapping[str, int | None]  # see `placement.block_shapes`


def waits(statement: Statement) -> bool:
    """Whether `statement` is or holds a barrier."""
    return any(isinstance(inner, Barrier) for inner in walk_statements([statement]))


def on_first_thread(tags: Iterable[str], body: Body) -> Body:
    """`body`, run only by the threads whose index is 0 on each of `tags`."""
    for tag in tags:
        body = (For(Var("first"), ZERO, ONE, body, "thread", tag),)
    return body


class Cooperation:
    """Checks the bindings of all the stages, and then finishes the statements of each."""

    def __init__(self, skeletons: Iterable[Skeleton]) -> None:
        skeletons = list(skeletons)
        for skeleton in skeletons:
            placement.check_bindings(skeleton)
        self._blocks = placement.block_shapes(skeletons)
        for skeleton in skeletons:
            check_predicate(skeleton, self._blocks[placement.launch_of(skeleton)])

    def finish(self, skeleton: Skeleton, body: Body, attached: Sequence[Body]) -> Body:
        """`body` is the nest of the stage, and holds the finished statements in `attached`."""
        if (launch := placement.launch_of(skeleton)) is None:
            return body
        site, block = skeleton.sites[0], self._blocks[launch]
        scope = placement.scope_at(skeleton.scheme, site)
        own = {loop.thread for loop in skeleton.loops}
        idle = [] if scope == "local" else [tag for tag in block if tag not in own]
        body = _Sinking(skeleton, attached, block, idle).body(body, [], site.launch is not None)
        if scope != "shared":
            return body
        shares = skeleton.key.name if block and skeleton.scheme.scope == "shared" else ""
        return (*([Barrier()] if _repeats(site) else []), *body, Barrier(shares))


def _repeats(site: Site) -> bool:
    """Whether a thread can come to `site` again, while another still reads what was there."""
    while site.launch and site.loop and site.outer:
        if not site.loop.is_trivial and site.loop.thread in ("", VIRTUAL_TAG):
            return True
        site = site.outer
    return False


class _Sinking:
    """Moves the guards of one stage below the barriers in its nest."""

    def __init__(
        self, skeleton: Skeleton, attached: Sequence[Body], block: Block, idle: list[str]
    ) -> None:
        self.skeleton, self.block, self.idle = skeleton, block, idle
        self.foreign = {id(statement) for body in attached for statement in body}
        self.varying = {loop.var for loop in placement.thread_loops(skeleton.sites[-1])}

    def body(self, body: Body, guards: list[Node], launched: bool) -> Body:
        result: list[Statement] = []
        for is_work, run in groupby(body, self._is_work):
            if not is_work:
                result += [new for s in run for new in self._around_work(s, guards, launched)]
                continue
            work = tuple(run)
            for guard in reversed(guards):
                work = (If(guard, work),)
            result += on_first_thread(self.idle if launched else (), work)
        return tuple(result)

    def _is_work(self, statement: Statement) -> bool:
        """Whether `statement` is the stage's own, and can be skipped by some threads."""
        skippable = not isinstance(statement, Allocate) and not waits(statement)
        return id(statement) not in self.foreign and skippable

    def _diverges(self, node: Node) -> bool:
        return node.reads or node.checks or not self.varying.isdisjoint(node.vars)

    def _around_work(self, statement: Statement, guards: list[Node], launched: bool) -> Body:
        match statement:
            case _ if id(statement) in self.foreign:
                pass
            case If(condition, body) if launched and self._diverges(condition):
                return self.body(body, [*guards, condition], launched)
            case If(condition, body):
                return (If(condition, self.body(body, guards, launched)),)
            case For(var, _, stop, body):
                if launched and self._diverges(stop):
                    raise ScheduleError(
                        f"{self.skeleton.scheme.op.origin}: the extent of {var.name} in "
                        f"{self.skeleton.key.name} may differ among threads, so they cannot wait "
                        "for each other in it. Compute the shared stages outside that loop"
                    )
                if launched or statement.thread in ("", VIRTUAL_TAG):
                    return (replace(statement, body=self.body(body, guards, launched)),)
                launch = (replace(statement, body=self.body(body, guards, launched=True)),)
                return rewrite_statements(launch, partial(_fitted, block=self.block))
        return (statement,)


def _fitted(statement: Statement, block: Block) -> Body:
    """A thread loop that is longer than the block, as several rounds of the block."""
    if not isinstance(statement, For) or not (count := block.get(statement.thread)):
        return (statement,)
    if isinstance(statement.stop, Const) and statement.stop.value <= count:
        return (statement,)
    turn, thread = Var(f"{statement.var.name}.round"), Var(statement.var.name)
    index = (polynomial(turn) * count + thread).node()
    body = If(
        Call("lt", index, statement.stop), substitute_in(statement.body, {statement.var: index})
    )
    turns = Call("floordiv", (polynomial(statement.stop) + count - 1).node(), Const(count))
    rounds = (For(turn, ZERO, turns, (body,)),)
    return (replace(statement, var=thread, stop=Const(count), body=rounds),)
