"""What an isolated worker does with a kernel: check it, and race it against the default.

Only plain data travels there. Tensors do not, so the worker makes placeholders of its own.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import te
from refcomp.checking.schedules import Trial, run_trials
from refcomp.ir.dtypes import to_numpy
from refcomp.kernels.scheduling.records import Measurement
from refcomp.lowering.target import Target
from refcomp.oracle import Expectation
from refcomp.runtime.aligned_arrays import ALIGNMENT, aligned_empty
from refcomp.runtime.kernel import Kernel
from refcomp.runtime.timed_calls import Steps
from refcomp.tuning.device_timing import DeviceLane

Array = NDArray[Any]
Runner = tuple[Kernel, Sequence[Array]]  # with the constants that follow its arguments

CONFIRMING = 4  # times as many rounds as a trial has
_FEWEST_CONFIRMING = 20
_WORTHWHILE = 0.98
_CLEAR_MAJORITY = 0.75
_HOPELESS = 1.5  # times the best so far
_MOST_CALLS = 1000
_MOST_COPIED = 2**28


@dataclass(frozen=True)
class TimingSetup:
    """How to time a kernel. `weights` and `footprint` are a `Task`'s.

    Each of `repeat` rounds makes `number` calls, or more if those take under `min_repeat_ms`.
    `gpu` is the target, if that is one.
    """

    params: Sequence[tuple[str, tuple[int, ...], str]]  # the name, shape and dtype of each
    weights: Sequence[int]
    footprint: int
    number: int
    repeat: int
    min_repeat_ms: float
    sizes: Sequence[int] = ()  # the open ones, which follow the tensors
    gpu: Target | None = None

    def slots(self, arrays: Sequence[Array], constants: Sequence[Array]) -> list[int]:
        return [*(x.ctypes.data for x in arrays), *self.sizes, *(x.ctypes.data for x in constants)]

    def calls_in_a_round(self, seconds: float) -> int:
        """Of a kernel that takes so long."""
        return max(self.number, min(math.ceil(self.min_repeat_ms / 1e3 / seconds), _MOST_CALLS))


def check(
    runner: Runner, setup: TimingSetup, examples: Mapping[str, Sequence[Array | Expectation]]
) -> None:
    """Raise MismatchError unless it agrees with each example, which has a value for each param."""
    kernel, constants = runner

    def call(*arrays: Array) -> None:
        if setup.gpu:
            DeviceLane(kernel, setup.gpu, [*arrays, *setup.sizes, *constants]).run_into(arrays)
        else:
            Steps([(kernel, setup.slots(arrays, constants))]).run()

    check_calls(call, setup, examples)


def check_calls(
    call: Callable[..., None],
    setup: TimingSetup,
    examples: Mapping[str, Sequence[Array | Expectation]],
) -> None:
    """The same for anything that is called as a built module is."""
    args = [te.placeholder(shape, dtype, name) for name, shape, dtype in setup.params]
    trials = []
    for label, values in examples.items():
        pairs = list(zip(args, values, strict=True))
        expected = {arg: value for arg, value in pairs if isinstance(value, Expectation)}
        feeds = {arg: value for arg, value in pairs if arg not in expected}
        trials.append(Trial(label, args, feeds, expected))
    run_trials(call, trials)


def time_alone(runner: Runner, setup: TimingSetup) -> float:
    """The seconds of one call, on zeros, which are in range wherever they serve as indices."""
    lane = _lane(_Memory(setup, {}), runner, setup)
    return statistics.median(lane.lap() for _ in range(setup.repeat))


def race(
    candidate: Runner,
    default: Runner,
    setup: TimingSetup,
    inputs: Mapping[int, Array],
    to_beat: float,
) -> Measurement:
    """Time both in turns."""
    return decide(partial(_rounds, candidate, default, setup, inputs), setup, to_beat)


def decide(
    rounds: Callable[[int, float], Sequence[tuple[float, float]]],
    setup: TimingSetup,
    to_beat: float,
) -> Measurement:
    """A ratio under `to_beat` is measured again, from scratch and longer.

    `rounds` takes their number, and a ratio so hopeless that it may stop early.
    """
    outcome = judge(rounds(setup.repeat, _HOPELESS * to_beat), is_final=False)
    if outcome.ratio >= min(to_beat, _WORTHWHILE):
        return outcome
    # The least of many noisy times is too low. The second run is free of that bias.
    count = max(CONFIRMING * setup.repeat, _FEWEST_CONFIRMING)
    return judge(rounds(count, math.inf), is_final=True)


def judge(times: Sequence[tuple[float, float]], is_final: bool) -> Measurement:
    """From the candidate's and the default's time in each round. Drift cancels within a round."""
    ratios = [candidate / default for candidate, default in times]
    ratio, seconds = statistics.median(ratios), statistics.median(time for _, time in times)
    is_clear = sum(each < 1 for each in ratios) >= _CLEAR_MAJORITY * len(ratios)
    return Measurement(ratio * seconds, seconds, is_final and is_clear and ratio < _WORTHWHILE)


def _rounds(
    candidate: Runner,
    default: Runner,
    setup: TimingSetup,
    inputs: Mapping[int, Array],
    count: int,
    hopeless: float,
) -> list[tuple[float, float]]:
    memory = _Memory(setup, inputs)
    ours, theirs = _lane(memory, candidate, setup), _lane(memory, default, setup)
    times: list[tuple[float, float]] = []
    for number in range(count):
        laps = {lane: lane.lap() for lane in ((ours, theirs) if number % 2 else (theirs, ours))}
        times.append((laps[ours], laps[theirs]))
        if number and all(one > hopeless * other for one, other in times):
            break
    return times


class _Memory:
    """A kernel's arguments. Each call gets another copy of the weights.

    In a loop by itself, a kernel would find its weights in the cache, and a schedule that waits
    for memory would look as good as one that prefetches. The copies fill as much memory as all the
    model's weights do, so each is as cold as it will be there.
    """

    def __init__(self, setup: TimingSetup, inputs: Mapping[int, Array]) -> None:
        self.arrays = [aligned_empty(shape, to_numpy(dtype)) for _, shape, dtype in setup.params]
        for position, array in enumerate(self.arrays):
            array[...] = inputs.get(position, 0)
        own = sum(self.arrays[position].nbytes for position in setup.weights)
        self._count = max(min(setup.footprint, _MOST_COPIED) // max(own, ALIGNMENT), 1)
        self._copies, self._turn = {}, 0
        for position in setup.weights:
            data = self.arrays[position].reshape(-1).view(np.uint8)
            stride = -(-data.size // ALIGNMENT) * ALIGNMENT
            self._copies[position] = aligned_empty((self._count, stride), np.uint8)
            self._copies[position][:, : data.size] = data

    def next_weights(self) -> dict[int, int]:
        """The address for each of the weights' positions."""
        self._turn = (self._turn + 1) % self._count
        return {at: copies[self._turn].ctypes.data for at, copies in self._copies.items()}


class _Lane:
    """One kernel, warmed up, and with enough calls in a row for the clock."""

    def __init__(self, memory: _Memory, runner: Runner, setup: TimingSetup) -> None:
        self._memory, (kernel, self._constants) = memory, runner
        call = kernel, setup.slots(memory.arrays, self._constants)
        self._steps = Steps([call])
        self._steps = Steps([call] * setup.calls_in_a_round(min(self.lap(), self.lap())))

    def lap(self) -> float:
        """The seconds of one call, on average."""
        for step in range(len(self._steps.kernels)):
            for slot, address in self._memory.next_weights().items():
                self._steps.point(step, slot, address)
        return max(statistics.fmean(self._steps.profile()), 1e-9)


def _lane(memory: _Memory, runner: Runner, setup: TimingSetup) -> _Lane | DeviceLane:
    if not setup.gpu:
        return _Lane(memory, runner, setup)
    kernel, constants = runner
    lane = DeviceLane(kernel, setup.gpu, [*memory.arrays, *setup.sizes, *constants])
    return lane.warmed_up(setup.calls_in_a_round)
