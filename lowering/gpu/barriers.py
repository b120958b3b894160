"""Drops a barrier if the statements on its two sides, up to the next barriers, share nothing.

barrier(); S[t] = A[t]; barrier(); barrier(); T[t] = B[t]; barrier()

barrier(); S[t] = A[t]; T[t] = B[t]; barrier()
"""

from dataclasses import replace
from itertools import pairwise

from refcomp.ir.statements import Barrier, Body, Statement, buffers_used, with_bodies
from refcomp.te.loops import stored_buffers


def merge_barriers(body: Body) -> Body:
    statements = [with_bodies(statement, merge_barriers) for statement in body]
    places = [n for n, statement in enumerate(statements) if isinstance(statement, Barrier)]
    dropped, previous = set(), places[0] if places else 0
    for here, following in pairwise(places[1:]):
        before, after = statements[previous:here], statements[here:following]
        if _hands_over(before, after) or _hands_over(after, before):
            previous = here
            continue
        dropped.add(here)
        gone, kept = statements[here], statements[following]
        assert isinstance(gone, Barrier) and isinstance(kept, Barrier)
        statements[following] = replace(kept, shares=kept.shares or gone.shares)
    return tuple(statement for n, statement in enumerate(statements) if n not in dropped)


def _hands_over(writer: list[Statement], user: list[Statement]) -> bool:
    written = {buffer for buffer in stored_buffers(writer) if buffer.scope != "local"}
    return not written.isdisjoint(buffers_used(user))
