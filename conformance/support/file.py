"""The YAML file of `--supports`. People edit it, so each mistake is named with its line."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from refcomp.conformance.support.declaration import Names, Support
from refcomp.ir import dtypes
from refcomp.runtime.formats.documents import check_version
from refcomp.runtime.formats.yaml_nodes import (
    Mistake,
    entries,
    is_empty,
    known_name,
    members,
    pairs,
    read_yaml,
    text,
    words,
)

VERSION = 1
_HELP = {
    "opset": "The highest opset that it reads.",
    "missing_operators": "Operators that it lacks.",
    "missing_dtypes": "Dtypes that it lacks. These may include string, sequence and optional.",
    "missing_dtypes_by_operator": "Dtypes that one operator lacks, as `Conv: [float64]`.",
    "constant_inputs": "Inputs that it must know before the first call, as `Reshape: [shape]`.",
    "refusals": 'Parts of messages with which it declines a model, as `- "no kernel for"`.',
}
_DTYPES = {name: name for name in (*dtypes.ALL, "string", "sequence", "optional")}
# ONNX's spellings, such as float and float8e4m3fn.
_DTYPES |= {name.replace("_", ""): name for name in _DTYPES} | {"float": "float32"}
_DTYPES |= {"double": "float64", "half": "float16"}


def load_support(path: str | os.PathLike[str] | None) -> Support:
    """What a file declares. With no path, nothing is lacking."""
    if path is None:
        return Support()
    read = partial(_support, path=str(path))
    return read_yaml(Path(path), read, "file for --supports", "; --probe writes one")


def to_yaml(support: Support, title: str, reasons: Mapping[str, str]) -> bytes:
    """The file of a declaration. `reasons` has a comment for some of the names in it."""

    def line(entry: str, name: str) -> str:
        return f"{entry}  # {' '.join(reasons[name].split())}" if name in reasons else entry

    lines = [f"# What {' '.join(title.split())} lacks. A probe drafted this: correct it freely."]
    lines.append(f"version: {VERSION}")
    for key, about in _HELP.items():
        value = getattr(support, key)
        lines += ["", f"# {about}", f"{key}: {value}" if isinstance(value, int) else f"{key}:"]
        if isinstance(value, Mapping):
            lines += [line(f"  {k}: [{', '.join(v)}]", k) for k, v in sorted(value.items())]
        elif isinstance(value, tuple):
            lines += [line(f"  - {name}", name) for name in value]
    return "\n".join([*lines, ""]).encode()


def _support(root: Any, path: str) -> Support:
    # First, since a later version may have keys that this one would call mistakes.
    for key, node in pairs(root, "key"):
        if text(key).lower() == "version":
            check_version({"version": _number(node)}, VERSION, path)
    keys = {key: key for key in ("version", *_HELP)}
    given = {key: node for key, node in entries(root, keys, "key").items() if not is_empty(node)}
    inputs: dict[str, dict[str, str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        inputs.setdefault(schema.name, {}).update({f.name.lower(): f.name for f in schema.inputs})
    operators = {name.lower(): name for name in inputs}

    def by_operator(node: Any, names: Callable[[str, Any], Names]) -> dict[str, Names]:
        found = entries(node, operators, "operator")
        return {name: names(name, value) for name, value in found.items()}

    return Support(
        _number(given.get("opset")),
        _names(given.get("missing_operators"), operators, "operator"),
        _names(given.get("missing_dtypes"), _DTYPES, "dtype"),
        by_operator(
            given.get("missing_dtypes_by_operator"), lambda _, n: _names(n, _DTYPES, "dtype")
        ),
        by_operator(
            given.get("constant_inputs"), lambda op, n: _names(n, inputs[op], f"input of {op}")
        ),
        tuple(item.value for item in members(given.get("refusals")) if text(item)),
    )


def _names(node: Any, known: Mapping[str, str], what: str) -> Names:
    return tuple(sorted({known_name(item, word, known, what) for item, word in words(node)}))


def _number(node: Any) -> int | None:
    if node is None:
        return None
    if not ((word := text(node)).isdecimal() and len(word) < 6 and int(word)):
        raise Mistake(node, f"a whole number from 1 up should stand here, not {word!r:.60}")
    return int(word)
