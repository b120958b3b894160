"""Telling whether two failures have the same cause.

Whatever is left of a case once it is shrunk, the failure needs: an attribute, an optional input, a
NaN, a kind of dtype. Those are its traits. A cause explains any failure of the same operators,
with the same symptom, that has all of its traits. A fingerprint overrides that: failures that
share one have one cause, whatever their operators.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from refcomp.conformance.case import Case, changes_shape
from refcomp.conformance.judging.verdicts import Outcome
from refcomp.conformance.simplifications import optional_parts
from refcomp.conformance.support.declaration import graphs_in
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
    fingerprint: str = ""

    @classmethod
    def of(cls, case: Case, outcome: Outcome) -> "Cause":
        traits = tuple(sorted(set(_traits(case))))
        return cls(
            operators_in(case), outcome.verdict, outcome.symptom, traits, outcome.fingerprint
        )

    @classmethod
    def from_json(cls, entry: Any) -> "Cause":
        verdict, symptom = typed(entry["verdict"], str), typed(entry["symptom"], str)
        ops, traits = listed(entry["ops"], str), listed(entry["traits"], str)
        return cls(ops, verdict, symptom, traits, typed(entry.get("fingerprint", ""), str))

    @property
    def manner(self) -> tuple[str, str]:
        """How it fails."""
        return self.verdict, self.symptom

    @property
    def kind(self) -> tuple[Any, ...]:
        """What all failures with this cause share. A wrong formula is near on some inputs."""
        if self.fingerprint:
            return self.verdict, self.fingerprint
        return self.ops, self.verdict, "values" if self.symptom == "accuracy" else self.symptom

    def explains(self, other: "Cause") -> bool:
        if self.fingerprint:
            return self.kind == other.kind
        alike = other.manner == self.manner or (self.symptom, other.symptom) == (
            "values",
            "accuracy",
        )
        return self.ops == other.ops and alike and set(self.traits) <= set(other.traits)

    def __str__(self) -> str:
        needs = f" with {', '.join(self.traits)}" if self.traits else ""
        return f"{' + '.join(self.ops)}{needs}"


def operators_in(case: Case) -> tuple[str, ...]:
    """The operators of a case, those in its subgraphs included."""
    return tuple(sorted({n.op_type for graph in graphs_in(case.model.graph) for n in graph.node}))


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
