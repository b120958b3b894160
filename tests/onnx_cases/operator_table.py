"""Writes docs/operators.md from the definitions and from ONNX's schemas.

python -m tests.onnx_cases.operator_table
"""

from collections import defaultdict
from itertools import groupby
from pathlib import Path

import onnx

from refcomp.graph.operator_lookup import CONTROL_FLOW, has_usable_body
from refcomp.kernels import registry
from refcomp.kernels.operators import microsoft

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
FIRST_OPSET = 7

_INTRODUCTION = f"""\
# ONNX operators

`python -m tests.onnx_cases.operator_table` writes this page from the code.

The table covers the default domain from opset {FIRST_OPSET} on, and the preview domains. A version
is the opset in which the operator last changed. The definition is a file in `kernels/operators/`,
or the function body that the standard gives. The last column says what refcomp does where the
standard is silent or contradicts itself, and marks the few choices that go against its text.
[ONNX models](onnx.md) covers the rest of the importer.

| Operator | Versions | Definition | Where the standard does not decide |
|---|---|---|---|
"""


_MICROSOFT = """
## ONNX Runtime's operators

ONNX Runtime's model builder, optimisers and quantisers write these, in the domain `com.microsoft`.
SimplifiedLayerNormalization is in the default domain, where they put it. The definitions are in
`kernels/operators/microsoft/`. An attribute or an input that is not implemented is refused by name:
those for quantised or shared caches, for beam search, and for a GPU's packed weights.

| Operator | Definition | Where ONNX Runtime's specification does not decide |
|---|---|---|
"""


def schemas_by_operator():
    """The versions of each operator that a model from the first opset on can mean, oldest first."""
    versions = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if schema.domain in registry.STANDARD_DOMAINS:
            if not schema.domain and schema.since_version <= FIRST_OPSET:
                versions[schema.name].clear()
            versions[schema.name].append(schema)
    return dict(sorted(versions.items()))


def definition_for(schema):
    opset = schema.since_version if schema.domain else max(schema.since_version, FIRST_OPSET)
    return registry.find(schema.name, opset)


def _file(definition):
    return f"`{definition.function.__module__.rpartition('.')[2]}.py`"


def _microsoft_rows():
    for key, (d, *_) in sorted(registry.definitions().items(), key=lambda item: item[1][0].name):
        if not registry.is_built_in(d):  # another test's own
            continue
        if key.startswith(microsoft.DOMAIN) or d.function.__module__.startswith(microsoft.__name__):
            yield f"| {d.name} | {_file(d)} | {' '.join(d.unspecified)} |\n"


def _source(schema):
    if definition := definition_for(schema):
        return _file(definition)
    if schema.name in CONTROL_FLOW:
        return "control flow"
    return "function body" if has_usable_body(schema) else None


def page():
    rows, refused = [], []
    for name, schemas in schemas_by_operator().items():
        for source, run in groupby(schemas, _source):
            run = list(run)
            versions = ", ".join(str(schema.since_version) for schema in run)
            notes = [note for d in map(definition_for, run) if d for note in d.unspecified]
            if source:
                rows.append(
                    f"| {name} | {versions} | {source} | {' '.join(dict.fromkeys(notes))} |"
                )
            else:
                refused.append(name if run == schemas else f"{name} ({versions})")
    ending = f"\n\n## Refused\n\nThese raise `UnsupportedError`: {', '.join(refused)}.\n"
    return _INTRODUCTION + "\n".join(rows) + ending + _MICROSOFT + "".join(_microsoft_rows())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
