"""Checking a compiled model against the oracle: each kernel on its real inputs, then the whole.

An error bound is useless after a few dense layers, so it is applied to one kernel at a time. What
lies between the kernels, such as folded weights and planned memory, only the whole can show.
"""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp import oracle
from refcomp.errors import MismatchError
from refcomp.graph.declarations import contradictions
from refcomp.graph.examples import example_inputs
from refcomp.graph.execution import Executor, launch_plainly
from refcomp.graph.feeds import checked_feeds
from refcomp.graph.ir import Network
from refcomp.graph.offloading.backends import Backend
from refcomp.graph.offloading.regions import alone, graph_of
from refcomp.graph.offloading.running import RegionProgram
from refcomp.graph.session import Session
from refcomp.graph.values import Value, signature, tensors_in
from refcomp.oracle.estimation import perturbed
from refcomp.te import Tensor

_TOLERANCE = 1e-4  # of the norm of an output
_NOISE_MARGIN = 8
_MOST_ERROR = 0.25  # where the outputs are all the evidence, zeros must not pass
_TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class ModelReport:
    """A check that passed. `errors` has each output's, as a share of its norm."""

    shapes: dict[str, tuple[int, ...]]
    kernels: int
    errors: dict[str, float]
    seconds: float
    regions: dict[str, float]  # the largest error among the outputs of each
    contradictions: tuple[str, ...] = ()  # of what the model declares for its outputs

    def __str__(self) -> str:
        shapes = " ".join(f"{name}:{list(shape)}" for name, shape in self.shapes.items())
        return "\n".join(
            [
                f"agrees with the oracle on {shapes or 'its inputs'}",
                f"  {self.kernels} kernels, each within its error bound",
                *(f"  region {name}: relative error {e:.2g}" for name, e in self.regions.items()),
                *(f"  {name}: relative error {error:.2g}" for name, error in self.errors.items()),
                *(f"warning: {sentence}" for sentence in self.contradictions),
                f"time: {self.seconds * 1e3:.4g} ms",
            ]
        )

    __repr__ = __str__


