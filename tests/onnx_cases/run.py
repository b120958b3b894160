"""Runs ONNX's node cases through refcomp.backend. An unexpected pass or failure fails the run.

python -m tests.onnx_cases.run --target numpy --ops Add,Mul
"""

import argparse
import re
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from refcomp import UnsupportedError, backend
from refcomp.conformance import onnx_node_cases
from refcomp.conformance.judging.reference import bound_case
from refcomp.conformance.judging.slack import Tolerances
from refcomp.ir import dtypes
from tests.onnx_cases.expected_failures import expected_verdict


class Outcome(NamedTuple):
    name: str
    verdict: str
    detail: str
    seconds: float


def assert_similar(actual, expected, rtol, atol):
    """The comparison of ONNX's own runner, but exact for integers, and aware of optionals."""
    if expected is None:
        assert actual is None, "expected no value"
    elif isinstance(expected, list):
        assert isinstance(actual, list | tuple), "expected a sequence"
        assert len(actual) == len(expected), f"{len(actual)} values, expected {len(expected)}"
        for pair in zip(actual, expected, strict=True):
            assert_similar(*pair, rtol, atol)
    else:
        found, wanted = (actual.dtype, actual.shape), (expected.dtype, expected.shape)
        assert found == wanted, f"got {found}, expected {wanted}"
        if not dtypes.is_float(expected.dtype.name):
            np.testing.assert_array_equal(actual, expected)
            return
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        if not issubclass(expected.dtype.type, np.floating):
            actual, expected = actual.astype("float32"), expected.astype("float32")
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def judged_part(outputs, open_elements):
    """The elements of each output that the standard decides."""
    return [output[~mask] for output, mask in zip(outputs, open_elements, strict=True)]


def run_case(name, target, tracebacks=False):
    case, start = onnx_node_cases.load(name), time.process_time()
    verdict, detail = "pass", ""
    try:
        prepared = backend.prepare(case.model, target=target)
        for inputs, outputs in case.data_sets:
            actual = prepared.run(inputs)
            try:
                if expected_verdict(name) == "open":
                    reference = bound_case(onnx_node_cases.standard_case(name), Tolerances())
                    masks = [expected.undecided for expected in reference.expected]
                    actual, outputs = judged_part(actual, masks), judged_part(outputs, masks)
                    verdict = "open" if reference.open_matters else "pass"
                assert_similar(actual, outputs, case.rtol, case.atol)
            except AssertionError as error:
                verdict, detail = "wrong", str(error)
    except Exception as error:
        verdict = "unsupported" if isinstance(error, UnsupportedError) else "crash"
        detail = traceback.format_exc() if tracebacks else f"{type(error).__name__}: {error}"
    return Outcome(name, verdict, detail, time.process_time() - start)


def _arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="numba")
    parser.add_argument("--ops", help="only the cases of these operators, separated by commas")
    parser.add_argument("--match", default="", help="only the cases whose names have this pattern")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("-v", "--verbose", action="store_true", help="whole messages, tracebacks")
    return parser.parse_args()


def main():
    arguments = _arguments()
    names = [
        name
        for name, operators in onnx_node_cases.operators_by_case().items()
        if re.search(arguments.match, name)
        and (not arguments.ops or operators.intersection(arguments.ops.split(",")))
    ]
    run = partial(run_case, target=arguments.target, tracebacks=arguments.verbose)
    outcomes, surprises = [], 0
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for outcome in pool.map(run, names, chunksize=8) if arguments.jobs > 1 else map(run, names):
            outcomes.append(outcome)
            if outcome.verdict != expected_verdict(outcome.name):
                surprises += 1
                detail = outcome.detail or "it is listed as a failure"
                detail = detail if arguments.verbose else " ".join(detail.split())[:300]
                print(f"{outcome.verdict.upper()} {outcome.name}: {detail}", flush=True)
    for outcome in sorted(outcomes, key=lambda outcome: -outcome.seconds)[:5]:
        if outcome.seconds > 1:
            print(f"slow: {outcome.name} took {outcome.seconds:.1f} s")
    counts = Counter(outcome.verdict for outcome in outcomes)
    share = counts["pass"] / max(len(names), 1)
    print(f"{len(names)} cases on {arguments.target}: {dict(counts)}")
    print(f"{share:.1%} pass; {surprises} unexpected")
    return 1 if surprises or not names else 0


if __name__ == "__main__":
    sys.exit(main())
