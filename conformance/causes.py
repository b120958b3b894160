"""Telling whether two failures have the same cause.

Whatever is left of a case once it is shrunk, the failure needs: an attribute, an optional input, a
NaN, a kind of dtype. Those are its traits. A cause explains any failure of the same operators,
with the same symptom, that has all of its traits.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from refcomp.conformance.case import Case, changes_shape
from refcomp.conformance.judging.verdicts import Outcome
from refcomp.conformance.simplifications import optional_parts
from refcomp.errors import RefcompError
from refcomp.graph.values import tensors_in
from refcomp.ir import dtypes
from refcomp.runtime.formats.documents import listed, typed


@dataclass(frozen=True)
class Cause:
    """What a failure needs, as far as is known."""

    ops: tuple[str, ...]
    verdict: str
    symptom: str
    traits: tuple[str, ...]

    @classmethod
    def of(cls, case: Case, outcome: Outcome) -> "Cause":
        return cls(case.ops, outcome.verdict, outcome.symptom, tuple(sorted(set(_traits(case)))))

    @classmethod
    def from_json(cls, entry: Any) -> "Cause":
        verdict, symptom = typed(entry["verdict"], str), typed(entry["symptom"], str)
        return cls(listed(entry["ops"], str), verdict, symptom, listed(entry["traits"], str))

    @property
    def kind(self) -> tuple[Any, ...]:
        """What all failures with this cause share."""
        return self.ops, self.verdict, self.symptom

    def explains(self, other: "Cause") -> bool:
        return self.kind == other.kind and set(self.traits) <= set(other.traits)

    def __str__(self) -> str:
        needs = f" with {', '.join(self.traits)}" if self.traits else ""
        return f"{' + '.join(self.ops)}{needs}"


def _traits(case: Case) -> Iterator[str]:
    if case.later:
        yield "several shapes" if changes_shape(case) else "several calls"
    if case.dtype != "float32":
        narrow = "narrow floats" if case.dtype in dtypes.NARROW_FLOATS else case.dtype
        yield "integers" if dtypes.is_integer(case.dtype) else narrow
    try:
        nodes, operands = case.graph.nodes, list(tensors_in(case.operands.values()))
    except RefcompError:
        return
    for node in nodes:
        attributes, inputs = optional_parts(node)
        yield from (f"input {name}" for name in inputs.values())
        for name in attributes:
            value = node.attributes[name]
            is_flag = type(value) is int and not re.search("axis|size|heads|dim|index", name)
            yield f"{name}={value}" if is_flag or isinstance(value, str) else name
    for x in operands:
        real = x.astype(np.float64) if dtypes.is_float(x.dtype.name) else np.zeros(())
        found: dict[str, Any] = {
            "NaN": np.isnan(real),
            "an infinity": np.isinf(real),
            "an empty tensor": not x.size,
        }
        yield from (trait for trait, where in found.items() if np.any(where))
