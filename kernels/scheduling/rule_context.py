"""What each scheduling rule is given: the schedule, the machine, and the loops that are its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from refcomp.ir.dtypes import is_float
from refcomp.kernels.scheduling.accesses import Accesses
from refcomp.kernels.scheduling.choices import Choices
from refcomp.lowering.inlining import Inliner
from refcomp.lowering.target import Target
from refcomp.te import ComputeOp, IterVar, Schedule, Stage

Option = TypeVar("Option")
WORTH_FORKING = 60_000  # of `Accesses.work`: a few microseconds, once it is in vectors


@dataclass
class Machine:
    """The target, and how many threads the loops are shaped for."""

    target: Target
    threads: int

    def lanes(self, accesses: Accesses) -> int:
        """How many of a stage's values fill a vector register."""
        return self.target.vector_bytes // accesses.itemsize


@dataclass
class Scheduling:
    """One run of the automatic scheduler."""

    schedule: Schedule
    machine: Machine
    strict: bool
    choices: Choices
    inliner: Inliner
    stages_seen: int = 0

    def expanded(self, stage: Stage) -> ComputeOp:
        """The stage's present operation, reading only tensors that are in memory."""
        op: ComputeOp = stage.op
        self.inliner.growth = 0
        return op.rewritten(lambda node: self.inliner.expand(node) or node)

    def may_reorder(self, op: ComputeOp) -> bool:
        """Whether the terms of a reduction may be taken in another order."""
        assert op.reduction
        exact = op.reduction.combiner.kind in ("max", "min")
        return exact or not self.strict or not any(is_float(v.dtype) for v in op.values)


@dataclass
class StageLoops:
    """The loops of a stage that are still to be scheduled: `loops[axis]` for each of `axes`."""

    run: Scheduling
    stage: Stage
    accesses: Accesses
    may_fork: bool
    loops: dict[IterVar, IterVar] = field(default_factory=dict)
    number: int = 0

    def __post_init__(self) -> None:
        self.run.stages_seen += 1
        self.number = self.run.stages_seen
        self.loops = {axis: self.loops.get(axis, axis) for axis in self.axes}
        own = {loop.symbol for loop in self.loops.values()}
        leaves = [leaf for leaf in self.stage.leaf_iter_vars if leaf.kind == "spatial"]
        order = sorted(leaves, key=lambda leaf: leaf.symbol in own)  # the others go outside
        if any(a is not b for a, b in zip(leaves, order, strict=True)):
            self.stage.reorder(*order)

    @property
    def axes(self) -> list[IterVar]:
        return self.accesses.spatial

    @property
    def machine(self) -> Machine:
        return self.run.machine

    def size(self, *axes: IterVar) -> int:
        return math.prod(self.accesses.sizes[axis] for axis in axes)

    def choose(self, what: str, options: Sequence[Option]) -> Option:
        return self.run.choices.choose(f"{self.number}.{what}", options)

    def fork(self, loops: Sequence[tuple[IterVar, int]], work: int) -> list[IterVar]:
        """Share the outermost of `loops`, each given with its extent, among threads.

        It fuses only as many as give every thread several tasks. The loops are returned.
        """
        result = [loop for loop, _ in loops]
        if (
            not self.may_fork
            or not loops
            or (work < WORTH_FORKING and not self.accesses.may_be_large)
        ):
            return result
        count, tasks = 0, 1
        while count < len(loops) and tasks < 12 * self.machine.threads:
            count, tasks = count + 1, tasks * loops[count][1]
        result[:count] = [self.stage.fuse(*result[:count])]
        self.stage.parallel(result[0])
        return result


def ceildiv(a: int, b: int) -> int:
    return -(-a // b)
