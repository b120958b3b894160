"""ONNX's node cases, kept in an SQLite file in the user's cache: generating them takes minutes."""

import os
import sqlite3
import warnings
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
import platformdirs
from onnx import numpy_helper


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: list
    rtol: float
    atol: float


def _encode(value):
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


def _decode(proto):
    if proto.HasField("sequence_value"):
        return [_decode(item) for item in proto.sequence_value.optional_values]
    return numpy_helper.to_array(proto.tensor_value) if proto.HasField("tensor_value") else None


def _rows():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    tested = {case.name: {node.op_type for node in case.model.graph.node} for case in cases}
    for case in cases:
        # An expanded case is filed under the operator that it expands.
        operators = tested.get(case.name.partition("_expanded")[0], tested[case.name])
        model, data = case.model.SerializeToString(), _encode(case.data_sets).SerializeToString()
        yield case.name, ",".join(sorted(operators)), case.rtol, case.atol, model, data


@cache
def _path():
    folder = platformdirs.user_cache_path("refcomp-tests", ensure_exists=True)
    path = folder / f"node-cases-{onnx.__version__}.sqlite"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}")
        with closing(sqlite3.connect(partial)) as database, database:
            database.execute("create table cases (name primary key, ops, rtol, atol, model, data)")
            database.executemany("insert or replace into cases values (?,?,?,?,?,?)", _rows())
        partial.replace(path)
    return path


def _query(statement, *arguments):
    with closing(sqlite3.connect(_path())) as database:
        return database.execute(statement, arguments).fetchall()


def operators_by_case():
    """The name of every case, with the operators that it tests."""
    rows = _query("select name, ops from cases order by name")
    return {name: set(operators.split(",")) for name, operators in rows}


def load(name):
    """The case of this name."""
    [(rtol, atol, model, data)] = _query(
        "select rtol,atol,model,data from cases where name=?", name
    )
    data_sets = _decode(onnx.OptionalProto.FromString(data))
    return Case(name, onnx.ModelProto.FromString(model), data_sets, rtol, atol)
