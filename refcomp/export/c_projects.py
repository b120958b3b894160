"""Writing a model as a C project, with the oracle's results for it to check itself against."""

from dataclasses import replace

import numpy as np

from refcomp.checking.outputs import allowed_errors
from refcomp.compiler.kernels import lower_plan, with_symbols
from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.export.machine_code import Request
from refcomp.export.plans import calling_python
from refcomp.graph.examples import example_inputs
from refcomp.graph.session import Session
from refcomp.lowering.codegen.c import project, verifying
from refcomp.lowering.codegen.exports.routines import joined, model_routine


def write_project(request: Request) -> None:
    request = replace(request, target=replace(request.target, kind="c"))
    plan, name, network = request.planned(), request.module_name, request.network
    if not plan.is_fixed:
        raise UnsupportedError("a C project needs fixed shapes and no control flow")
    kernels = project.Kernels(name, request.target, request.strict)
    functions, written = lower_plan(plan, request.target, request.strict, request.records), {}
    for call in plan.calls:
        written[call.symbol] = kernels.add(functions[call.symbol], call.source.name)
        if written[call.symbol].calls_python:
            raise calling_python(call.label)
    plan = with_symbols(plan, written)
    routine, weights = model_routine(plan, name), joined(plan.weights.values())

    oracle = Session(network, "numpy", ahead=False)
    inputs = example_inputs(network.graph, {}, seed=0)
    try:
        expected = oracle.run(inputs)
    except ArgumentError:  # an index of 1 was out of range
        inputs = {key: np.zeros_like(array) for key, array in inputs.items()}
        expected = oracle.run(inputs)
    embedded = request.params == "embedded"
    files = project.sources(routine, kernels, weights, embedded)
    files |= verifying.sources(
        routine.function,
        [inputs[entry.name] for entry in plan.inputs],
        expected,
        allowed_errors(network, inputs, expected),
        embedded,
    )
    files["Makefile"] = project.makefile(name, request.target, request.cross, request.cross_options)
    request.path.mkdir()
    contents = {file: text.encode() for file, text in files.items()}
    for file, data in (contents | ({} if embedded else {f"{name}_weights.bin": weights})).items():
        (request.path / file).write_bytes(data)
