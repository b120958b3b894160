"""ONNX's own node cases, kept in an SQLite file in refcomp's cache: generating them is slow."""

import hashlib
import os
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

from refcomp.conformance.adapters.tensor_files import fed_inputs
from refcomp.conformance.case import Case, Published
from refcomp.graph.weights import dtype_name
from refcomp.runtime.cache import directory


@dataclass(frozen=True)
class Stored:
    """A case as ONNX gives it. A data set is a list of inputs and a list of outputs."""

    name: str
    model: onnx.ModelProto
    data_sets: list[Any]
    rtol: float
    atol: float


def _encode(value: Any) -> onnx.OptionalProto:
    """An array, a list of values or None, as an OptionalProto."""
    proto = onnx.OptionalProto()
    if isinstance(value, list | tuple):
        proto.sequence_value.SetInParent()
        proto.sequence_value.optional_values.extend(map(_encode, value))
    elif isinstance(value, onnx.TensorProto):
        proto.tensor_value.CopyFrom(value)
    elif value is not None:
        proto.tensor_value.CopyFrom(numpy_helper.from_array(np.asarray(value)))
    return proto


def _decode(proto: onnx.OptionalProto) -> Any:
    if proto.HasField("sequence_value"):
        return [_decode(item) for item in proto.sequence_value.optional_values]
    return numpy_helper.to_array(proto.tensor_value) if proto.HasField("tensor_value") else None


def _rows() -> Iterator[tuple[Any, ...]]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases: list[Any] = load_model_tests(kind="node")
    tested = {case.name: {node.op_type for node in case.model.graph.node} for case in cases}
    for case in cases:
        # An expanded case is filed under the operator that it expands.
        operators = tested.get(case.name.partition("_expanded")[0], tested[case.name])
        model, data = case.model.SerializeToString(), _encode(case.data_sets).SerializeToString()
        yield case.name, ",".join(sorted(operators)), case.rtol, case.atol, model, data


@cache
def _key() -> str:
    """All that decides the file. ONNX computes each expected value with NumPy and ml_dtypes."""
    versions = [library.__version__ for library in (onnx, np, ml_dtypes)]
    return hashlib.sha256(ascii(versions).encode() + Path(__file__).read_bytes()).hexdigest()[:24]


def _path() -> Path:
    path = directory() / f"node-cases-{_key()}.sqlite"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        with closing(sqlite3.connect(partial)) as database, database:
            database.execute("create table cases (name primary key, ops, rtol, atol, model, data)")
            database.executemany("insert or replace into cases values (?,?,?,?,?,?)", _rows())
        partial.replace(path)
    return path


def _query(statement: str, *arguments: Any) -> list[Any]:
    with closing(sqlite3.connect(_path())) as database:
        return database.execute(statement, arguments).fetchall()


def operators_by_case() -> dict[str, set[str]]:
    """The name of every case, with the operators that it tests."""
    rows = _query("select name, ops from cases order by name")
    return {name: set(operators.split(",")) for name, operators in rows}


def load(name: str) -> Stored:
    """The case of this name."""
    [(rtol, atol, model, data)] = _query(
        "select rtol,atol,model,data from cases where name=?", name
    )
    data_sets = _decode(onnx.OptionalProto.FromString(data))
    return Stored(name, onnx.ModelProto.FromString(model), data_sets, rtol, atol)


def outlines() -> dict[str, Case]:
    """Every case by name, without its data."""
    rows = _query("select name, model from cases order by name")
    models = {name: onnx.ModelProto.FromString(model) for name, model in rows}
    return {name: Case(model, {}, _leading_dtype(model)) for name, model in models.items()}


def standard_case(name: str) -> Case:
    """The case of this name, as the kit runs it."""
    stored = load(name)
    [(inputs, outputs), *_] = stored.data_sets
    named = dict(zip((port.name for port in fed_inputs(stored.model)), inputs, strict=True))
    published = Published(outputs, stored.rtol, stored.atol)
    return Case(stored.model, named, _leading_dtype(stored.model), published)


def _leading_dtype(model: onnx.ModelProto) -> str:
    declared = (*model.graph.input, *model.graph.output)[0].type
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    return dtype_name(declared.tensor_type.elem_type) if kind == "tensor_type" else str(kind)
