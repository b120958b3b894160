"""Random schedules. A call that is refused is left out, so the refusals get tested too."""

from collections.abc import Callable
from contextlib import suppress
from random import Random

from refcomp import te
from refcomp.conformance.programs import intrinsics
from refcomp.conformance.programs.script import Dice, Program
from refcomp.errors import ScheduleError
from refcomp.ir.nodes import Const
from refcomp.te.schedule.attach_points import legal_sites

_FACTORS = (2, 3, 4, 2, 3, 4, 5, 8, 1, 16)
_UNROLL_PRAGMA = "'auto_unroll_max_step', 8"


def random_schedule(random: Random, program: Program) -> Program:
    """A copy of `program` under a new schedule. Now and then `rc.lower` will refuse that."""
    scheduler = Scheduler(Dice(random), program)
    dice = scheduler.dice
    for _ in range(dice.pick([0, 0, 1, 1, 2, 3])):
        scheduler.add_stage(dice.pick(scheduler.stages()))
    if dice.one_in(15):
        scheduler.call("AutoInlineInjective", "te.schedule.AutoInlineInjective(s)")
    for name in reversed(scheduler.stages()):  # readers first, since their loops are the sites
        if dice.one_in(2) and scheduler.tensorize(name):
            continue
        for _ in range(dice.between(0, 3)):
            scheduler.transform(name)
        for _ in range(dice.pick([0, 1, 1, 2])):
            scheduler.mark(name)
        if dice.one_in(8):
            scheduler.prefetch(name)
        scheduler.place(name)
    if dice.one_in(8):  # out of the usual order
        afterthoughts: list[Callable[[str], None]]
        afterthoughts = [scheduler.add_stage, scheduler.transform, scheduler.place]
        dice.pick(afterthoughts)(dice.pick(scheduler.stages()))
    return scheduler.program


