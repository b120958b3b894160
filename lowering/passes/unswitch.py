"""Tests once, before a vector, the part of a condition that is the same in all its lanes.

    for x in vectorized(8):                          if 0 < y:
        B[y, x] = f(y, x) if 0 < y and 0 < x else 0      for x in vectorized(8): ... if 0 < x else 0
                                                     else:
                                                         for x in vectorized(8): B[y, x] = 0

The masks of a stencil's loads are then cheaper, and its boundary rows need none.
"""

from dataclasses import replace

from refcomp.ir.nodes import Select, conjunction, conjuncts
from refcomp.ir.statements import Body, For, Function, If, Statement, Store, rewrite_statements
from refcomp.ir.traversal import loads
from refcomp.lowering.rewrite_with_facts import renamed

_FEWEST_LOADS = 3  # with fewer, the masks cost less than the second loop does to compile


def unswitch_vectors(function: Function) -> Function:
    def rule(loop: Statement) -> Body:
        match loop:
            case For(
                var, _, _, (Store(value=Select(test, inside, outside)) as store,), "vectorized"
            ):
                same = [c for c in conjuncts(test) if not (var in c.vars or c.reads or c.checks)]
                if same and var in test.vars and len(loads(inside)) >= _FEWEST_LOADS:
                    rest = conjunction(*(c for c in conjuncts(test) if c not in same))
                    first, second = (
                        (replace(loop, body=(replace(store, value=value),)),)
                        for value in (Select(rest, inside, outside), outside)
                    )
                    return (If(conjunction(*same), first, renamed(second)),)
        return (loop,)

    return replace(function, body=rewrite_statements(function.body, rule))
