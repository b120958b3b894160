"""Random schedules for a GPU: bound loops, shared stages and cross-thread reductions."""

from random import Random

from refcomp import te
from refcomp.conformance.programs.schedules import Scheduler
from refcomp.conformance.programs.script import Dice, Program
from refcomp.ir.nodes import Const
from refcomp.te.schedule.attach_points import legal_sites

_THREADS = ("threadIdx.x", "threadIdx.x", "threadIdx.y", "vthread")
_BLOCKS = ("blockIdx.x", "blockIdx.y")
_MOST_THREADS = 6  # on one axis, since the interpreter and the simulator run them all


def random_gpu_schedule(random: Random, program: Program) -> Program:
    """A copy of `program` under a new schedule. Now and then `rc.lower` will refuse that."""
    scheduler = _Binder(Dice(random), program)
    dice = scheduler.dice
    for _ in range(dice.between(1, 3)):
        scheduler.add_stage(dice.pick(scheduler.stages()))
    for name in reversed(scheduler.stages()):
        is_attached = scheduler.attach(name)
        for _ in range(dice.between(0, 2)):
            scheduler.transform(name)
        if dice.one_in(4):
            scheduler.mark(name)
        for _ in range(dice.between(0, 2) if is_attached else dice.between(1, 4)):
            scheduler.bind(name, _THREADS if is_attached or not dice.one_in(3) else _BLOCKS)
        scheduler.set_scope(name)
        if dice.one_in(6):
            scheduler.hint(name)
    return scheduler.program


class _Binder(Scheduler):
    def attach(self, name: str) -> bool:
        """Compute the stage at one of the legal sites, if there are any, more often than not."""
        sites = legal_sites(self.schedule.schemes, self._stage(name).origin_op)
        if not sites or self.dice.one_in(6):
            return False
        parent, position = self.dice.pick([*sites, *sites[len(sites) // 2 :]])
        loop = self._loops(self.names[parent])[position]
        self._method(name, "compute_at", f"s[{self.names[parent]}]", loop)
        return True

    def bind(self, name: str, tags: tuple[str, ...]) -> None:
        leaves = self._stage(name).leaf_iter_vars
        if not leaves or not isinstance(self._stage(name).op, te.ComputeOp):
            return
        position, tag = self.dice.between(0, len(leaves) - 1), self.dice.pick(tags)
        extent = leaves[position].extent
        if tag not in _BLOCKS and not (isinstance(extent, Const) and extent.value <= _MOST_THREADS):
            how = self.dice.pick(["factor", "nparts"])
            count = self.dice.between(2, 4)
            self._method(name, "split", self._loops(name)[position], f"{how}={count}")
            position += how == "factor" and len(self._loops(name)) > len(leaves)
        self._method(name, "bind", self._loops(name)[position], f"te.thread_axis({tag!r})")

    def set_scope(self, name: str) -> None:
        marks = self._stage(name).scheme.marks.values()
        is_bound = any(mark.thread.startswith("threadIdx") for mark in marks)
        scopes = ["global", "shared", "shared", *([] if is_bound else ["local"])]
        self._method(name, "set_scope", repr(self.dice.pick(scopes)))

    def hint(self, name: str) -> None:
        if self.dice.one_in(2):
            axis = f"te.thread_axis({self.dice.pick(_THREADS)!r})"
            self._method(name, "set_store_predicate", f"{axis}.var < {self.dice.between(1, 2)}")
        elif loops := self._loops(name):
            self._method(name, "pragma", self.dice.pick(loops), "'auto_unroll_max_step'", 16)
