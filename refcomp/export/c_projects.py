"""Writing a model as a C project, with the oracle's results for it to check itself against."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from refcomp.checking.outputs import allowed_errors
from refcomp.compiler.kernel_builder import lower_plan, with_symbols
from refcomp.errors import ArgumentError, RefcompError, UnsupportedError
from refcomp.export.machine_code import ExportRequest
from refcomp.export.standalone_plan import calling_python
from refcomp.export.upper_bounds import UpperBounds
from refcomp.graph.example_inputs import example_inputs
from refcomp.graph.input_checks import checked_feeds, with_shapes
from refcomp.graph.session import Session
from refcomp.ir.algebra.intervals import hull
from refcomp.kernels.scheduling.records import Records
from refcomp.lowering.codegen.c import project, self_check
from refcomp.lowering.codegen.exports.routines import joined
from refcomp.lowering.target import Target
from refcomp.runtime.fill_modes import sample_shapes
from refcomp.runtime.plans import Plan


def write_project(request: ExportRequest) -> None:
    request = replace(request, target=replace(request.target, kind="c"))
    name, embedded = request.module_name, request.params == "embedded"
    bounds = UpperBounds(request.planned(), request.upper_bounds)
    plan, kernels = static_kernels(bounds, name, request.target, request.strict, request.records)
    weights = joined(plan.weights.values())
    files = project.sources(plan, name, kernels, weights, embedded)

    inputs, expected = _example(plan, bounds, request)
    allowed = allowed_errors(request.network, inputs, expected)
    arrays = [inputs[entry.name] for entry in plan.inputs]
    files |= self_check.sources(plan, name, arrays, expected, allowed, embedded)
    files["Makefile"] = project.makefile(name, request.target, request.cross, request.cross_options)
    request.path.mkdir()
    contents = {file: text.encode() for file, text in files.items()}
    for file, data in (contents | ({} if embedded else {f"{name}_weights.bin": weights})).items():
        (request.path / file).write_bytes(data)


def static_kernels(
    bounds: UpperBounds, name: str, target: Target, strict: bool, records: Records | None
) -> tuple[Plan, project.Kernels]:
    """The static plan, whose calls have the symbols of these kernels."""
    plan, written = bounds.static_plan(), {}
    kernels = project.Kernels(name, target, strict)
    functions = lower_plan(plan, target, strict, records)
    for key, function in functions.items():
        calls = [call for call in plan.calls if call.symbol == key]
        sizes = list(zip(*(call.sizes for call in calls), strict=True))
        ranges = [hull(*(bounds.ranges[var] for var in given)) for given in sizes]
        try:
            written[key] = kernels.add(function, calls[0].source.name, ranges)
        except UnsupportedError:  # a tensor within it may have no bound
            bounds.require(var for given in sizes for var in given)
            raise
        if written[key].calls_python:
            raise calling_python(calls[0].label)
    return with_symbols(plan, written), kernels


def _example(
    plan: Plan, bounds: UpperBounds, request: ExportRequest
) -> tuple[dict[str, Any], list[Any]]:
    """Inputs for the project's own check, and the oracle's outputs for them."""
    graph, given = request.network.graph, request.check_inputs
    shapes = sample_shapes(plan, {name: np.shape(array) for name, array in given.items()})
    drawn = checked_feeds(graph, example_inputs(with_shapes(graph, shapes), given, seed=0))
    # A 1 may be out of range as an index, and random data may decide too large a size.
    zeros = {name: x if name in given else np.zeros_like(x) for name, x in drawn.items()}
    oracle = Session(request.network, "numpy", ahead=False)
    for inputs in (drawn, zeros):
        try:
            expected = oracle.run(inputs)
            _check_fit(plan, bounds, expected)
        except RefcompError as error:
            failure = error
        else:
            return inputs, expected
    raise type(failure)(
        f"the project checks itself on inputs that fit the model, and these do not: {failure}. "
        "Give others with check_inputs or -i"
    ) from failure


def _check_fit(plan: Plan, bounds: UpperBounds, expected: list[Any]) -> None:
    ranges: Mapping[Any, tuple[int, int]] = bounds.ranges
    for (entry, _), array in zip(plan.outputs, expected, strict=True):
        for size, length in zip(entry.shape, array.shape, strict=True):
            if size in ranges and length > ranges[size][1]:
                raise ArgumentError(f"{size} is {length}, over its bound")
