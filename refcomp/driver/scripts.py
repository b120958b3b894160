"""A schedule from a user's Python file, for the commands that take `file.py[:function]`."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from refcomp.checking.schedules import prepare_trials, run_trials
from refcomp.errors import ArgumentError, MismatchError, RefcompError
from refcomp.lowering.entry_points import build
from refcomp.te import Schedule

_USUAL_NAME = "program"
files_run: set[Path] = set()  # which a command's output must not replace


class Scheduled(NamedTuple):
    """The first two arguments of `build`."""

    schedule: Schedule
    args: Sequence[Any]


def script_function(path: Path, name: str | None = None) -> Callable[[], Scheduled]:
    """Run the file, and give its function `name`: by default `program`, or its only one."""
    function = _chosen(run_file(path), path, name)

    @wraps(function)
    def call() -> Scheduled:
        with _blaming(path):
            result = function()
        return as_scheduled(result, f"{path}:{name or function.__name__}")

    return call


def run_file(path: Path) -> dict[str, Any]:
    """The names that a user's file defines."""
    if not path.is_file():
        raise ArgumentError(f"there is no file {path}")
    files_run.add(path.absolute())
    # As under `python file.py`, the script can import the modules beside it.
    sys.path.insert(0, str(path.resolve().parent))
    with _blaming(path):
        return runpy.run_path(str(path))


def backends_in(path: Path) -> list[str]:
    """Run the file, and give the names of the offload back ends that it registers."""
    from refcomp.graph.offloading.backends import registered

    before = dict(registered)
    run_file(path)
    if not (names := [name for name, found in registered.items() if found is not before.get(name)]):
        raise ArgumentError(f"{path} does not call refcomp.graph.register_backend")
    return names


def as_scheduled(result: Any, function: str) -> Scheduled:
    match result:
        case (Schedule() as schedule, [*args]):
            return Scheduled(schedule, args)
    raise ArgumentError(
        f"{function} must return (schedule, args), as in "
        f"`return s, [A, B, C]`, but returned {type(result).__name__}"
    )


def check_and_time(
    scheduled: Scheduled, inputs: Mapping[str, Any], target: str, seed: int, strict: bool
) -> str:
    """What `check` reports, and the time of one call on the inputs of its last trial."""
    function = build(*scheduled, target=target, strict=strict)
    trials = prepare_trials(scheduled.args, None, inputs, seed, strict)
    report, last = run_trials(function, trials), trials[-1]
    values = last.feeds | {t: np.empty(e.shape, t.dtype) for t, e in last.expectations.items()}
    measure = function.time_evaluator(number=1, repeat=5, min_repeat_ms=20)
    timing = measure(*(values[arg] for arg in scheduled.args))
    return f"{report}\ntime: {timing.median * 1e3:.4g} ms"


def _chosen(namespace: Mapping[str, Any], path: Path, name: str | None) -> Callable[[], Any]:
    candidates = [
        key
        for key, value in namespace.items()
        if inspect.isfunction(value)
        and value.__module__ == namespace["__name__"]
        and not key.startswith("_")
        and _needs_no_arguments(value)
    ]
    if name is None:
        # `main` is more often what runs the file as a script.
        likely = [key for key in candidates if key != "main"] or candidates
        name = likely[0] if len(likely) == 1 else _USUAL_NAME
    if not callable(namespace.get(name)):
        raise ArgumentError(
            f"{path} has no function {name!r}. Name one that takes no arguments and returns "
            f"(schedule, args), as {path}:NAME; it has {', '.join(candidates) or 'none'}"
        )
    return namespace[name]


def _needs_no_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Make one message of whatever the script raises, with the script's own line."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = error if isinstance(error, RefcompError) else f"{type(error).__name__}: {error}"
        kind = MismatchError if isinstance(error, MismatchError) else ArgumentError
        raise kind(f"{path}{''.join(lines[-1:])}: {cause}") from error
