"""Replaces the subscripts of each access by one offset into the buffer's memory.

B[f // 7, f % 7] = A[i, j]      becomes      B[f] = A[i * 7 + j]      for rows of 7
"""

from collections.abc import Sequence
from dataclasses import replace

from refcomp.ir.algebra import Facts
from refcomp.ir.algebra.simplifier import flat_offset
from refcomp.ir.nodes import Load, Node, Source
from refcomp.ir.statements import Function, Prefetch, Statement, Store, with_expressions
from refcomp.ir.traversal import replace_loads
from refcomp.lowering.rewrite_with_facts import descend, transform_function


def flatten_indices(function: Function) -> Function:
    return transform_function(function, _rule)


def _rule(statement: Statement, facts: Facts) -> list[Statement]:
    def flat(buffer: Source, indices: Sequence[Node]) -> tuple[Node]:
        return (flat_offset(indices, buffer.extents, facts),)

    def flat_load(load: Load) -> Node:
        return Load(load.source, flat(load.source, load.indices), load.mask)

    statement = with_expressions(statement, lambda node: replace_loads(node, flat_load))
    if isinstance(statement, Store | Prefetch):
        return [replace(statement, indices=flat(statement.buffer, statement.indices))]
    return [descend(statement, facts, _rule)]
