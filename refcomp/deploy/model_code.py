"""The C of one model for one runtime, which defines its `refcomp_model`, and its object files.

A CPU's graph in code is a C project. A graph in a file, or on a GPU, is a table of calls.
"""

import hashlib
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from refcomp.compiler.kernel_builder import lower_plan
from refcomp.deploy.abis import Toolchain
from refcomp.deploy.graph_tables import GraphTable
from refcomp.deploy.interfaces import EdgeTensor
from refcomp.export.c_projects import static_kernels
from refcomp.export.standalone_plan import calling_python
from refcomp.export.upper_bounds import UpperBounds
from refcomp.kernels.scheduling.records import Records
from refcomp.lowering.codegen.c import project
from refcomp.lowering.codegen.c.operations import prelude
from refcomp.lowering.codegen.c.source import ENTRY_MACRO
from refcomp.lowering.codegen.c.text import string
from refcomp.lowering.codegen.exports.routines import joined
from refcomp.lowering.codegen.kernel_compiler import source_of
from refcomp.lowering.codegen.source import PythonSource
from refcomp.runtime import host
from refcomp.runtime.plans import Plan


def c_text(name: str) -> str:
    """A file in the folder c."""
    return files(__package__).joinpath("c", name).read_text(encoding="utf-8")


def file_stem(name: str) -> str:
    """`name`, if it is safe in a path on any system, or else something like it."""
    if re.fullmatch(r"[A-Za-z0-9_]([A-Za-z0-9_.-]{0,78}[A-Za-z0-9_])?", name):
        return name
    return f"{c_name(name)[:40]}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def c_name(name: str) -> str:
    word = re.sub("[^A-Za-z0-9_]", "_", name)
    return word if word[:1].isalpha() else f"m{word}"


