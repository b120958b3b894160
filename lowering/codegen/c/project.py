"""The sources of a C project: kernels, the function that calls them, weights and a Makefile.

Nothing in them allocates, and every external symbol starts with the module's name.
"""

import os
import shlex
from collections.abc import Sequence

import numpy as np

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.ir.algebra.intervals import Interval
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Function
from refcomp.lowering.codegen.c import headers
from refcomp.lowering.codegen.c.object_code import FLAGS, cpu_flags
from refcomp.lowering.codegen.c.operations import Helpers, prelude
from refcomp.lowering.codegen.c.plan_writer import BUSY, UNREADABLE, WRONG_WEIGHTS, PlanWriter
from refcomp.lowering.codegen.c.source import MOST_STATIC_BYTES, CWriter
from refcomp.lowering.codegen.c.text import filled, identifier, string
from refcomp.lowering.codegen.exports.routines import signature
from refcomp.lowering.pipeline import prepare
from refcomp.lowering.target import Target
from refcomp.runtime import host
from refcomp.runtime.aligned_arrays import ALIGNMENT
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.kernel import Kernel
from refcomp.runtime.module_files import HEADER_MARK
from refcomp.runtime.plans import Plan
from refcomp.runtime.system import split_command
from refcomp.runtime.toolchain import Options

# A compiler reads a string many times faster than a list of numbers.
LONG_STRINGS = '#ifdef __GNUC__\n#pragma GCC diagnostic ignored "-Woverlength-strings"\n#endif'
_BYTES_IN_A_LINE = 1024


def long_string(data: bytes) -> str:
    """A string literal over many lines."""
    starts = range(0, len(data) or 1, _BYTES_IN_A_LINE)
    return "\n".join(string(data[start : start + _BYTES_IN_A_LINE]) for start in starts)


class Kernels:
    """The kernels of one project, as they are written."""

    def __init__(self, module_name: str, target: Target, strict: bool) -> None:
        self._prefix, self._target, self._strict = module_name, target, strict
        self.helpers, self.scratch_bytes = Helpers(), 0
        self.prototypes: list[str] = []
        self.functions: list[str] = []

    def add(self, function: Function, name: str, ranges: Sequence[Interval]) -> Kernel:
        """Write `function`, whose sizes stay within `ranges`. The result has no object code."""
        symbol = f"{self._prefix}_kernel{len(self.prototypes)}_{identifier(name, ())}"
        sizes = [param for param in function.params if isinstance(param, Var)]
        writer = CWriter(function, self.helpers, dict(zip(sizes, ranges, strict=True)))
        head = writer.kernel(prepare(function, self._target, self._strict), symbol)
        self.prototypes.append(f"{head};\n")
        self.functions += writer.functions
        self.scratch_bytes = max(self.scratch_bytes, writer.scratch_bytes)
        return Kernel(b"", symbol, (), tuple(writer.messages), writer.calls_python)


def sources(
    plan: Plan, name: str, kernels: Kernels, weights: bytes, embedded: bool
) -> dict[str, str]:
    """The text of each file of the model, by its name. The plan's memory must be static."""
    if embedded:
        public, shared = "", f"extern const unsigned char {name}_weights[];\n"
        data = filled(
            "embedded_weights.c", name=name, long_strings=LONG_STRINGS, data=long_string(weights)
        )
    else:
        public = (
            f"\n/* Reads {name}_weights.bin, which must be done before the first run. */\n"
            f"int32_t {name}_load_weights(const char *path);\n"
        )
        shared = f"extern unsigned char {name}_weights[];\nextern bool {name}_has_weights;\n"
        facts = {"size": len(weights), "checksum": checksum(weights)}
        statuses = {"unreadable": UNREADABLE, "wrong": WRONG_WEIGHTS, "busy": BUSY}
        data = filled("separate_weights.c", name=name, **facts, **statuses)
    shared += f"bool {name}_enter(void);\nint32_t {name}_leave(int32_t status);\n"
    return {
        f"{name}.h": headers.model_header(plan, name, public),
        f"{name}.c": _model(plan, name, kernels.scratch_bytes, embedded),
        f"{name}_kernels.h": "\n".join([HEADER_MARK, prelude(), shared, *kernels.prototypes]),
        f"{name}_kernels.c": "\n".join(
            [
                HEADER_MARK,
                f'#include "{name}_kernels.h"\n',
                str(kernels.helpers),
                *kernels.functions,
            ]
        ),
        f"{name}_weights.c": data,
    }


def checksum(weights: bytes) -> int:
    """As the loader computes it. No change in a single word can leave it the same."""
    total, total_of_totals = fletcher_sums(weights)
    return (total * 1000000007 + total_of_totals) % 2**64


def fletcher_sums(weights: bytes) -> tuple[int, int]:
    """The sum of the words, and the sum of its running values."""
    sums = np.cumsum(np.frombuffer(weights, "<u4", len(weights) // 4), dtype=np.uint64)
    return (int(sums[-1]), int(sums.sum())) if sums.size else (0, 0)


def _model(plan: Plan, name: str, scratch_bytes: int, embedded: bool) -> str:
    writer, is_open = PlanWriter(plan, name, embedded), not plan.has_fixed_shapes
    if (total := writer.arena_bytes + scratch_bytes) >= MOST_STATIC_BYTES:
        raise UnsupportedError(
            f"a C project has under 2 GB of static memory, and these sizes need {total:,} bytes"
        )
    return filled(
        "model.c",
        name=name,
        arena_bytes=writer.arena_bytes or ALIGNMENT,
        scratch_bytes=scratch_bytes or ALIGNMENT,
        helpers=f"{writer.helpers}\n".lstrip()
        + (filled("release.c", name=name) if is_open else ""),
        prototype=headers.open_prototype(name)
        if is_open
        else headers.prototype(signature(plan, name)),
        body="\n".join(writer.lines),
        messages="\n".join(f"        {string(message)}," for message in writer.messages),
    )


def makefile(name: str, target: Target, cc: FilePath | None, options: Options) -> str:
    here = host.triple(), host.cpu(), host.features()
    is_here = (target.triple, target.cpu, target.features) == here
    if is_here and host.system_of(target.triple) != "windows":  # which has no `uname`
        is_native = "$(findstring $(shell uname -m),$(shell $(CC) -dumpmachine))"
        arch_flags = f"$(if {is_native},-march=native)"
    else:
        arch_flags = " ".join(cpu_flags(target))
    compiler = f"CC = {_for_make(os.fspath(cc))}\n" if cc else ""
    flags = f"{' '.join(FLAGS)} {_for_make(options or ())}".rstrip()
    return filled("Makefile", name=name, compiler=compiler, arch_flags=arch_flags, flags=flags)


def _for_make(words: Options) -> str:
    """Words as the shell must get them, once make has read them."""
    is_whole = isinstance(words, str) and os.path.isfile(words)
    split = [words] if is_whole else split_command(words) if isinstance(words, str) else words
    text = shlex.join(split or ())  # type: ignore[arg-type]
    if not text.isprintable():
        raise ArgumentError(f"{text!r} cannot stand in a Makefile")
    return text.replace("$", "$$").replace("#", "\\#")
