"""A function as OpenCL C. A kernel that fails writes the failure's number to `status[0]`."""

from dataclasses import replace
from functools import partial

from refcomp.errors import UnsupportedError
from refcomp.ir import statements as ir
from refcomp.ir.nodes import Checked, Const, Node, Var
from refcomp.lowering.codegen.c import slots
from refcomp.lowering.codegen.c.source import CWriter
from refcomp.lowering.codegen.c.text import c_type, comment, identifier
from refcomp.lowering.codegen.device_code import finished, prepare_for_device, program_of
from refcomp.lowering.codegen.expressions import Text
from refcomp.lowering.codegen.host_steps import DeviceKernel, HostSteps, may_fail
from refcomp.lowering.codegen.opencl.dialect import RESERVED, DeviceHelpers, OpenCLSpeller, prelude
from refcomp.lowering.codegen.opencl.vectors import write_vectors
from refcomp.lowering.codegen.source import PythonSource
from refcomp.lowering.codegen.statements import FunctionText
from refcomp.lowering.codegen.unrolling import limit_unrolling
from refcomp.lowering.gpu.cooperation import waits
from refcomp.lowering.gpu.launches import element_count
from refcomp.lowering.passes.approximate_math import approximate_math
from refcomp.lowering.passes.instructions import fuse_multiply_add
from refcomp.runtime.devices.device import FLOAT64
from refcomp.te.schedule.threads import BLOCK_TAGS, THREAD_TAGS

_STATUS = ir.Buffer("status", (), "int32")
_INDICES = {
    tag: f"{function}({dimension})"
    for tags, function in ((BLOCK_TAGS, "get_group_id"), (THREAD_TAGS, "get_local_id"))
    for dimension, tag in enumerate(tags)
}


def generate(function: ir.Function, strict: bool = False) -> PythonSource:
    """The source for a function from `pipeline.lower` or `pipeline.admit`."""
    liberties = fuse_multiply_add, partial(approximate_math, in_float64=False)
    function = prepare_for_device(function, () if strict else liberties)
    writer = _KernelWriter(function)
    host = HostSteps(function, identifier(function.name, ()), writer.messages)
    for kernel in host.kernels:
        writer.device_kernel(kernel)
    program = program_of(function, host, [*writer.messages], strict)
    text = "\n".join(filter(None, [str(writer.speller.helpers), *writer.functions]))
    return finished(f"{prelude(text, FLOAT64 in program.needs)}\n{text}", program, "//")


class _KernelWriter(CWriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__(function, helpers := DeviceHelpers())
        self.speller = OpenCLSpeller(self.text_of, self.names, helpers)
        self._may_overlap = {buffer for pair in function.updated for buffer in pair}
        self._on_failure = "return"  # or nothing, where a thread has no safe way out

    def fresh(self, wanted: str) -> str:
        is_reserved = RESERVED.fullmatch(identifier(wanted, ()))
        return super().fresh(f"the {wanted}" if is_reserved else wanted)

    def device_kernel(self, kernel: DeviceKernel) -> None:
        self.frame, declared = FunctionText(), list[str]()
        with self._scope():
            written = {_STATUS, *slots.written(kernel.body)}
            for parameter in (*[_STATUS] * kernel.may_fail, *kernel.parameters):
                declared.append(self._parameter(parameter, parameter in written))
            for tag, var in kernel.indices.items():
                self.line(f"const int64_t {self.bind(var)} = {_INDICES[tag]};")
            allocated = (s.buffer for s in ir.walk_statements(kernel.body) if _is_shared(s))  # type: ignore[union-attr]
            for buffer in dict.fromkeys(allocated):  # OpenCL allows these only here
                self._declare(buffer, "local ")
            self.body(limit_unrolling(kernel.body))
        threads = [kernel.extents[tag] for tag in THREAD_TAGS]
        size = f"__attribute__((reqd_work_group_size({', '.join(map(str, threads))})))"
        is_fixed = all(isinstance(count, Const) and count.value > 0 for count in threads)
        head = [
            *[size] * is_fixed,
            f"kernel void {kernel.name}{slots.listed(declared or ['void'])}",
        ]
        self.functions.append("\n".join([*head, "{", *self.frame.lines, "}\n"]))

    def _parameter(self, parameter: ir.Buffer | Var, is_written: bool) -> str:
        name = "status" if parameter is _STATUS else self.bind(parameter)
        if isinstance(parameter, Var):
            return f"{c_type(parameter.dtype)} {name}"
        element, offset = c_type(parameter.dtype), self.fresh(f"{name} offset")
        self.line(f"{name} += {offset} / sizeof *{name};")
        pointer = "*" if parameter in self._may_overlap else "*restrict "
        return f"global {'' if is_written else 'const '}{element} {pointer}{name}, int64_t {offset}"

    def _declare(self, buffer: ir.Buffer, space: str = "") -> None:
        count = max(element_count(buffer).value, 1)  # type: ignore[attr-defined]
        self.line(f"{space}{c_type(buffer.dtype)} {self.bind(buffer)}[{count}];")

    def body(self, body: ir.Body) -> None:
        is_awaited = any(map(waits, body)) or not self._on_failure
        for statement in body:
            if isinstance(statement, ir.Barrier):
                self.line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);")
            elif isinstance(statement, ir.Allocate):
                if not _is_shared(statement):
                    self._declare(statement.buffer)
            elif is_awaited and may_fail((statement,)):
                self._among_barriers(statement)
            else:
                self.statement(statement)

    def loop(self, loop: ir.For) -> None:
        if loop.kind != "vectorized":
            super().loop(loop)
        elif not write_vectors(self, loop):
            is_fixed = isinstance(loop.start, Const) and isinstance(loop.stop, Const)
            self.body(limit_unrolling((replace(loop, kind="unrolled" if is_fixed else "serial"),)))

    def _among_barriers(self, statement: ir.Statement) -> None:
        """A thread that fails must still come to each barrier, so it skips only this statement."""
        outer = self._on_failure
        if waits(statement) or isinstance(statement, ir.Let):
            self._on_failure = ""
            self.statement(statement)
        else:
            self._on_failure = f"goto {(label := self.temporary())}"
            with self.block(""):
                self.statement(statement)
            self.line(f"{label}:;")
        self._on_failure = outer

    def check(self, check: Checked, at: Node) -> None:
        """With no safe way out, a thread notes its failure and goes on with the index 0."""
        if self._on_failure or not (isinstance(check.extent, Const) and check.extent.value > 0):
            return super().check(check, at)
        test, index = self.outside(at, check.extent, check.mask), self.temporary()
        self.line(f"int64_t {index} = {self.text_of(at)};")
        self._on_failure = f"{index} = 0"
        self.fail_if(test, check.message)
        self._on_failure, self.texts[check] = "", Text(index)

    def return_if(self, test: object, status: object, remark: str = "") -> None:
        if not self._on_failure:
            raise UnsupportedError(f"a check cannot stand around a barrier: {remark}")
        steps = f"atomic_cmpxchg(status, 0, {status}); {self._on_failure};"
        self.line(f"if ({test}) {{ {steps} }}  {comment(remark)}")


def _is_shared(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Allocate) and statement.buffer.scope == "shared"