@dataclass(frozen=True)
class ModelCode:
    """It is written into `folder`. The names of its .graph and .data files start with `stem`."""

    library: str
    name: str
    runtime: str
    inputs: Sequence[EdgeTensor]
    outputs: Sequence[EdgeTensor]
    folder: Path
    stem: str
    graph_in_code: bool = True
    data_in_code: bool = True

    @property
    def symbol(self) -> str:
        """That of its `refcomp_model`. All its other symbols start with this."""
        digest = hashlib.sha256(ascii((self.library, self.name)).encode()).hexdigest()[:8]
        return f"model_{c_name(self.name)[:40]}_{digest}_{self.runtime}"

    @property
    def objects(self) -> list[Path]:
        return sorted(self.folder.glob("*.o"))

    @property
    def files(self) -> list[Path]:
        """Those that the library reads when it loads this model."""
        return sorted([*self.folder.glob("*.graph"), *self.folder.glob("*.data")])

    def build(self, bounds: UpperBounds, toolchain: Toolchain, records: Records | None) -> None:
        """`bounds` holds the plan."""
        target = toolchain.target_of(self.runtime)
        if self.runtime == "cpu" and self.graph_in_code:
            self._write_project(*static_kernels(bounds, self.symbol, target, False, records))
            return self._compile(toolchain)
        plan = bounds.static_plan()
        functions = lower_plan(plan, target, False, records)
        sources = {key: source_of(function, target) for key, function in functions.items()}
        self.build_from_sources(plan, sources, toolchain)

    def build_from_sources(
        self, plan: Plan, sources: Mapping[str, PythonSource], toolchain: Toolchain
    ) -> None:
        """`sources` has the kernel of each symbol in `plan`, whose memory must be static."""
        for call in (call for call in plan.calls if sources[call.symbol].calls_python):
            raise calling_python(call.label)
        is_gpu = self.runtime == "gpu"
        table = GraphTable(plan, sources, is_gpu)
        graph = table.to_bytes()
        counts = {
            "INPUTS": len(self.inputs),
            "OUTPUTS": len(self.outputs),
            "BLOCKS": len(table.blocks),
            "MOST_ARGUMENTS": max([1, *(len(c.inputs) + len(c.outputs) for c in plan.calls)]),
            "PROGRAMS": len(table.programs),
            "KERNELS": len(table.kernels),
            "TABLE_BYTES": 8 * (len(table.blocks) + len(table.words) + 2),
        }
        messages = "".join(f"    {string(message)},\n" for message in table.messages)
        self._write_entry(
            f"enum {{ {', '.join(f'{name} = {count}' for name, count in counts.items())} }};",
            f"static const char *const messages[] = {{\n{messages}    NULL,\n}};",
            self._contents("graph", graph, self.graph_in_code),
            self._contents("weights", joined(plan.weights.values()), self.data_in_code),
            _gpu_kernels(table) if is_gpu else self._cpu_kernels(table, sources),
            c_text("on_gpu.h" if is_gpu else "on_cpu.h"),
        )
        self._compile(toolchain)

    def _cpu_kernels(self, table: GraphTable, sources: Mapping[str, PythonSource]) -> str:
        names = [f"{self.symbol}_kernel{number}" for number in table.kernels.values()]
        for name, (key, _) in zip(names, table.kernels, strict=True):
            self._write(f"{name}.c", f"#define {ENTRY_MACRO} {name}\n{sources[key].text}")
        return (
            "typedef int32_t kernel(const rc_slot *slots, const rc_runtime *runtime);\n"
            + "".join(f"kernel {name};\n" for name in names)
            + f"static kernel *const kernels[] = {{{', '.join([*names, 'NULL'])}}};"
        )

    def _write_project(self, plan: Plan, kernels: project.Kernels) -> None:
        name, weights = self.symbol, joined(plan.weights.values())
        sources = project.sources(plan, name, kernels, b"", embedded=True)
        del sources[f"{name}_weights.c"]
        for file, text in sources.items():
            self._write(file, text)
        reading = f"read_file(folder, &weights, {name}_weights)"
        room = f"_Alignas(64) unsigned char {name}_weights[{len(weights) + 1}];"
        arguments = [f"inputs[{number}]" for number in range(len(self.inputs))]
        arguments += [f"outputs[{number}]" for number in range(len(self.outputs))]
        self._write_entry(
            f'#include "{name}.h"',
            self._contents("weights", weights, self.data_in_code),
            "" if self.data_in_code else room,
            f"""\
static const char *load(const char *folder)
{{
    const char *failure = weights.data ? NULL : {"NULL" if self.data_in_code else reading};
    if (!failure) weights.data = {name}_weights;
    return (void)folder, failure;
}}

static const char *run(const void *const *inputs, void *const *outputs)
{{
    if (!weights.data) return "the model has not been loaded";
    const int32_t status = {name}_run({", ".join(arguments)});
    return (void)inputs, status ? {name}_error(status) : NULL;
}}""",
        )

    def _contents(self, what: str, data: bytes, is_in_code: bool) -> str:
        """The definition of a `contents`. Assembly is by far the quickest way into the code."""
        data += bytes(-len(data) % 4)  # since the checksum takes whole words
        facts = f"{len(data)}, UINT64_C({project.checksum(data)})"
        if not is_in_code:
            name = f"{self.stem}.{self.runtime}.{'graph' if what == 'graph' else 'data'}"
            (self.folder / name).write_bytes(data)
            return f"static contents {what} = {{{string(name)}, {facts}, NULL}};"
        # A compiler that caches by the source sees other bytes as another name.
        name, symbol = f"{hashlib.sha256(data).hexdigest()}.bin", f"{self.symbol}_{what}"
        (self.folder / name).write_bytes(data)
        return (
            f'INCLUDE_FILE({symbol}, "{name}");\n'
            f"static contents {what} = {{NULL, {facts}, {symbol}}};"
        )

    def _write_entry(self, *parts: str) -> None:
        """`parts` define `load` and `run`."""
        counts = f"{len(self.inputs)}, {len(self.outputs)}"
        model = (
            f"const refcomp_model {self.symbol} = {{\n"
            f"    {string(self.name)}, {string(self.runtime)}, {counts},\n"
            f"    {_tensors(self.inputs)},\n    {_tensors(self.outputs)},\n    load, run,\n}};\n"
        )
        opening = prelude(), c_text("refcomp_model.h"), c_text("model_files.h")
        self._write(f"{self.symbol}_entry.c", "\n".join([*opening, *parts, model]))

    def _write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text, encoding="utf-8")

    def _compile(self, toolchain: Toolchain) -> None:
        with ThreadPoolExecutor(host.thread_count()) as threads:
            list(threads.map(toolchain.compile, sorted(self.folder.glob("*.c"))))


def _gpu_kernels(table: GraphTable) -> str:
    programs = {symbol: number for number, symbol in enumerate(table.programs)}
    rows = [*(f"{{{programs[key]}, {string(name)}}}" for key, name in table.kernels), "{0, NULL}"]
    kind = "struct { int program; const char *name; }"
    return f"static const {kind} kernels[] = {{{', '.join(rows)}}};"


def _tensors(tensors: Sequence[EdgeTensor]) -> str:
    rows = [
        f"{{{string(each.name)}, {string(each.dtype)}, {len(each.shape)}, "
        f"(const int64_t[]){{{', '.join(map(str, each.shape)) or 0}}}, {each.size}}}"
        for each in tensors
    ]
    return f"(const refcomp_tensor[]){{{', '.join(rows)}}}" if rows else "NULL"
