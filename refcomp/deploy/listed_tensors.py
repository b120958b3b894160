"""The keys of a model list that describe tensors. Each has one value for each tensor, in order."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from refcomp.ir import dtypes
from refcomp.runtime.formats.yaml_nodes import (
    Mistake,
    is_list,
    known_name,
    line_of,
    members,
    text,
    words,
)

# For each role of a tensor, the key that gives each field of a ListedTensor.
KEYS = {
    "input": {
        "name": "input_tensors",
        "shape": "input_shapes",
        "data_format": "input_data_formats",
        "dtype": "input_data_types",
        "range": "input_ranges",
        "data": "validation_inputs_data",
    },
    "output": {
        "name": "output_tensors",
        "shape": "output_shapes",
        "data_format": "output_data_formats",
        "dtype": "output_data_types",
        "data": "validation_outputs_data",
    },
    "check": {"name": "check_tensors", "shape": "check_shapes"},
}
_ONE_SERVES_ALL = ("data_format", "dtype", "range")
_FORMATS = {name.lower(): name for name in ("NHWC", "NCHW", "NONE", "OIHW")}
_DTYPES = {name: name for name in dtypes.ALL} | {"float": "float32"}

Row = tuple[Any, list[str]]  # a node, and the words of one tensor's value


@dataclass(frozen=True)
class ListedTensor:
    """What the list leaves out is empty. `data` is a path or a URL."""

    name: str
    shape: tuple[int, ...] | None = None
    data_format: str = ""
    dtype: str = ""
    range: tuple[float, float] | None = field(default=None, repr=False)  # the repr decides the code
    data: str = field(default="", repr=False)
    lines: Mapping[str, int] = field(default_factory=dict, repr=False)

    def line(self, of_field: str = "name") -> int:
        return self.lines.get(of_field, self.lines["name"])


def listed_tensors(given: Mapping[str, Any], role: str) -> tuple[ListedTensor, ...]:
    """`given` has a model's values, by their keys."""
    keys = {name: key for name, key in KEYS[role].items() if key in given}
    names = members(given.get(KEYS[role]["name"]))
    fields: list[dict[str, Any]] = [{"lines": {}} for _ in names]
    for name, key in keys.items():
        rows = _rows(given[key], name, len(names))
        rows *= len(names) if len(rows) == 1 and name in _ONE_SERVES_ALL and names else 1
        if len(rows) != len(names):
            counts = f"{key} has {len(rows)}, and {KEYS[role]['name']} {len(names)}"
            raise Mistake(given[key], f"each tensor needs one value, but {counts}")
        for own, (node, row) in zip(fields, rows, strict=True):
            own[name], own["lines"][name] = _READERS[name](node, row), line_of(node)
    seen = set()
    for node in names:
        if text(node) in seen:
            raise Mistake(node, f"the tensor {text(node)!r} is listed twice")
        seen.add(text(node))
    return tuple(ListedTensor(**own) for own in fields)


def _rows(node: Any, name: str, count: int) -> list[Row]:
    if name in ("name", "data"):
        return [(item, [text(item)]) for item in members(node)]
    if name in ("data_format", "dtype"):
        return [(item, [word]) for item, word in words(node)]
    items = node.value if is_list(node) else [node]
    rows = [(item, [word for _, word in words(item)]) for item in items]
    # `[1, 3, 8, 8]` is one shape, though YAML makes four values of it.
    are_single = all(len(row) == 1 and not is_list(item) for item, row in rows)
    if are_single and (name == "range" or len(rows) != count):
        return [(node, [row[0] for _, row in rows])]
    return rows


def _shape(node: Any, row: list[str]) -> tuple[int, ...]:
    if not all(re.fullmatch("[0-9]{1,10}", word) for word in row):
        raise Mistake(node, f"a shape is fixed sizes, as in 1,224,224,3, not {','.join(row)!r:.60}")
    return tuple(map(int, row))


def _range(node: Any, row: list[str]) -> tuple[float, float]:
    try:
        low, high = map(float, row)
    except ValueError:
        low = high = math.nan
    if not -1e38 < low <= high < 1e38:
        what = "a range is its least and its greatest value, as in -1.0,1.0"
        raise Mistake(node, f"{what}, not {','.join(row)!r:.60}")
    return low, high


def _one_of(known: Mapping[str, str], what: str, node: Any, row: list[str]) -> str:
    return known_name(node, row[0], known, what)


_READERS: dict[str, Callable[[Any, list[str]], Any]] = {
    "name": lambda _, row: row[0],
    "data": lambda _, row: row[0],
    "shape": _shape,
    "range": _range,
    "data_format": partial(_one_of, _FORMATS, "data format"),
    "dtype": partial(_one_of, _DTYPES, "data type"),
}
