"""A finding as a short text in Markdown, to paste into the back end's issue tracker."""

import platform
import re
import textwrap
from collections.abc import Iterator

import numpy as np
import onnx

from refcomp import __version__
from refcomp.conformance.findings import Finding
from refcomp.conformance.messages import printable, shortened
from refcomp.conformance.reports.listings import inputs_text, model_text, outputs_text
from refcomp.conformance.support.declaration import graphs_in

_OPERATORS = "https://onnx.ai/onnx/operators"
_MOST_OPERATORS = 4  # whose definitions are quoted
_QUOTED = 700  # characters, shared among them
_VALID = "The model is valid ONNX, so it should run, or be declined with a message that says so."
_OWNED = "An array that the caller gave or was given is the caller's, and no call may change it."
_RULES = {
    "values": "The operator's definition fixes these values. No rounding explains the difference.",
    "accuracy": "ONNX sets no accuracy, so this breaks no rule. But the error is larger than "
    "rounding explains, in any order of evaluation.",
    "shape": "The operator's definition fixes the shape of this output.",
    "dtype": "The operator's type constraints fix the dtype of this output.",
    "form": "The graph's declared outputs fix how many there are, and of which kinds.",
    "interface": "A model must take the inputs and give the outputs that it did before.",
    "invalid model": "A valid model must stay valid.",
    "overwritten input": _OWNED,
    "overwritten result": _OWNED,
    "unsupported": "ONNX lets a back end decline a model, but an earlier version ran this one.",
}


def to_markdown(finding: Finding, backend: str) -> str:
    """The versions, the model, what was expected and got, and the rule that applies."""
    outcome = finding.outcome
    versions = (
        f"{backend}\nonnx {onnx.__version__}, NumPy {np.__version__}, Python "
        f"{platform.python_version()}, {platform.system()} {platform.machine()}\n"
        f"found by refcomp {__version__}"
    )
    rule = _RULES.get(outcome.symptom if outcome.verdict == "mismatch" else outcome.verdict, _VALID)
    if finding.reference and (precision := finding.reference.precision).narrow != precision.wide:
        rule += f" The bounds allow for {precision.wide} being computed in {precision.narrow}."
    sections = {
        "Versions": _fenced(versions),
        "Model": _fenced(model_text(finding.case.model)),
        "Inputs": _fenced(inputs_text(finding)),
        "Expected and got": _fenced(outputs_text(finding)),
        "The specification": "\n\n".join([rule, *_definitions(finding)]),
        "To reproduce": "Run `python reproduce.py` in the attached folder. It needs onnx, NumPy "
        "and the back end, and exits with 1 while the fault remains.",
    }
    title = re.sub(r"([\\`*<\[])", r"\\\1", " ".join(str(finding.cause).split()))
    parts = [f"# {finding.rank.capitalize()}: {title}", _fenced(outcome.message)]
    parts += [f"## {heading}\n\n{text}" for heading, text in sections.items() if text]
    return printable("\n\n".join(filter(None, parts))) + "\n"


def _definitions(finding: Finding) -> Iterator[str]:
    """From the installed onnx: the start of each operator's text, and that on its attributes."""
    case = finding.case
    nodes = {
        n.op_type: n for graph in graphs_in(case.model.graph) for n in graph.node if not n.domain
    }
    names = [name for name in nodes if name != "Constant" and onnx.defs.has(name, case.opset)]
    for name in names[:_MOST_OPERATORS]:
        schema = onnx.defs.get_schema(name, case.opset)
        texts = [schema.doc or ""]
        for given in nodes[name].attribute:
            if given.name in schema.attributes:
                texts.append(f"`{given.name}`: {schema.attributes[given.name].description}")
        quoted = (
            shortened(" ".join(text.split()), _QUOTED // len(names[:_MOST_OPERATORS]))
            for text in texts
        )
        link = f"{_OPERATORS}/onnx__{name}.html#{name.lower()}-{schema.since_version}"
        yield f"[{name}-{schema.since_version}]({link}):"
        yield textwrap.indent("\n\n".join(quoted), "> ", lambda line: True)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return text and f"{fence}\n{text}\n{fence}"
