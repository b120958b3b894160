"""A model's outputs against the oracle's, as a whole, and how much that comparison can tell.

Narrow floats, quantisation and choices such as ArgMax make much of one rounding error. How much,
the oracle shows when it is given random errors of that size. That is the model's rounding noise.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from refcomp.errors import MismatchError
from refcomp.graph.ir import Network
from refcomp.graph.network_trace import evaluate_network
from refcomp.graph.session import Session
from refcomp.graph.values import Value, signature, tensors_in
from refcomp.oracle.estimation import perturbed

_TOLERANCE = 1e-4  # of the norm of an output
_MOST_ERROR = 0.25  # no larger error is ever called agreement, so zeros cannot pass
_NOISE_MARGIN = 8
_NOISY_RUNS = 4  # before an output is called wrong; one run may miss a rare flip
UNDECIDED = "cannot decide, since rounding alone could change it as much as a fault"


@dataclass(frozen=True)
class Difference:
    """An output's `error`, and the error that rounding could explain, as shares of its norm."""

    name: str
    error: float
    explained: float

    @property
    def is_decided(self) -> bool:
        """If not, a right result could be as far off as a wrong one."""
        return self.error <= _TOLERANCE or self.explained <= _MOST_ERROR


def oracle_outputs(network: Network, feeds: Mapping[str, Value]) -> list[Value]:
    return Session(network, "numpy", ahead=False).run(feeds)


def differences(
    network: Network, feeds: Mapping[str, Value], outputs: list[Value], expected: list[Value]
) -> list[Difference]:
    """One for each output, or a MismatchError if rounding cannot explain one."""
    names = [port.name for port in network.graph.outputs]
    return named_differences(names, outputs, expected, partial(_run_perturbed, network, feeds))


def named_differences(
    names: list[str],
    outputs: list[Value],
    expected: list[Value],
    run_perturbed: Callable[[int], list[Value]],
) -> list[Difference]:
    """The same for any program. `run_perturbed` gives its noisy outputs for a seed."""
    errors = np.array(list(map(_relative_error, outputs, expected)))
    explained = np.full(len(errors), _TOLERANCE)
    for seed in range(_NOISY_RUNS):
        if (errors > explained).any():
            explained = np.maximum(explained, _explained(run_perturbed(seed), expected))
    found = list(map(Difference, names, errors.tolist(), explained.tolist()))
    for difference in found:
        if difference.error > difference.explained:
            raise _too_far(difference, f"where {difference.explained:.2g} is allowed")
    return found


def check_outputs(
    network: Network, feeds: Mapping[str, Value], outputs: list[Value]
) -> dict[str, float]:
    """The relative error of each output, or a MismatchError. The outputs are all the evidence."""
    found = differences(network, feeds, outputs, oracle_outputs(network, feeds))
    for difference in found:
        if difference.error > _MOST_ERROR:
            raise _too_far(
                difference,
                f"where {_MOST_ERROR} is the most that is ever allowed. This model's rounding "
                "noise is as large, so the outputs alone cannot decide whether that is a fault",
            )
        if not difference.is_decided:
            warnings.warn(f"the output {difference.name!r} {UNDECIDED}", stacklevel=3)
    return {difference.name: difference.error for difference in found}


def allowed_errors(
    network: Network, feeds: Mapping[str, Value], expected: list[Value]
) -> list[float]:
    """How far each output may be from the oracle's `expected`, as a share of its norm."""
    noisy = _run_perturbed(network, feeds, seed=0)
    return [min(x, _MOST_ERROR) for x in _explained(noisy, expected)]


def _too_far(difference: Difference, limit: str) -> MismatchError:
    return MismatchError(
        f"the output {difference.name!r} differs from the oracle's by {difference.error:.2g} of "
        f"its norm, {limit}"
    )


def _explained(noisy: list[Value], expected: list[Value]) -> list[float]:
    noise = map(_relative_error, noisy, expected)
    return [max(_TOLERANCE, _NOISE_MARGIN * spread) for spread in noise]


def _run_perturbed(network: Network, feeds: Mapping[str, Value], seed: int) -> list[Value]:
    return evaluate_network(network, feeds, partial(perturbed, seed=seed))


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