class Scheduler:
    """Each method takes the script's name for a tensor, and schedules its stage."""

    def __init__(self, dice: Dice, basis: Program) -> None:
        self.dice, self.program = dice, basis.rescheduled("te.create_schedule")
        self.schedule = self.program.schedule
        tensors = {k: v for k, v in basis.names.items() if isinstance(v, te.Tensor)}
        self.names = {tensor.op: name for name, tensor in tensors.items()}

    def stages(self) -> list[str]:
        """The stages that compute, producers first; failing those, the output."""
        found = [s for s in self.schedule.stages if isinstance(s.op, te.ComputeOp)]
        return [self.names[stage.origin_op] for stage in found or self.schedule.stages[-1:]]

    def _stage(self, name: str) -> te.Stage:
        return self.schedule[self.program.names[name]]

    def _loops(self, name: str, *kinds: str) -> list[str]:
        leaves = enumerate(self._stage(name).leaf_iter_vars)
        return [f"s[{name}].leaf_iter_vars[{n}]" for n, a in leaves if a.kind in kinds or not kinds]

    def call(self, primitive: str, code: str) -> None:
        with suppress(ScheduleError):
            self.program.run(code)
            self.program.primitives.append(primitive)

    def _method(self, name: str, primitive: str, *args: object) -> None:
        self.call(primitive, f"s[{name}].{primitive}({', '.join(map(str, args))})")

    def _new_stage(self, primitive: str, *args: object, suffix: str = "") -> None:
        name = f"C{len(self.program.lines)}"
        self.call(primitive, f"{name} = s.{primitive}({', '.join(map(str, args))}){suffix}")
        if self.program.lines[-1].startswith(name):
            self.names[self.program.names[name].op] = name

    def add_stage(self, name: str) -> None:
        dice, op = self.dice, self._stage(name).op
        scope = repr(dice.pick(["global", "local"]))
        if not dice.one_in(2) and isinstance(op, te.ComputeOp) and op.reduce_axis:
            for _ in range(dice.between(0, 2)):
                self.transform(name)
            if loops := self._loops(name, "reduce"):
                where = dice.between(-1, len(op.axis))
                suffix = "[0]" if op.num_outputs > 1 else ""
                self._new_stage("rfactor", name, dice.pick(loops), where, suffix=suffix)
        elif dice.one_in(2) and op.input_tensors:
            at = dice.between(0, len(op.input_tensors) - 1)
            others = [
                r for r in self.stages() if op.input_tensors[at] in self._stage(r).op.input_tensors
            ]
            readers = ", ".join(others) if dice.one_in(2) else name
            self._new_stage(
                "cache_read", f"s[{name}].op.input_tensors[{at}]", scope, f"[{readers}]"
            )
        else:
            for _ in range(dice.pick([0, 0, 1, 2])):
                self.transform(name)
            self._new_stage("cache_write", name, scope)

    def transform(self, name: str) -> None:
        dice, loops = self.dice, self._loops(name)
        if not loops or len(loops) > 6:
            return
        factor = dice.pick(_FACTORS)
        match dice.between(0, 9 if len(loops) > 1 else 3):
            case 0 | 1 | 2:
                self._method(name, "split", dice.pick(loops), f"factor={factor}")
            case 3:
                self._method(name, "split", dice.pick(loops), f"nparts={factor}")
            case 4 | 5:
                self._method(name, "reorder", *dice.shuffled(loops)[: dice.between(2, len(loops))])
            case 6 | 7 | 8:
                first = dice.between(0, len(loops) - 2)
                self._method(name, "fuse", *loops[first : first + dice.pick([2, 2, 3])])
            case _:
                self._method(name, "tile", *dice.shuffled(loops)[:2], factor, dice.pick(_FACTORS))

    def mark(self, name: str) -> None:
        primitive = self.dice.pick(["vectorize", "vectorize", "unroll", "parallel"])
        pairs = zip(self._loops(name), self._stage(name).leaf_iter_vars, strict=True)
        fixed = primitive != "parallel"
        loops = [loop for loop, axis in pairs if not fixed or isinstance(axis.extent, Const)]
        if not loops:
            return
        loop = self.dice.pick([*loops, loops[-1 if fixed else 0]])
        if fixed and self.dice.one_in(6):
            self._method(name, "pragma", loop, self.dice.pick([repr(primitive), _UNROLL_PRAGMA]))
        else:
            self._method(name, primitive, loop)

    def tensorize(self, name: str) -> bool:
        """Whether the stage has a loop that fits an intrinsic, which then goes innermost."""
        stage = self._stage(name)
        axes = intrinsics.candidate_axes(stage.op) if isinstance(stage.op, te.ComputeOp) else []
        positions = [n for axis in axes if (n := stage.scheme.position(axis)) is not None]
        if not positions:
            return False
        position = self.dice.pick(positions)
        extent = int(stage.leaf_iter_vars[position].dom.extent)
        if not (lengths := [n for n in range(2, min(extent, 16) + 1) if extent % n == 0]):
            return False
        length, function = self.dice.pick(lengths), f"intrinsic{len(self.program.lines)}"
        self._method(name, "split", self._loops(name)[position], length)
        loops = self._loops(name)
        self._method(name, "reorder", *loops[position + 2 :], loops[position + 1])
        self.program.run(intrinsics.declaration(function, stage.op, length))
        self._method(name, "tensorize", loops[-1], f"{function}()")
        return True

    def prefetch(self, name: str) -> None:
        loops, count = self._loops(name), len(self._stage(name).op.input_tensors)
        if loops and count:
            tensor = f"s[{name}].op.input_tensors[{self.dice.between(0, count - 1)}]"
            self._method(name, "prefetch", tensor, self.dice.pick(loops), self.dice.between(1, 2))

    def place(self, name: str) -> None:
        match self.dice.between(0, 9):
            case 1:
                self._method(name, "compute_root")
            case 2 | 3:
                self._method(name, "compute_inline")
            case choice if choice:
                if sites := legal_sites(self.schedule.schemes, self._stage(name).origin_op):
                    parent, position = self.dice.pick(sites)
                    parent_name = self.names[parent]
                    loop = self._loops(parent_name)[position]
                    self._method(name, "compute_at", f"s[{parent_name}]", loop)