def check_model(
    network: Network,
    inputs: Mapping[str, Any],
    target: str,
    seed: int,
    strict: bool,
    backends: Sequence[Backend] = (),
) -> ModelReport:
    """Raise MismatchError, naming the first node that goes wrong, or else report."""
    session = Session(network, target, strict, ahead=False, backends=backends)
    feeds = checked_feeds(network.graph, example_inputs(network.graph, inputs, seed))
    kernels, regions = 0, {}

    def launch_checked(program: Any, arrays: list[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        nonlocal kernels
        if isinstance(program, RegionProgram):
            regions[program.region.name] = _check_region(program, arrays)
            return program(arrays)
        for record in program.trace(arrays):
            _check_kernel(record, strict)
            kernels += 1
        return program(arrays)

    outputs = session.run(feeds, launch_checked)
    errors = check_outputs(network, feeds, outputs, kernels_agree=True)
    declared = tuple(contradictions(network.graph, feeds, outputs).values())
    shapes = {name: x.shape for name, x in feeds.items() if isinstance(x, np.ndarray)}
    return ModelReport(shapes, kernels, errors, _median_seconds(session, feeds), regions, declared)


def _check_kernel(record: Any, strict: bool) -> None:
    outputs = list(record.step.outputs)
    feeds = dict(zip(record.step.inputs, record.operands, strict=True))
    expectations = oracle.tightened(outputs, feeds, oracle.expect(outputs, feeds, strict))
    for output, result, expectation in zip(outputs, record.results, expectations, strict=True):
        if not (comparison := oracle.compare(result, expectation, output.name)).ok:
            first, *others = record.step.nodes or ["a copy between nodes"]
            fused = "".join(f"\n  the same kernel computes {label}" for label in others)
            raise MismatchError(
                f"the first kernel to go wrong is that of {first}: {comparison}{fused}"
            )


def _check_region(program: RegionProgram, arrays: Sequence[NDArray[Any]]) -> float:
    """Another back end may order its arithmetic in any way, so a region is held to a norm."""
    region = program.region
    feeds = {operand.name: x for operand, x in zip(region.inputs, arrays, strict=True)}
    outputs = program(arrays)
    try:
        return max(check_outputs(Network(graph_of(region)), feeds, outputs).values())
    except MismatchError as error:
        raise MismatchError(
            f"the region {region.name} is wrong: {error}\n  {_culprit(program, feeds)}"
        ) from None


def _culprit(program: RegionProgram, feeds: Mapping[str, Value]) -> str:
    """The first composite that is wrong when it is compiled alone, and given the right inputs."""
    values = dict(feeds)
    for composite in program.region.composites:
        part = alone(composite, program.backend.name)
        network, given = Network(graph_of(part)), {x.name: values[x.name] for x in part.inputs}
        try:
            check_outputs(network, given, RegionProgram(part, program.backend)([*given.values()]))
        except MismatchError:
            labels = ", ".join(node.label for node in composite.nodes)
            return f"the first composite to go wrong is {composite.name}: {labels}"
        results = Session(network, "numpy").run(given)
        values.update(zip((x.name for x in part.outputs), results, strict=True))
    return "each of its composites is right when it is compiled alone"


def check_outputs(
    network: Network, feeds: Mapping[str, Value], outputs: list[Value], kernels_agree: bool = False
) -> dict[str, float]:
    """The relative error of each output, or a MismatchError."""
    expected = Session(network, "numpy", ahead=False).run(feeds)
    errors = list(map(_relative_error, outputs, expected))
    names = [port.name for port in network.graph.outputs]
    if max(errors) > _TOLERANCE:
        limits = allowed_errors(network, feeds, expected, kernels_agree)
        preface = "each kernel is right on its own inputs, but " * kernels_agree
        for name, error, allowed in zip(names, errors, limits, strict=True):
            if error > allowed:
                raise MismatchError(
                    f"{preface}the output {name!r} differs from the oracle's by {error:.2g} of "
                    f"its norm, where {allowed:.2g} is allowed"
                )
    return dict(zip(names, errors, strict=True))


def allowed_errors(
    network: Network, feeds: Mapping[str, Value], expected: list[Value], kernels_agree: bool = False
) -> list[float]:
    """How far each output may be from the oracle's `expected`, as a share of its norm."""
    # Narrow floats, quantisation and choices such as ArgMax make much of one rounding error. How
    # much, the oracle shows when it is given random errors of that size.
    noise = map(_relative_error, _run_perturbed(network, feeds), expected)
    most = np.inf if kernels_agree else _MOST_ERROR
    return [min(max(_TOLERANCE, _NOISE_MARGIN * spread), most) for spread in noise]


def _run_perturbed(network: Network, feeds: Mapping[str, Value]) -> list[Value]:
    def noisy_program(inputs: list[Tensor], outputs: list[Tensor]) -> Any:
        return lambda arrays: perturbed(outputs, dict(zip(inputs, arrays, strict=True)), seed=0)

    return Executor(network.graph, network.functions, noisy_program).run(feeds, launch_plainly)


def _relative_error(actual: Value, expected: Value) -> float:
    """The norm of the difference over the norm of `expected`. Equal NaNs and infinities agree."""
    if signature(actual) != signature(expected):
        return np.inf
    found, wanted = (
        np.concatenate([[], *(x.astype(np.float64).ravel() for x in tensors_in([value]))])
        for value in (actual, expected)
    )
    differing = (found != wanted) & ~(np.isnan(found) & np.isnan(wanted))
    if not differing.any():
        return 0.0
    with np.errstate(all="ignore"):
        difference = np.linalg.norm((found - wanted)[differing])
        error = difference / np.linalg.norm(wanted[np.isfinite(wanted)])
    return np.inf if np.isnan(error) else float(error)


def _median_seconds(session: Session, feeds: Mapping[str, Value]) -> float:
    times: list[float] = []
    while sum(times) < _TIMED_SECONDS and len(times) < 100:
        start = time.perf_counter()
        session.run(feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
