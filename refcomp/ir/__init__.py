"""The intermediate representation: dtypes, expression nodes and loop statements.

The names here are what the author of a pass or a back end needs. The modules are internal.
"""

from refcomp.ir import printer  # noqa: F401  (it gives nodes and functions their repr)
from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.nodes import Call, Cast, Checked, Const, Load, Node, Reinterpret, Select, Var
from refcomp.ir.statements import (
    Allocate,
    Assert,
    Barrier,
    Buffer,
    CallPacked,
    For,
    Function,
    If,
    Let,
    Prefetch,
    Store,
    While,
    expressions,
    map_expressions,
    rewrite_statements,
    substitute_in,
    walk_statements,
)
from refcomp.ir.traversal import rewrite, walk

__all__ = [
    "Allocate",
    "Assert",
    "Barrier",
    "Buffer",
    "Call",
    "CallPacked",
    "Cast",
    "Checked",
    "Const",
    "Facts",
    "For",
    "Function",
    "If",
    "Let",
    "Load",
    "Node",
    "Prefetch",
    "Reinterpret",
    "Select",
    "Store",
    "Var",
    "While",
    "expressions",
    "map_expressions",
    "rewrite",
    "rewrite_statements",
    "simplify",
    "substitute_in",
    "walk",
    "walk_statements",
]
