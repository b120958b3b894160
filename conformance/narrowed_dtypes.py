"""One cause behind failures of every operator: a dtype that the back end holds in fewer bits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import numpy_helper

from refcomp.conformance.backend_under_test import Subject
from refcomp.conformance.case import Case, assemble
from refcomp.conformance.cases.schemas import OLDEST_OPSET
from refcomp.conformance.judging.precision import Precision
from refcomp.conformance.judging.verdicts import Outcome
from refcomp.graph.ir import Node
from refcomp.graph.values import tensors_in
from refcomp.ir import dtypes

# A number of each dtype that no narrower one holds.
_WIDE = {"float64": 0.1, "float32": 0.1, "int64": 2**61 + 1, "uint64": 2**61 + 1}
_NARROWEST_FIRST = ("bfloat16", "float16", "float32")


class Narrowing(NamedTuple):
    """The plainest `case` that shows it. A float is computed in the dtype `narrow`."""

    case: Case
    outcome: Outcome
    narrow: str


_known: dict[tuple[str, str], Narrowing | None] = {}


def narrowing_behind(subject: Subject, case: Case, outcome: Outcome) -> Narrowing | None:
    """The narrowing that explains a failure, if one does."""
    if outcome.evidence is None or outcome.symptom not in ("values", "accuracy"):
        return None
    operands = [x for inputs in case.calls for x in tensors_in(inputs.values())]
    operands += map(numpy_helper.to_array, case.model.graph.initializer)
    for dtype in _WIDE:
        if not (arrays := [x for x in (*operands, outcome.evidence.right) if x.dtype == dtype]):
            continue
        if dtypes.is_integer(dtype) and all((abs(x.astype(float)) < 2**31).all() for x in arrays):
            continue
        if (subject.token, dtype) not in _known:
            _known[subject.token, dtype] = _probe(subject, dtype)
        if found := _known[subject.token, dtype]:
            lenient = replace(subject, precision=Precision(dtype, found.narrow))
            if dtypes.is_integer(dtype) or not lenient.trial(case).failed:
                return found
    return None


def _probe(subject: Subject, dtype: str) -> Narrowing | None:
    """Identity may be dropped before its input is converted, so an Add is tried too."""
    for operator, inputs in (("Identity", ("x",)), ("Add", ("x", "x"))):
        nodes = [Node(operator, inputs, ("y",), OLDEST_OPSET)]
        small, wide = (
            assemble(nodes, ["y"], {"x": np.array([x], dtype)}, (), dtype)
            for x in (3, _WIDE[dtype])
        )
        outcome = subject.trial(wide)
        if outcome.evidence is None or subject.trial(small).verdict != "pass":
            continue
        if dtypes.is_integer(dtype):
            return Narrowing(wide, replace(outcome, fingerprint=f"{dtype} is narrowed"), dtype)
        got = outcome.evidence.got
        for narrow in _NARROWEST_FIRST:
            if narrow != dtype and (got.astype(dtypes.to_numpy(narrow)).astype(dtype) == got).all():
                advice = f"; if it should be, give --precision {narrow}" * (dtype == "float32")
                said = f"{dtype} is computed in {narrow}"
                message = f"{outcome.message}. So {said}{advice}"
                return Narrowing(wide, replace(outcome, message=message, fingerprint=said), narrow)
    return None
