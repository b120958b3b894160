"""`Schedule`: the schemes of all the operations behind some outputs, and who reads whom."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from refcomp.errors import ScheduleError
from refcomp.ir.nodes import Node
from refcomp.ir.origin import caller
from refcomp.te.computation import ComputeOp
from refcomp.te.expr import IterVar
from refcomp.te.recurrence import ScanOp
from refcomp.te.schedule import rewrites
from refcomp.te.schedule.schemes import Scheme, Schemes, Step, root_axes
from refcomp.te.schedule.stage import Stage
from refcomp.te.tensor import Operation, Tensor, dependency_order


class Schedule:
    """`s[tensor]` or `s[op]` gives a stage. The tensors and their operations never change.

    `auto_schedule` may rewrite a definition. Then `substitutes` stand for the given tensors.
    It may also leave `variants`: the first whose condition on sizes holds runs in this one's place.
    """

    def __init__(
        self, outputs: Sequence[Operation], substitutes: Mapping[Tensor, Tensor] | None = None
    ) -> None:
        self.outputs, self.substitutes = tuple(outputs), dict(substitutes or {})
        self.schemes: dict[Operation, Scheme] = {}
        self.readers: dict[Operation, dict[Operation, None]] = {}
        self.steps: list[Step] = []
        self.variants: list[tuple[Node, Schedule]] = []
        self._stages: dict[Operation, Stage] = {}
        order = dependency_order([*outputs, *(tensor.op for tensor in self.substitutes)])
        scans = [op for op in order if isinstance(op, ScanOp)]
        times = {op: time for scan in scans for op, time in scan.time.items()}
        schemes = {op: Scheme(op, op, root_axes(op), time=times.get(op)) for op in order}
        self.record("create_schedule", schemes)

    def __getitem__(self, key: Tensor | Operation) -> Stage:
        op = self.substitutes.get(key, key).op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation) or op not in self._stages:
            outputs = ", ".join(output.name for output in self.outputs)
            raise ScheduleError(
                f"{caller()}: {key!r} is not in this schedule, which holds what {outputs} needs"
            )
        return self._stages[op]

    @property
    def stages(self) -> list[Stage]:
        """Every stage, each after those that it reads."""
        order = dependency_order(self.outputs, lambda op: self.schemes[op].op.input_tensors)
        return [self._stages[op] for op in order]

    def normalize(self) -> Schedule:
        """This schedule. Classic scripts ask for it, but every schedule is ready to lower."""
        return self

    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """A copy of `tensor`, which `readers` read in its place. Place it with `compute_at`."""
        stages = [self[reader] for reader in _listed(readers)]
        cache, changed = rewrites.cache_read(self[tensor], tensor, scope, stages)
        self.record(f"s.cache_read({tensor.name}, {scope!r})", changed)
        return cache

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """A new stage that does the work of `tensor`, which becomes a copy of it.

        It has a dimension for each spatial loop that the stage has now.
        """
        tensors = _listed(tensor)
        stage = self[tensors[0]]
        if any(self[other] is not stage for other in tensors):
            stage.refuse("cache_write", "the tensors must be results of one operation")
        cache, changed = rewrites.cache_write(stage, scope)
        self.record(f"s.cache_write({stage.origin_op.name}, {scope!r})", changed)
        results = [cache.output(member.value_index) for member in tensors]
        return results[0] if isinstance(tensor, Tensor) else results

    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """A new stage with a partial result for each value of the reduce loop `axis`.

        That loop becomes its dimension `factor_axis`, and `tensor` combines the partial results.
        """
        partial, changed = rewrites.rfactor(self[tensor], axis, factor_axis)
        self.record(f"s.rfactor({tensor.name}, {axis.name})", changed)
        return partial.outputs if partial.num_outputs > 1 else partial.output(0)

    # What follows serves the primitives.

    def record(self, description: str, changed: Schemes) -> None:
        self.steps.append(Step(description, caller(), changed))
        self.variants = []
        for key, scheme in changed.items():
            old = self.schemes.get(key)
            self.schemes[key] = scheme
            if old is None:
                self._stages[key] = Stage(self, key)
                self.readers.setdefault(key, {})
            elif old.op is scheme.op:
                continue
            for tensor in old.op.input_tensors if old else ():
                self.readers[tensor.op].pop(key, None)
            for tensor in scheme.op.input_tensors:
                self.readers.setdefault(tensor.op, {})[key] = None
            self._stages[scheme.op] = self._stages[key]

    def feeds(self, producer: Operation, consumer: Operation) -> bool:
        """Whether `consumer` reads `producer`, directly or not."""
        # A stage that is attached within `consumer` feeds it, which keeps a long chain linear.
        seen, pending = {producer}, [producer]
        while pending:
            for reader in self.readers[pending.pop()]:
                attachment = self.schemes[reader].attachment
                if reader is consumer or (attachment and attachment.parent is consumer):
                    return True
                if reader not in seen:
                    seen.add(reader)
                    pending.append(reader)
        return False


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def create_schedule(ops: Any) -> Schedule:
    """The default schedule for one operation or tensor, or a list: plain loops, stage by stage."""
    outputs = [op.op if isinstance(op, Tensor) else op for op in _listed(ops)]
    if not outputs or not all(isinstance(op, Operation) for op in outputs):
        raise ScheduleError(f"{caller()}: create_schedule takes operations, such as C.op")
    return Schedule(list(dict.fromkeys(outputs)))


def AutoInlineInjective(sch: Schedule) -> None:
    """Inline every stage that is not a reduction or an output, and has not been scheduled."""
    for stage in sch.stages:
        scheme, key = stage.scheme, stage.origin_op
        untouched = not (scheme.relations or scheme.marks or scheme.attachment)
        ops = (scheme.op, *sch.readers[key])
        inlinable = all(isinstance(op, ComputeOp) for op in ops) and not stage.op.reduction
        if untouched and inlinable and key not in sch.outputs:
            stage.compute_inline()
