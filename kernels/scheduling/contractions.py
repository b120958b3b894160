"""Schedules a contraction as BLAS libraries do: register tiles, within panels that stay in cache.

for each panel of `width` columns, in parallel:
    for each block of terms:                if the whole panel would not fit the cache
        copy that part of the panel         if it is not contiguous already
        for each tile of `height` rows:
            for each term:
                tile += broadcast(A[rows, term]) * panel[term, :]
    finish the results: bias, activation, ...
"""

import math
from collections.abc import Mapping

from refcomp.ir import dtypes
from refcomp.ir.nodes import Const, Load
from refcomp.kernels.scheduling.accesses import Accesses, volume
from refcomp.kernels.scheduling.panels import Panel, packable_operands
from refcomp.kernels.scheduling.rule_context import WORTH_FORKING, StageLoops, ceildiv
from refcomp.kernels.scheduling.tiles import Tile, is_packed, term_distance
from refcomp.te import IterVar, PlaceholderOp, Stage

_MOST_ROWS = 512  # in a task, if their number is open


def term_order(accesses: Accesses, tile: Tile, may_reorder: bool) -> list[IterVar]:
    """The reduce axes, ordered so that the broadcast operand is read as it lies in memory."""
    axes = list(accesses.op.reduce_axis)
    if not may_reorder:
        return axes
    return sorted(axes, key=lambda axis: -abs(accesses.stride(tile.scalar, axis) or 1 << 62))


def schedule_contraction(
    frame: StageLoops, stage: Stage, accesses: Accesses, own: Mapping[IterVar, IterVar], tile: Tile
) -> None:
    """`frame` is the stage that reads the contraction, and `own` maps its axes to these."""
    _Contraction(frame, stage, accesses, tile).schedule(
        {own[a]: frame.loops[a] for a in frame.axes}
    )


def _is_given(load: Load) -> bool:
    return isinstance(load.source.op, PlaceholderOp)


