"""Under `strict`, a float reduction must take its terms in the order of its definition."""

from refcomp.errors import ScheduleError
from refcomp.ir.dtypes import is_float
from refcomp.ir.origin import Origin
from refcomp.te import ComputeOp, Operation, Schedule
from refcomp.te.schedule.schemes import Scheme


def _keeps_order(scheme: Scheme, op: ComputeOp) -> bool:
    if scheme.tensorization or any(
        m.thread and a.kind != "spatial" for a, m in scheme.marks.items()
    ):
        return False
    digits = [axis.symbol for axis in op.reduce_axis]  # of the term's number, highest first
    for relation in scheme.relations:
        spent = [axis.symbol for axis in relation.sources if axis.kind != "spatial"]
        if spent:
            at = digits.index(spent[0])
            if digits[at : at + len(spent)] != spent:
                return False
            digits[at : at + len(spent)] = [axis.symbol for axis in relation.results]
    return digits == [leaf.symbol for leaf in scheme.leaves if leaf.kind != "spatial"]


def _culprit(schedule: Schedule, key: Operation) -> Origin | None:
    """The line since which the stage has taken its terms in another order."""
    since = None
    for step in schedule.steps:
        if (scheme := step.changed.get(key)) and isinstance(scheme.op, ComputeOp):
            since = scheme.reordered or (
                None if _keeps_order(scheme, scheme.op) else since or step.origin
            )
    return since


def check_order(schedule: Schedule) -> None:
    """Refuse a schedule that could round a reduction differently."""
    for key, scheme in schedule.schemes.items():
        if not isinstance(op := scheme.op, ComputeOp) or not op.reduction:
            continue
        exact = op.reduction.combiner.kind in ("max", "min")
        if exact or not any(is_float(value.dtype) for value in op.values):
            continue
        if scheme.reordered or not _keeps_order(scheme, op):
            raise ScheduleError(
                f"{_culprit(schedule, key)}: this changes the order in which {key.name} takes its "
                "terms, and so its rounding, which strict=True forbids. Keep the reduce loops in "
                "their order, without rfactor, bind or tensorize, or drop strict"
            )
