"""Lesson 11: with an oracle and random cases, anyone's back end can be tested.

The real thing: conformance/cases/ makes the cases, and conformance/shrinking.py makes them small.
"""

import tempfile
from types import SimpleNamespace

import numpy as np

from refcomp import conformance


class Device:
    """A back end with one operator. It works in vectors of 8, and forgets what is left over."""

    @staticmethod
    def prepare(model, device):
        def run(inputs):
            if not inputs:
                raise NotImplementedError("the operand is a constant")
            x = inputs[0].ravel()
            done = x.size if x.size < 8 else x.size // 8 * 8
            return [np.concatenate([-x[:done], x[done:]]).reshape(inputs[0].shape)]

        return SimpleNamespace(run=run)


def smallest_failure():
    """Exercise: return the shortest float32 vector that exposes the bug."""
    raise NotImplementedError


def judge(answer):
    x = answer()
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    )
    outcome = conformance.verdict(Device, conformance.Case(model, {"x": x}, "float32"))
    assert outcome.verdict == "mismatch", f"the verdict on it is {outcome.verdict}"
    assert len(x) == 9, "a shorter one fails too"


# The back end runs in another process, which imports this file, so a crash costs only one case.
if __name__ == "__main__":
    import onnx.parser
    from grading import grade

    # Sizes are drawn around the widths of vectors, which is where such bugs live. A failure is
    # shrunk, and failures of one cause are reported once.
    with tempfile.TemporaryDirectory() as folder:
        selection = {"ops": "Neg", "dtypes": "float32", "sources": "nodes"}
        report = conformance.conform(Device, folder, cases=30, jobs=1, **selection)
    print(report)
    print(report.findings[0].case)
    grade(smallest_failure, judge)
