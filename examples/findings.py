"""Confirm the faults of docs/findings.md: `python examples/findings.py [BACKEND ...]`.

Each file in faults/ has one back end's. A fault is a small model in ONNX's text syntax, the tensors
that it is `given`, and the result that is `right` by the specification. Lists of these are several
calls. A tensor whose name is in capitals is a constant, and values repeat to fill a shape. If the
back end raises an error, `error` has words from it, so that no other error passes for the fault.

No part of refcomp computes or judges anything here. The kit's adapters only call the back ends.
"""

import os
import re
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper

from refcomp.conformance.backends import adapter_for

FAULTS = {
    path.stem: tomllib.loads(path.read_text(encoding="utf-8"))
    for path in sorted(Path(__file__).with_name("faults").glob("*.toml"))
}
OPTIMIZERS = {"onnxslim": ("onnxslim", "slim"), "onnxscript": ("onnxscript.optimizer", "optimize")}


def tensors(text):
    """`x[2,2] = 1 2 3 4; int64 K[] = 1` as arrays by name. The default dtype is float32."""
    arrays = {}
    for part in text.split(";"):
        dtype, name, shape, values = re.fullmatch(
            r"\s*(?:(\w+) )?(\w+)\[(.*)\] =(.*)", part, re.S
        ).groups()
        numbers = [int(word) if word.isdigit() else float(word) for word in values.split()]
        sizes = [int(size) for size in shape.split(",") if size]
        arrays[name] = np.resize(np.array(numbers, dtype or "float32"), sizes)
    return arrays


def declared(calls):
    """The ports of some calls' tensors. A size that differs between the calls is open."""
    for name, first in calls[0].items():
        axes = zip(*(call[name].shape for call in calls), strict=True)
        shape = [n[0] if len(set(n)) == 1 else "n" + "_".join(map(str, n)) for n in axes]
        yield helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(first.dtype), shape
        )


def case_of(fault):
    """The model, the inputs of each call, and the right outputs of each call."""
    given, right = ([*map(tensors, np.atleast_1d(fault[key]))] for key in ("given", "right"))
    calls = [{name: x for name, x in (given[0] | call).items() if name.islower()} for call in given]
    heading = f'<ir_version: 10, opset_import: ["" : {fault.get("opset", 18)}]>'
    model = onnx.parser.parse_model(f"{heading} g () => () {{ {fault['nodes']} }}")
    model.graph.input.extend(declared(calls))
    model.graph.output.extend(declared(right))
    model.graph.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in given[0].items() if name.isupper()
    )
    return model, calls, right


def difference(prepare, model, calls, right):
    """What a back end gives and what it should give, or None if it is right."""
    try:
        run = prepare(model)
        for inputs, wanted in zip(calls, right, strict=True):
            lent = {name: x.copy() for name, x in inputs.items()}
            results = run(dict(lent))
            results = results.values() if isinstance(results, dict) else results
            for y, expected in zip(results, wanted.values(), strict=True):
                if found := mismatch(np.asarray(y), expected):
                    return found
            if any(mismatch(lent[name], x) for name, x in inputs.items()):
                return "a changed input", ""
    except Exception as error:
        return "an error", " ".join(str(error).split())
    return None


def mismatch(y, expected):
    if y.dtype != expected.dtype:
        return str(y.dtype), str(expected.dtype)
    if y.shape != expected.shape:
        return f"shape {list(y.shape)}", f"shape {list(expected.shape)}"
    wrong = y != expected
    if y.dtype.kind == "f":
        wrong = ~np.isclose(y, expected, 1e-12 if y.itemsize == 8 else 1e-4, 0, equal_nan=True)
    return (str(y[wrong][0]), str(expected[wrong][0])) if wrong.any() else None


def plain_session(model):
    """ONNX Runtime with no optimizations of its own, to run what an optimizer gives."""
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return partial(runtime.InferenceSession(model.SerializeToString(), options).run, None)


def observed(backend, fault):
    case = case_of(fault)
    if backend in OPTIMIZERS:
        module, function = OPTIMIZERS[backend]
        optimize = getattr(import_module(module), function)
        found = difference(lambda model: plain_session(optimize(model)), *case)
        assert not found or found != difference(plain_session, *case), (
            "the optimizer is not to blame"
        )
        return found
    (module,) = adapter_for(backend).modules
    return difference(import_module(f"refcomp.conformance.adapters.{module}").prepare, *case)


def observations(backend):
    """Each fault's title, and its `difference`. A process of its own runs the back end."""
    waiting = list(FAULTS[backend])
    while waiting:
        # Some back ends print, which would spoil the table.
        with ProcessPoolExecutor(1, initializer=os.dup2, initargs=(2, 1)) as pool:
            try:
                while waiting:
                    title = waiting.pop(0)
                    yield title, pool.submit(observed, backend, FAULTS[backend][title]).result()
            except BrokenProcessPool:
                yield title, ("a dead process", "")


def row(title, fault, found):
    """A fault's line in docs/findings.md, if it is confirmed."""
    gives, wanted = found or ("NOT CONFIRMED: the right result", "")
    if gives == "an error":
        known = "error" in fault and fault["error"] in wanted
        gives, wanted = (gives, "") if known else ("NOT CONFIRMED: another error", wanted)
    return f"| {title} | {fault.get('kind', '')} | {gives} | {wanted} |"


if __name__ == "__main__":
    for backend in sys.argv[1:] or FAULTS:
        print(f"\n{backend}\n\n| fault | kind | gives | should give |\n|---|---|---|---|")
        for title, found in observations(backend):
            print(row(title, FAULTS[backend][title], found), flush=True)
