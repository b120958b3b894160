"""How many of the seeded bugs the conformance kit catches, beside ONNX's own node cases."""

from functools import partial

import numpy as np

from benchmarks.faulty_backends import FAULTS
from refcomp.conformance.adapters.calls import Breach, run_calls
from refcomp.conformance.adapters.standard import prepare_backend
from refcomp.conformance.backend_under_test import judge_calls
from refcomp.conformance.judging.slack import Tolerances
from refcomp.conformance.judging.verdicts import reference_for
from refcomp.conformance.suite import Suite

CASES = 300


def outputs_of(backend, case):
    return backend.prepare(case.model).run(list(case.inputs.values()))


def catches(backend, case, reference):
    """Whether the kit finds fault with a back end on a case. It runs in this process."""
    try:
        outputs = run_calls(partial(prepare_backend, backend), case.model, case.calls)
    except Breach:
        return True
    return judge_calls(case, outputs, reference).failed


def first_catch(backend, seed=0):
    """How many cases `refcomp conform --ops` runs until one fails; None if none does."""
    suite = Suite.of(backend.ops, seed=seed)
    for number, address in enumerate(suite.first(CASES), 1):
        case = suite.case(address)
        if catches(backend, case, reference_for(case, Tolerances())):
            return number
    return None


def node_cases_catch(backend):
    """Whether one of ONNX's cases for these operators fails, at its own tolerance."""
    suite = Suite.of(backend.ops, sources="standard")
    for case in map(suite.case, suite.addresses()):
        published = case.published
        for actual, wanted in zip(outputs_of(backend, case), published.outputs, strict=True):
            pair = actual.astype(float), np.asarray(wanted).astype(float)
            if not np.allclose(*pair, published.rtol, published.atol, equal_nan=True):
                return True
    return False


def main():
    rows = {name: (first_catch(bug), node_cases_catch(bug)) for name, bug in FAULTS.items()}
    print("| bug | caught by the kit at case | caught by ONNX's cases |\n|---|---|---|")
    for name, (number, by_onnx) in rows.items():
        print(f"| {name.replace('_', ' ')} | {number or 'missed'} | {'yes' if by_onnx else 'no'} |")
    numbers = [number for number, _ in rows.values() if number]
    print(
        f"\nOf {len(rows)} bugs the kit catches {len(numbers)}, after a median of "
        f"{np.median(numbers):.0f} cases. ONNX's cases catch {sum(b for _, b in rows.values())}."
    )


if __name__ == "__main__":
    main()
