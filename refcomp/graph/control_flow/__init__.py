"""If, Loop, Scan and SequenceMap, as events of a trace: they run inside the plan.

That needs values of one rank and dtype, whichever branch is taken and whatever the turn. Where that
fails, as when a loop fills a sequence, the node is followed for the example alone: one branch, or
each turn after the last, under guards on its conditions.
"""

from refcomp.graph.control_flow.branches import trace_if
from refcomp.graph.control_flow.loops import trace_loop
from refcomp.graph.control_flow.scans import trace_scan, trace_sequence_map
from refcomp.graph.control_flow.subgraph_calls import TracedNode

__all__ = ["OPERATORS", "TracedNode"]

OPERATORS = {
    "If": trace_if,
    "Loop": trace_loop,
    "Scan": trace_scan,
    "SequenceMap": trace_sequence_map,
}
