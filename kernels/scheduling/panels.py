"""Copies a contraction's vector operand, a panel at a time, into the order in which it is read."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from refcomp.ir.nodes import Load, Node
from refcomp.ir.traversal import loads
from refcomp.kernels.scheduling.accesses import Accesses, estimate
from refcomp.kernels.scheduling.elementwise import schedule_elementwise
from refcomp.kernels.scheduling.rule_context import StageLoops
from refcomp.kernels.scheduling.tiles import can_pack
from refcomp.te import ComputeOp, IterVar, Stage


def packable_operands(op: ComputeOp, column: IterVar) -> list[Load]:
    """The loads that move with both the column and the terms, if a copy can put the column last."""
    terms = {axis.symbol for axis in op.reduce_axis}
    found = [x for x in loads(*op.values) if column.symbol in x.vars and x.vars & terms]
    sources = Counter(load.source for load in found)
    return [load for load in found if sources[load.source] == 1 and can_pack(load, column)]


class Panel:
    """A copy of what `reader` reads through `load`, with its dimensions in the order of `loops`.

    The last of those is the column. If the copy `is_shared`, it is made once, for every panel.
    """

    def __init__(
        self,
        frame: StageLoops,
        reader: Stage,
        load: Load,
        loops: Sequence[IterVar],
        width: int,
        is_shared: bool,
    ) -> None:
        s, self._loops = frame.run.schedule, frame
        serves_both = sum(x.source is load.source for x in loads(*reader.op.expressions)) > 1
        self._is_whole = is_shared or serves_both
        copy = s.cache_read(load.source, "global", [reader.origin_op])
        depths = {axis.symbol: depth for depth, axis in enumerate(loops)}
        places = [max((depths.get(v, 0) for v in i.vars), default=0) for i in load.indices]
        order = sorted(range(copy.ndim), key=places.__getitem__)
        self._indices, self._stage = [load.indices[d] for d in order], s[copy]
        axes = [s[copy].op.axis[d] for d in order]
        if self._is_whole and not serves_both and estimate(axes[-1].extent) % width == 0:
            panels, axes[-1] = s[copy].split(axes[-1], width)
            axes.insert(0, panels)
        elif order == sorted(order):
            return
        s[copy].reorder(*axes)
        self._stage = s[s.cache_write(copy, "global")]
        s[copy].compute_inline()

    def place(self, site: tuple[Stage, IterVar], extents: Mapping[Node, int]) -> None:
        """`extents` has the number of values that each axis of the reader takes within `site`."""
        stage, run, sizes = self._stage, self._loops.run, {}
        if not self._is_whole:
            stage.compute_at(*site)
            for axis, index in zip(stage.op.axis, self._indices, strict=True):
                sizes[axis] = math.prod(extents.get(var, 1) for var in index.vars)
        may_fork = self._is_whole
        schedule_elementwise(StageLoops(run, stage, Accesses(run.expanded(stage), sizes), may_fork))
