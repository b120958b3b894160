"""What the code generators for CUDA and OpenCL share, from a lowered function to a module."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from refcomp.errors import UnsupportedError
from refcomp.ir import statements as ir
from refcomp.ir import traversal
from refcomp.ir.nodes import Call
from refcomp.lowering.codegen.host_steps import HostSteps
from refcomp.lowering.codegen.source import PythonSource, annotation
from refcomp.lowering.custom_passes import Pass
from refcomp.lowering.gpu.launches import check_limits, is_launch
from refcomp.lowering.passes.flatten import flatten_indices
from refcomp.lowering.passes.masks import mask_conditionals
from refcomp.lowering.passes.narrow_types import emulate_narrow_types
from refcomp.lowering.pipeline import run_passes
from refcomp.lowering.target import Target
from refcomp.runtime.devices.device import EXACT_DIVISION, FLOAT64, INT64, SUBNORMALS
from refcomp.runtime.devices.module import DeviceModule
from refcomp.runtime.devices.programs import DeviceProgram
from refcomp.runtime.kernel import slot_order
from refcomp.runtime.module import Sources


def prepare_for_device(function: ir.Function, arithmetic: Sequence[Pass] = ()) -> ir.Function:
    """Lowered IR, flat and masked, with narrow types as their bits."""
    passes = _scalar_loops, emulate_narrow_types, *arithmetic, mask_conditionals, flatten_indices
    return run_passes(function, passes)


def _scalar_loops(function: ir.Function) -> ir.Function:
    """A thread forks nothing, so its parallel and its virtual loops are plain ones."""

    def rule(statement: ir.Statement) -> ir.Body:
        match statement:
            case ir.For(kind="parallel" | "thread") if not is_launch(statement):
                kind: ir.LoopKind = "unrolled" if statement.thread else "serial"
                return (replace(statement, kind=kind, thread=""),)
            case ir.CallPacked(name):
                raise UnsupportedError(f"a GPU cannot call the Python function {name}")
        return () if isinstance(statement, ir.Prefetch) else (statement,)

    return replace(function, body=ir.rewrite_statements(function.body, rule))


def program_of(
    function: ir.Function, host: HostSteps, messages: Sequence[str], strict: bool
) -> DeviceProgram:
    signature = tuple(map(annotation, slot_order(function)))
    kernels = {kernel.name: kernel.facts for kernel in host.kernels}
    needs = tuple(sorted(set(_needs(function))))
    return DeviceProgram(
        function.name, signature, strict, needs, tuple(messages), kernels, host.steps
    )


def _needs(function: ir.Function) -> Iterator[str]:
    yield INT64  # for the indices
    roots = [node for s in ir.walk_statements(function.body) for node in ir.expressions(s)]
    for node in traversal.walk(*roots):
        if node.dtype == "float64":
            yield FLOAT64
        elif isinstance(node, Call) and node.dtype == "float32":
            yield from (SUBNORMALS, EXACT_DIVISION) if node.op in ("div", "sqrt") else [SUBNORMALS]


def finished(text: str, program: DeviceProgram, comment: str) -> PythonSource:
    """`comment` opens a comment in the language of `text`."""
    whole = f"{text}\n{program.as_comment(comment)}"
    return PythonSource(whole, program.signature, program.messages, calls_python=False)


def device_module(function: ir.Function, target: Target, sources: Sources) -> DeviceModule:
    check_limits(function.body, target.limits)
    module, twin = (DeviceModule(function, sources, target.open_device) for _ in range(2))
    module.import_module(twin)  # where classic TVM keeps device code
    return module
