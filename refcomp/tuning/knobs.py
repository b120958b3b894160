"""Templates: functions that return `(schedule, args)`, and leave some decisions to `knob`."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from refcomp.driver.scripts import Scheduled, as_scheduled
from refcomp.errors import ArgumentError
from refcomp.kernels.scheduling import Choices
from refcomp.kernels.scheduling.keys import definition_key, digest
from refcomp.kernels.scheduling.records import RecordFiles, Records
from refcomp.lowering.target import Target
from refcomp.te import Schedule

Option = TypeVar("Option")
Template = Callable[[], tuple[Schedule, Sequence[Any]]]

_choices: ContextVar[Choices | None] = ContextVar("choices", default=None)


def knob(name: str, options: Iterable[Option]) -> Option:
    """One of `options`: the first, unless `tune` or `tuned` is calling the template."""
    listed = list(options)
    if not listed:
        raise ArgumentError(f"the knob {name!r} needs at least one option")
    choices = _choices.get() or Choices()
    if choices.space.get(str(name), len(listed)) != len(listed):
        raise ArgumentError(f"two knobs with different options have the name {name!r}")
    return listed[choices.choose(str(name), range(len(listed)))]


def tuned(
    template: Template, tuning_records: RecordFiles, target: str = "numba", strict: bool = False
) -> Scheduled:
    """The `(schedule, args)` of `template`, with its knobs as `tune` found them fastest."""
    picks = Records(tuning_records).best_picks(
        template_key(template),
        Target.parse(target),
        strict,
        lambda picks: instantiate(template, Choices(picks)).schedule,
    )
    return instantiate(template, Choices(picks))


def instantiate(template: Template, choices: Choices) -> Scheduled:
    token = _choices.set(choices)
    try:
        return as_scheduled(template(), "a template")
    finally:
        _choices.reset(token)


def template_key(template: Template) -> str:
    """It goes by what the template computes and by the names of its knobs."""
    schedule, _ = instantiate(template, choices := Choices())
    return digest([definition_key(schedule.outputs), sorted(choices.space)])
