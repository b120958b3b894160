"""From a schedule to loop IR, and from loop IR to code. `pipeline.py` lists the steps.

The names here are what the author of a pass needs. The modules are internal.
"""

from refcomp.lowering.passes.simplify import simplify_statements
from refcomp.lowering.passes.tails import separate_tails
from refcomp.lowering.passes.trim import trim_loops
from refcomp.lowering.pipeline import DEFAULT_PASSES
from refcomp.lowering.rewrite_with_facts import descend, renamed, transform_function

__all__ = [
    "DEFAULT_PASSES",
    "descend",
    "renamed",
    "separate_tails",
    "simplify_statements",
    "transform_function",
    "trim_loops",
]
