"""The YAML file of `--supports`. People edit it, so each mistake is named with its line."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import onnx
import yaml

from refcomp.conformance.support.declaration import Names, Support
from refcomp.errors import ArgumentError, FormatError
from refcomp.ir import dtypes
from refcomp.runtime.formats.documents import check_version

VERSION = 1
_LARGEST = 2**20  # bytes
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


class _Mistake(Exception):
    """Its arguments are a node of the document, and what is wrong with it."""


def load_support(path: str | os.PathLike[str] | None) -> Support:
    """What a file declares. With no path, nothing is lacking."""
    if path is None:
        return Support()
    try:
        with Path(path).open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}; --probe writes one") from error
    if len(data) > _LARGEST:
        raise FormatError(f"{path} is over 1 MB, so it is no file for --supports")
    try:
        return _support(yaml.compose(data, yaml.SafeLoader), str(path))
    except _Mistake as mistake:
        node, problem = mistake.args
        raise FormatError(f"{path}, line {node.start_mark.line + 1}: {problem}") from None
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        problem = error.problem + (f", {error.context} from line {start.line + 1}" if start else "")
        # Quoted, so that a tab or a non-breaking space shows. The cause may lie a line earlier.
        lines = mark.buffer.rstrip("\0").splitlines()[max(mark.line - 1, 0) : mark.line + 1]
        near = ", ".join(f"{line!r:.80}" for line in lines)
        where = f"{path}, line {mark.line + 1}"
        raise FormatError(f"{where}: this is not YAML: {problem}. It reads {near}") from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise FormatError(f"{path}, line {line}: this is not text in UTF-8") from None
    except RecursionError:
        raise FormatError(f"{path} is nested too deeply") from None


def to_yaml(support: Support, title: str, reasons: Mapping[str, str]) -> bytes:
    """The file of a declaration. `reasons` has a comment for some of the names in it."""

    def line(text: str, name: str) -> str:
        return f"{text}  # {' '.join(reasons[name].split())}" if name in reasons else text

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
    for key, node in root.value if isinstance(root, yaml.MappingNode) else ():
        if _text(key).lower() == "version":
            check_version({"version": _number(node)}, VERSION, path)
    keys = {key: key for key in ("version", *_HELP)}
    entries = {key: node for key, node in _entries(root, keys, "key") if not _is_empty(node)}
    inputs: dict[str, dict[str, str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        inputs.setdefault(schema.name, {}).update({f.name.lower(): f.name for f in schema.inputs})
    operators = {name.lower(): name for name in inputs}

    def by_operator(node: Any, names: Callable[[str, Any], Names]) -> dict[str, Names]:
        return {name: names(name, value) for name, value in _entries(node, operators, "operator")}

    return Support(
        _number(entries.get("opset")),
        _names(entries.get("missing_operators"), operators, "operator"),
        _names(entries.get("missing_dtypes"), _DTYPES, "dtype"),
        by_operator(
            entries.get("missing_dtypes_by_operator"), lambda _, n: _names(n, _DTYPES, "dtype")
        ),
        by_operator(
            entries.get("constant_inputs"), lambda op, n: _names(n, inputs[op], f"input of {op}")
        ),
        tuple(item.value for item in _items(entries.get("refusals"))),
    )


def _is_empty(node: Any) -> bool:
    return node is None or node.tag.endswith(":null") or not node.value


def _entries(node: Any, known: Mapping[str, str], what: str) -> Iterable[tuple[str, Any]]:
    if _is_empty(node):
        return ()
    if not isinstance(node, yaml.MappingNode):
        raise _Mistake(node, f"each line here should be `{what}: value`")
    entries = {}
    for key, value in node.value:
        if (name := _name(key, _text(key).replace("-", "_"), known, what)) in entries:
            raise _Mistake(key, f"{name} is given twice; put its values together")
        entries[name] = value
    return entries.items()


def _items(node: Any) -> Iterator[Any]:
    """The members of a list. One may stand without its brackets."""
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return (item for item in items if not _is_empty(item) and _text(item))


def _text(node: Any) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _Mistake(node, "a name or a text should stand here; put one with a colon in quotes")
    return str(node.value.strip())


def _names(node: Any, known: Mapping[str, str], what: str) -> Names:
    words = ((item, word) for item in _items(node) for word in item.value.replace(",", " ").split())
    return tuple(sorted({_name(item, word, known, what) for item, word in words}))


def _name(node: Any, word: str, known: Mapping[str, str], what: str) -> str:
    if word.lower() in known:
        return known[word.lower()]
    similar = [known[name] for name in get_close_matches(word.lower(), known, 1)]
    if similar:
        raise _Mistake(node, f"{word!r} is no {what}; did you mean {similar[0]}?")
    choices = f"; there are {', '.join(known.values())}" if 0 < len(known) < 20 else ""
    raise _Mistake(node, f"{word!r:.60} is no {what}{choices}")


def _number(node: Any) -> int | None:
    if node is None:
        return None
    if not ((text := _text(node)).isdecimal() and len(text) < 6 and int(text)):
        raise _Mistake(node, f"a whole number from 1 up should stand here, not {text!r:.60}")
    return int(text)
