"""The sources of a C project: kernels, the function that calls them, weights and a Makefile.

Nothing in them allocates, and every external symbol starts with the module's name.
"""

import os
import shlex
from importlib.resources import files
from string import Template

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.ir.nodes import ZERO
from refcomp.ir.statements import Buffer, Function
from refcomp.lowering.codegen.c import headers
from refcomp.lowering.codegen.c.object_code import FLAGS, cpu_flags
from refcomp.lowering.codegen.c.operations import Helpers, prelude
from refcomp.lowering.codegen.c.source import Writer
from refcomp.lowering.codegen.c.text import comment, identifier, string
from refcomp.lowering.codegen.exports.routines import ARENA, Place, Routine
from refcomp.lowering.pipeline import prepare
from refcomp.lowering.target import Target
from refcomp.runtime import host
from refcomp.runtime.exports import HEADER_MARK
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.kernel import Kernel
from refcomp.runtime.memory import ALIGNMENT
from refcomp.runtime.toolchain import Options

# A compiler reads a string many times faster than a list of numbers.
LONG_STRINGS = '#ifdef __GNUC__\n#pragma GCC diagnostic ignored "-Woverlength-strings"\n#endif'
_BYTES_IN_A_LINE = 1024
_MESSAGES = (
    "no error",
    "an argument is a null pointer",
    "the weights have not been loaded",
    "the file of weights cannot be opened",
    "the file of weights is not the one that was generated with this code",
    "another call is under way, and the model's memory serves only one at a time",
)
_NULL_POINTER, _NO_WEIGHTS, _UNREADABLE, _WRONG_WEIGHTS, _BUSY = range(1, len(_MESSAGES))


class _Template(Template):
    delimiter = "@"  # since a Makefile is full of "$"


def filled(template: str, **fields: object) -> str:
    text = files(__package__).joinpath("templates", f"{template}.in").read_text()
    return _Template(text).substitute(fields)


def long_string(data: bytes) -> str:
    """A string literal over many lines."""
    starts = range(0, len(data) or 1, _BYTES_IN_A_LINE)
    return "\n".join(string(data[start : start + _BYTES_IN_A_LINE]) for start in starts)


class Kernels:
    """The kernels of one project, as they are written."""

    def __init__(self, module_name: str, target: Target, strict: bool) -> None:
        self._prefix, self._target, self._strict = module_name, target, strict
        self._written: dict[int, Kernel] = {}
        self.helpers, self.scratch_bytes = Helpers(), 0
        self.prototypes: list[str] = []
        self.functions: list[str] = []

    def add(self, function: Function, name: str) -> Kernel:
        """Write `function`, unless that very object has been. The result has no object code."""
        if id(function) not in self._written:
            symbol = f"{self._prefix}_kernel{len(self._written)}_{identifier(name, ())}"
            writer = Writer(function, self.helpers, static=True)
            head = writer.kernel(prepare(function, self._target, self._strict), symbol)
            self.prototypes.append(f"{head};\n")
            self.functions += writer.functions
            self.scratch_bytes = max(self.scratch_bytes, writer.scratch_bytes)
            kernel = Kernel(b"", symbol, (), tuple(writer.messages), writer.calls_python)
            self._written[id(function)] = kernel
        return self._written[id(function)]


def sources(routine: Routine, kernels: Kernels, weights: bytes, embedded: bool) -> dict[str, str]:
    """The text of each file of the model, by its name."""
    name = routine.function.name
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
        statuses = {"unreadable": _UNREADABLE, "wrong": _WRONG_WEIGHTS, "busy": _BUSY}
        data = filled("separate_weights.c", name=name, **facts, **statuses)
    shared += f"bool {name}_enter(void);\nint32_t {name}_leave(int32_t status);\n"
    return {
        f"{name}.h": headers.header(routine.function, public),
        f"{name}.c": _model(routine, kernels.scratch_bytes, embedded),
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
    """Fletcher's two sums over the words, as the loader computes them."""
    sums = np.cumsum(np.frombuffer(weights, "<u4", len(weights) // 4), dtype=np.uint64)
    return int(sums[-1] ^ sums.sum()) if sums.size else 0


def _model(routine: Routine, scratch_bytes: int, embedded: bool) -> str:
    function, messages = routine.function, list(_MESSAGES)
    names = headers.parameter_names(function)

    def spelt(place: Place) -> str:
        region, offset = place
        return f"{region.upper()}({offset})" if isinstance(region, str) else names[region]

    lines = [
        f"(void){name};" if ZERO in param.extents else f"if (!{name}) return {_NULL_POINTER};"
        for param, name in names.items()
        if isinstance(param, Buffer)
    ]
    lines.append(f"if (!{function.name}_enter()) return {_BUSY};")
    leave = f"return {function.name}_leave"
    lines += [] if embedded else [f"if (!{function.name}_has_weights) {leave}({_NO_WEIGHTS});"]
    if not any(place.region == ARENA for launch in routine.launches for place in launch.places):
        lines.append("(void)rc_arena, (void)runtime;")
    lines += ["int32_t status;"] * any(launch.messages for launch in routine.launches)
    for launch in routine.launches:
        call = f"{launch.symbol}({', '.join(['&runtime', *map(spelt, launch.places)])})"
        checked = f"if ((status = {call})) {leave}(status + {len(messages) - 1});"
        lines += ["", comment(launch.label), checked if launch.messages else f"{call};"]
        messages += launch.messages
    for output, source, size in routine.copies:
        lines += [f"memcpy({names[output]}, {spelt(source)}, {size});"] * bool(size)
    return filled(
        "model.c",
        name=function.name,
        arena_bytes=routine.arena_bytes or ALIGNMENT,
        scratch_bytes=scratch_bytes or ALIGNMENT,
        prototype=headers.prototype(function),
        body="\n".join(line and f"    {line}" for line in lines),
        messages="\n".join(f"        {string(message)}," for message in messages),
    )


def makefile(name: str, target: Target, cc: FilePath | None, options: Options) -> str:
    if (target.triple, target.cpu, target.features) == (host.triple(), host.cpu(), host.features()):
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
    split = [words] if is_whole else shlex.split(words) if isinstance(words, str) else words
    text = shlex.join(split or ())  # type: ignore[arg-type]
    if not text.isprintable():
        raise ArgumentError(f"{text!r} cannot stand in a Makefile")
    return text.replace("$", "$$").replace("#", "\\#")
