"""A finding's model and arrays as text, for the page and for the note that goes upstream."""

from typing import Any

import numpy as np
import onnx

from refcomp.conformance.findings import Finding
from refcomp.conformance.judging.accuracy import out_of_bounds
from refcomp.conformance.judging.verdicts import Evidence
from refcomp.conformance.messages import shortened
from refcomp.graph.values import map_tensors
from refcomp.ir import dtypes

_MOST_ELEMENTS = 64  # that are printed of an array
_MOST_DIFFERENCES = 5
_LONGEST_LINE = 400


def model_text(model: onnx.ModelProto) -> str:
    """A model in ONNX's text syntax, with every node, but without the values of large weights."""
    brief = onnx.ModelProto()
    brief.CopyFrom(model)
    large = [x for x in brief.graph.initializer if np.prod(x.dims) > _MOST_ELEMENTS]
    notes = [f"# The constant {x.name}, of shape {list(x.dims)}, is in model.onnx." for x in large]
    for tensor in large:
        brief.graph.initializer.remove(tensor)
    lines = [*onnx.printer.to_text(brief).splitlines(), *notes]
    return "\n".join(shortened(line, _LONGEST_LINE) for line in lines)


def inputs_text(finding: Finding) -> str:
    """The inputs of each call."""
    lines = []
    for number, inputs in enumerate(finding.case.calls, 1):
        lines += [f"# call {number}"] * bool(finding.case.later)
        lines += [f"{name} = {_value_text(value)}" for name, value in inputs.items()]
    return "\n".join(lines)


def outputs_text(finding: Finding) -> str:
    """What was expected and, if an array differs, what the back end gave and where."""
    if evidence := finding.outcome.evidence:
        arrays = {"expected": evidence.right, "got": evidence.got}
        lines = [f"{word} {evidence.name} = {_value_text(x)}" for word, x in arrays.items()]
        return "\n".join([*lines, *_differences(evidence)])
    names = (port.name for port in finding.case.model.graph.output)
    pairs = zip(names, finding.reference.arrays if finding.reference else (), strict=False)
    return "\n".join(f"expected {name} = {_value_text(value)}" for name, value in pairs)


def _differences(evidence: Evidence) -> list[str]:
    name, got, right, expected = evidence
    if (got.dtype, got.shape) != (right.dtype, right.shape):
        return []
    places = np.argwhere(out_of_bounds(got, expected))
    lines = [f"# {len(places)} of {got.size} elements differ:"]
    for index in map(tuple, places[:_MOST_DIFFERENCES].tolist()):
        low, high = expected.low[index], expected.high[index]
        accepted = f" (from {low:.9g} to {high:.9g})" if low < high else ""
        found, wanted = (_printed(x)[index] for x in (got, right))
        lines.append(f"# {name}{list(index) or ''} is {found!s}, not {wanted!s}{accepted}")
    return lines


def _printed(x: Any) -> Any:
    """ml_dtypes prints too few digits to tell two values apart."""
    return x.astype(np.float32) if x.dtype.name in dtypes.NARROW_FLOATS else x


def _value_text(value: Any) -> str:
    def text(x: Any) -> str:
        shown = _printed(x if x.size <= _MOST_ELEMENTS else x.ravel())  # then only its ends
        digits = np.array2string(
            shown, 100, separator=", ", floatmode="unique", threshold=_MOST_ELEMENTS
        )
        gap = "\n" if "\n" in digits else " "
        return f"{x.dtype}{list(x.shape)}{gap}{digits}"

    texts = map_tensors(text, value)
    return (
        f"a sequence of {len(texts)}: {'; '.join(map(str, texts))}"
        if isinstance(texts, list)
        else str(texts)
    )
