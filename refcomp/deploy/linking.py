"""A library in which models are found by name, and the runner: a program that runs them."""

from collections.abc import Sequence
from pathlib import Path

from refcomp.deploy.abis import Toolchain
from refcomp.deploy.model_code import ModelCode, c_name, c_text, file_stem
from refcomp.runtime.module_files import HEADER_MARK

RUNNER = "runner"


def prefix_of(library: str) -> str:
    return c_name(file_stem(library))


def header(library: str) -> str:
    name = prefix_of(library)
    return f"""\
{HEADER_MARK}
{c_text("refcomp_model.h")}
#ifdef __cplusplus
extern "C" {{
#endif

/* The model of that name, or NULL. `runtime` is "cpu" or "gpu", or NULL for either. */
const refcomp_model *{name}_find(const char *name, const char *runtime);

/* Every model, and then NULL. */
extern const refcomp_model *const {name}_models[];

#ifdef __cplusplus
}}
#endif
"""


def link(library: str, models: Sequence[ModelCode], toolchain: Toolchain, folder: Path) -> None:
    """Write into an empty folder the static library, the runner, and a shared library if it can."""
    name, stem = prefix_of(library), f"lib{file_stem(library)}"
    declared = "".join(f"extern const refcomp_model {model.symbol};\n" for model in models)
    listed = "".join(f"    &{model.symbol},\n" for model in models)
    index = f"""\
{header(library)}
#include <string.h>

{declared}
const refcomp_model *const {name}_models[] = {{
{listed}    NULL,
}};

const refcomp_model *{name}_find(const char *name, const char *runtime)
{{
    for (const refcomp_model *const *model = {name}_models; name && *model; model++)
        if (!strcmp(name, (*model)->name) && !(runtime && strcmp(runtime, (*model)->runtime)))
            return *model;
    return NULL;
}}
"""
    sources = {"index.c": index} | {file: c_text(file) for file in ("runner.c", "refcomp_model.h")}
    for file, text in sources.items():
        (folder / file).write_text(text, encoding="utf-8")
    toolchain.compile(folder / "index.c")
    toolchain.compile(folder / "runner.c", f"-DFIND={name}_find")
    objects = [folder / "index.o", *(path for model in models for path in model.objects)]
    toolchain.archive(folder / f"{stem}.a", objects)
    toolchain.link(folder / RUNNER, [folder / "runner.o", folder / f"{stem}.a"])
    if not toolchain.is_static:
        toolchain.link(folder / f"{stem}.so", objects, "-shared")
