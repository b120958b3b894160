"""`Model.check`: each graph pass, each kernel in its real memory, and then the outputs.

The first two leave no gap between the model's definitions and the machine code, and carry no
error from one layer to the next. So they still decide where rounding noise drowns the outputs.
"""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from refcomp.checking.kernel_calls import RunCheck
from refcomp.checking.model_inputs import input_choices
from refcomp.checking.observation import ObservedPlan
from refcomp.checking.outputs import UNDECIDED, differences, oracle_outputs
from refcomp.checking.regions import check_region
from refcomp.compiler.trace import Trace
from refcomp.errors import MismatchError, RefcompError
from refcomp.graph.declarations import contradictions
from refcomp.graph.input_checks import checked_feeds
from refcomp.graph.ir import Network
from refcomp.graph.offloading.backends import OffloadBackend
from refcomp.graph.offloading.partitioned_run import RegionProgram
from refcomp.graph.session import Session
from refcomp.graph.state import StatePairs
from refcomp.graph.values import Value
from refcomp.oracle.scalars import Array
from refcomp.runtime.executor import Executor, Watch

_TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class ModelReport:
    """A check that found no fault. `errors` has each output's, as a share of its norm.

    `passes` names the graph passes that changed the model.
    `undecided` names the outputs whose rounding noise is so large that their errors say nothing.
    """

    shapes: dict[str, tuple[int, ...]]
    kernels: int
    errors: dict[str, float]
    seconds: float
    regions: dict[str, float]  # the largest error among the outputs of each
    contradictions: tuple[str, ...] = ()  # of what the model declares for its outputs
    passes: tuple[str, ...] = ()
    undecided: tuple[str, ...] = ()

    def __str__(self) -> str:
        shapes = " ".join(f"{name}:{list(shape)}" for name, shape in self.shapes.items())
        verdict = "no fault in any pass or kernel" if self.undecided else "agrees with the oracle"
        noise = f"; this output {UNDECIDED}"
        passes = "1 pass" if len(self.passes) == 1 else f"{len(self.passes)} passes"
        kernels = "1 kernel," if self.kernels == 1 else f"{self.kernels} kernels, each"
        return "\n".join(
            [
                f"{verdict} on {shapes or 'its inputs'}",
                f"  {passes} changed the graph, and kept the value of each stage",
                f"  {kernels} given the right values and within its error bound",
                *(f"  region {name}: relative error {e:.2g}" for name, e in self.regions.items()),
                *(
                    f"  {name}: relative error {error:.2g}{noise * (name in self.undecided)}"
                    for name, error in self.errors.items()
                ),
                *(f"warning: {sentence}" for sentence in self.contradictions),
                f"time: {self.seconds * 1e3:.4g} ms",
            ]
        )

    __repr__ = __str__


class _CheckedExecutor(Executor):
    """Checks each run while `found` says so, and counts there."""

    def __init__(self, trace: Trace, target: str, strict: bool, found: "_Findings") -> None:
        self._observed, self._strict, self._found = (
            ObservedPlan(trace, target, strict),
            strict,
            found,
        )
        self.plan = self._observed.executor.plan
        found.plans += 1

    def __call__(self, arrays: Sequence[Array], watch: Watch | None = None) -> list[Array]:
        executor = self._observed.executor
        if not self._found.is_checking:
            return executor(arrays)
        executor(arrays, check := RunCheck(self._observed, self._strict))
        check.finish(arrays, outputs := executor(arrays))
        self._found.kernels += check.kernels
        self._found.passes |= dict.fromkeys(rewrite.name for rewrite in self._observed.rewrites)
        return outputs


@dataclass
class _Findings:
    is_checking: bool = True
    plans: int = 0
    kernels: int = 0
    passes: dict[str, None] = field(default_factory=dict)
    regions: dict[str, float] = field(default_factory=dict)

    def launch_region(self, program: RegionProgram, arrays: Sequence[Array]) -> list[Array]:
        if self.is_checking:
            self.regions[program.region.name] = check_region(program, arrays)
        return program(arrays)


class ModelChecker:
    """Checks a model on one input after another. They share its plans, as a user's calls would."""

    def __init__(
        self,
        network: Network,
        target: str,
        strict: bool,
        backends: Sequence[OffloadBackend] = (),
        state: StatePairs | None = None,
    ) -> None:
        self._network, self._found = network, _Findings()
        checked = partial(_CheckedExecutor, target=target, strict=strict, found=self._found)
        session = Session(
            network, target, ahead=False, backends=backends, compile_with=checked, state=state
        )
        self._runner = session.runner
        self._runner.launch = self._found.launch_region

    @property
    def plans(self) -> int:
        """How many have been compiled."""
        return self._found.plans

    def check(self, inputs: Mapping[str, Any], seed: int = 0, is_timed: bool = True) -> ModelReport:
        """Raise MismatchError, naming the pass or the kernel that goes wrong first, or report."""
        network, found = self._network, self._found
        feeds, expected = _accepted_inputs(network, inputs, seed)
        found.is_checking, found.kernels, found.passes, found.regions = True, 0, {}, {}
        outputs = self._runner.run(feeds)
        found.is_checking = False
        try:
            errors = differences(network, feeds, outputs, expected)
        except MismatchError as error:
            raise MismatchError(f"each pass and kernel is right on its own, but {error}") from None
        return ModelReport(
            {name: x.shape for name, x in feeds.items() if isinstance(x, np.ndarray)},
            found.kernels,
            {difference.name: difference.error for difference in errors},
            median_seconds(lambda: self._runner.run(feeds)) if is_timed else 0.0,
            found.regions,
            tuple(contradictions(network.graph, feeds, outputs).values()),
            tuple(found.passes),
            tuple(difference.name for difference in errors if not difference.is_decided),
        )


def _accepted_inputs(
    network: Network, given: Mapping[str, Any], seed: int
) -> tuple[dict[str, Value], list[Value]]:
    """The first choice of inputs that the oracle can run, and its outputs."""
    for choice in input_choices(network, given, seed):
        feeds = checked_feeds(network.graph, choice)
        try:
            return feeds, oracle_outputs(network, feeds)
        except RefcompError as error:
            refusal = error
    raise refusal


def median_seconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < _TIMED_SECONDS and len(times) < 100:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