class _Contraction:
    def __init__(self, frame: StageLoops, stage: Stage, accesses: Accesses, tile: Tile) -> None:
        self.frame, self.stage, self.accesses, self.tile = frame, stage, accesses, tile
        self.s, self.target = frame.run.schedule, frame.machine.target
        self.may_reorder = frame.run.may_reorder(accesses.op)
        self.terms = term_order(accesses, tile, self.may_reorder)
        tiled = {axis.symbol for axis in (*tile.rows, tile.column)}
        self.batch = [axis for axis in accesses.op.axis if axis.symbol not in tiled]
        self.batches, self.length = self.size(*self.batch), self.size(*tile.rows)
        self.is_open = accesses.is_open(*tile.rows)
        if self.is_open:
            self.length = max(self.length, 8 * tile.height)
        self.is_thin = self.length <= 2  # with so few rows, memory is all the cost
        self.panels = ceildiv(self.size(tile.column), tile.width)
        self.row_tiles = ceildiv(self.length, tile.height)
        self.depth = self.size(*self.terms)
        self.panel_bytes = tile.width * sum(
            dtypes.itemsize(load.dtype)
            * self.size(*(r for r in self.terms if r.symbol in load.vars))
            for load in accesses.loads
            if load.source is tile.vector.source and load.vars == tile.vector.vars
        )
        self.is_packed, nearest = is_packed(accesses, tile), term_distance(accesses, tile)
        self.span_bytes = self.depth * nearest * accesses.itemsize  # of a panel where it lies

    def size(self, *axes: IterVar) -> int:
        return math.prod(self.accesses.sizes[axis] for axis in axes)

    def schedule(self, loops: Mapping[IterVar, IterVar]) -> None:
        """`loops` has the reader's loop for each axis of the contraction that needs one."""
        frame, tile, root = self.frame, self.tile, self.frame.stage
        copies = self._copies()
        block = self._block_of_terms(is_copied=bool(copies))
        extents = {axis.symbol: self.size(axis) for axis in self.terms}
        work = self._in_tile_order()

        # A small vector operand stays in the cache whole. Then the rows are best read just once.
        is_resident = self.panels * self.panel_bytes <= self.target.l2_bytes // 2
        rows_first = not block and not copies
        if rows_first:
            guess = is_resident and self.row_tiles >= self.panels
            rows_first = frame.choose("rows first", [guess, not guess])
        height = tile.height * (
            1 if rows_first else self._tiles_per_task(bool(block), bool(copies))
        )
        width = tile.width * (self._panels_per_task() if block and not copies else 1)
        task, rows, lane = self._tasks(loops, height, width, rows_first or self.is_open)

        site = panel_site = root, task
        if block:
            work, panel_site, site = self._by_blocks(work, block, root, task)
        elif rows and not rows_first:
            tiles, row = root.split(rows[0], tile.height)
            site, rows = (root, tiles), [row]
        if loops[tile.column] is frame.loops[frame.axes[-1]]:
            root.vectorize(lane)
        else:
            root.reorder(lane, *rows)
        work.compute_at(*site)
        self._registers(work)

        for copy in copies:
            copy.place(panel_site, {**extents, tile.column.symbol: tile.width})  # type: ignore[dict-item]
        if not copies and self.is_packed and not rows_first and self.row_tiles > 1:
            ahead = (
                1 if block or self.is_open else ceildiv(self.length, height)
            )  # steps, to the next panel
            if frame.choose("prefetch", [not is_resident or self.batches > 1, False, True]):
                panel_site[0].prefetch(tile.vector.source, panel_site[1], ahead)

    def _tasks(
        self, loops: Mapping[IterVar, IterVar], height: int, width: int, rows_first: bool
    ) -> tuple[IterVar, list[IterVar], IterVar]:
        """The loop over blocks of results, and the rows, if any, and the lanes within a block."""
        root, tile = self.frame.stage, self.tile
        batch = [loops[axis] for axis in self.batch if axis in loops]
        root.reorder(*batch, *(loops[axis] for axis in (*tile.rows, tile.column)))
        cut = root.split(root.fuse(*(loops[a] for a in tile.rows)), height) if tile.rows else ()
        blocks, rows = list(cut[:1]), list(cut[1:])
        panel, lane = root.split(loops[tile.column], width)
        outer = [*batch, *blocks, panel] if rows_first else [*batch, panel, *blocks]
        root.reorder(*outer, *rows, lane)
        task = root.fuse(*outer)
        if self.frame.may_fork and (
            self.accesses.may_be_large or self.accesses.work >= 2 * WORTH_FORKING
        ):
            root.parallel(task)
        return task, rows, lane

    def _is_far(self) -> bool:
        """Whether a panel, where it lies, is spread over more memory than the cache follows."""
        return not self.is_packed and self.span_bytes > self.target.l2_bytes // 4

    def _copies(self) -> list[Panel]:
        """A copy of each vector operand with its columns last, if that is needed or pays."""
        tile = self.tile
        found = packable_operands(self.stage.op, tile.column)
        if not found or (self.is_packed and not tile.strays):
            return []
        pays = self._is_far() and self.row_tiles > 3
        is_needed = not tile.is_contiguous or tile.strays
        if not is_needed and not self.frame.choose("pack", [pays, not pays]):
            return []
        # If these are a few of the rows, each task would copy the same elements of an input.
        is_part = 2 * self.length < volume(axis.extent for axis in tile.rows)
        loops = [*self.batch, *self.terms, tile.column]
        return [
            Panel(self.frame, self.stage, load, loops, tile.width, is_part and _is_given(load))
            for load in found
        ]

    def _panels_per_task(self) -> int:
        """An operand that is read once, where it lies, is best read in long runs."""
        tasks = self.frame.machine.threads * (1 if self.is_thin else 2)
        return min(ceildiv(self.panels, tasks), 32) if self._is_far() else 1

    def _block_of_terms(self, is_copied: bool) -> int:
        """How many values of the outermost reduce axis to take at a time, or 0 for all."""
        outermost = next((axis for axis in self.terms if self.size(axis) > 1), None)
        if outermost is None or not self.may_reorder:
            return 0
        size, limit = self.size(outermost), self.target.l2_bytes * 3 // 10
        parts = ceildiv(self.panel_bytes, limit) if self.row_tiles > 1 else 1
        if not is_copied and self._is_far():
            # Few enough rows at once for the hardware to follow.
            parts = ceildiv(self.depth, 8 if self.is_thin else 16)
        parts = min(self.frame.choose("blocks", [parts, 2 * parts, 4 * parts, 1]), size)
        if isinstance(outermost.extent, Const):
            parts = next((n for n in range(parts, 2 * parts) if size % n == 0), parts)
        return ceildiv(size, parts) if parts > 1 else 0

    def _tiles_per_task(self, is_blocked: bool, is_copied: bool) -> int:
        """As many as can be, since they share a panel, but leaving the threads equal work."""
        row_bytes = self.tile.height * self.accesses.itemsize
        most = self.target.l3_bytes // 4 // (row_bytes * max(self.depth, 1))
        if is_blocked:
            most = min(most, self.target.l2_bytes // 4 // (row_bytes * self.tile.width))
        fewest = ceildiv(self.row_tiles, max(most, 1))
        threads = self.frame.machine.threads if self.frame.may_fork else 1
        if self.is_open:  # the panels are the tasks, unless they are too few
            shares = ceildiv(8 * threads, self.batches * self.panels)
            tiles = _MOST_ROWS // self.tile.height if shares == 1 else self.row_tiles // shares
            if threads == 1 and shares > 1:  # smaller tasks would only copy a panel more often
                tiles = max(tiles, ceildiv(self.size(*self.tile.rows), self.tile.height))
            tiles = max(min(tiles, most), 1)
            return self.frame.choose("row blocks", [tiles, ceildiv(tiles, 4), 4 * tiles])

        def time(blocks: int) -> float:
            each = ceildiv(self.row_tiles, blocks) + (2 if is_copied else 0.2)
            return ceildiv(self.batches * self.panels * blocks, threads) * each + each / 4 * (
                threads > 1
            )

        counts = sorted(range(fewest, min(fewest + 8 * threads, self.row_tiles) + 1), key=time)
        return ceildiv(self.row_tiles, self.frame.choose("row blocks", counts[:4]))

    def _in_tile_order(self) -> Stage:
        """The stage that does the work, with its results laid out as (batch..., rows, column)."""
        stage, tile = self.stage, self.tile
        order = [*self.batch, *tile.rows, tile.column]
        if len(tile.rows) <= 1 and all(a is b for a, b in zip(order, stage.op.axis, strict=True)):
            return stage
        stage.reorder(*order)
        if tile.rows:
            stage.fuse(*tile.rows)
        work = self.s.cache_write(stage.origin_op.output(0), "local")
        stage.compute_inline()
        return self.s[work]

    def _by_blocks(
        self, total: Stage, block: int, root: Stage, task: IterVar
    ) -> tuple[Stage, tuple[Stage, IterVar], tuple[Stage, IterVar]]:
        """Give each block of terms a partial tile, and add those up in memory."""
        position = next(n for n, axis in enumerate(self.terms) if self.size(axis) > 1)
        blocks, self.terms[position] = total.split(self.terms[position], block)
        total.reorder(blocks, *self.terms)
        partial = self.s[self.s.rfactor(total.origin_op.output(0), blocks)]
        self.terms = list(partial.op.reduce_axis)
        (blocks,) = total.op.reduce_axis
        *batch, column = total.op.axis
        panel, lane = total.split(column, self.tile.width)
        tiles = [*total.split(batch.pop(), self.tile.height)] if self.tile.rows else []
        total.reorder(*batch, blocks, panel, *tiles, lane)
        total.vectorize(lane)
        for row in tiles[1:]:
            total.unroll(row)
        total.compute_at(root, task)
        return partial, (total, blocks), (total, tiles[0] if tiles else panel)

    def _registers(self, work: Stage) -> None:
        *batch, column = work.op.axis
        rows = [work.split(batch.pop(), self.tile.height)] if self.tile.rows else []
        one_panel, lane = work.split(column, self.tile.width)
        once = [*batch, *(outer for outer, _ in rows), one_panel]
        work.reorder(*once, *self.terms, *(row for _, row in rows), lane)
        work.vectorize(lane)
        for _, row in rows:
            work.unroll(row)
