"""A function as Python source for numba-cuda.

A kernel that fails writes the failure's number to `status[0]`.
"""

from refcomp.ir import statements as ir
from refcomp.lowering.codegen.cuda.expressions import LIBRARY, CudaSpeller, type_name
from refcomp.lowering.codegen.cuda.operations import spell_out_operations
from refcomp.lowering.codegen.device_code import finished, prepare_for_device, program_of
from refcomp.lowering.codegen.host_steps import DeviceKernel, HostSteps
from refcomp.lowering.codegen.source import PythonSource, PythonWriter
from refcomp.lowering.codegen.statements import FunctionText, StatementWriter
from refcomp.lowering.gpu.launches import element_count


def generate(function: ir.Function, strict: bool = False) -> PythonSource:
    """The source for a function from `pipeline.lower` or `pipeline.admit`."""
    function = prepare_for_device(function)
    writer = _KernelWriter(function, strict)
    host = HostSteps(function, writer.entry_name, writer.messages)
    for kernel in host.kernels:
        writer.device_kernel(kernel)
    names = ", ".join(sorted({"cuda", *writer.speller.used}))
    text = "\n\n\n".join([f"from {__package__}.names import {names}", *writer.functions]) + "\n\n"
    return finished(text, program_of(function, host, [*writer.messages], strict), "#")


class _KernelWriter(PythonWriter):
    reserved = PythonWriter.reserved | {"cuda", "int", *LIBRARY.values()}

    def __init__(self, function: ir.Function, strict: bool) -> None:
        super().__init__(function.name, function)
        self.speller = CudaSpeller(self.text_of, self.names, strict)

    def device_kernel(self, kernel: DeviceKernel) -> None:
        self.frame = FunctionText()
        with self.block(""):
            parameters = ["status"] * kernel.may_fail + [*map(self.bind, kernel.parameters)]
            for tag, var in kernel.indices.items():
                self.line(f"{self.bind(var)} = {self.speller.call('int64', f'cuda.{tag}')}")
            for statement in ir.walk_statements(kernel.body):
                if isinstance(statement, ir.Allocate):
                    self._declare(statement.buffer)
            self.body(spell_out_operations(kernel.body))
        header = f"@cuda.jit\ndef {kernel.name}({', '.join(parameters)}):"
        self.functions.append("\n".join([header, *(self.frame.lines or ["    pass"])]))

    def _declare(self, buffer: ir.Buffer) -> None:
        self.speller.used.add(dtype := type_name(buffer.dtype))
        length = max(element_count(buffer).value, 1)  # type: ignore[attr-defined]
        space = "shared" if buffer.scope == "shared" else "local"
        self.line(f"{self.bind(buffer)} = cuda.{space}.array({length}, {dtype})")

    check = StatementWriter.check  # a device cannot tell Python the index

    def return_if(self, test: object, status: object, remark: str) -> None:
        with self.block(f"if {test}:"):
            self.line(f"status[0] = {status}")
            self.line(f"return  # {remark!a}")

    def body(self, body: ir.Body) -> None:
        for statement in body:
            if isinstance(statement, ir.Barrier):
                self.line("cuda.syncthreads()")
            elif not isinstance(statement, ir.Allocate):
                self.statement(statement)

    def loop(self, loop: ir.For) -> None:
        """NVIDIA's compiler decides for itself what to unroll."""
        super().loop(ir.For(loop.var, loop.start, loop.stop, loop.body))
