"""`refcomp compile`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from refcomp.cli.arguments import (
    Inputs,
    InputShapes,
    State,
    Target,
    load_inputs,
    load_model,
    protect_files,
    with_state,
)
from refcomp.errors import ArgumentError


def compile(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model, or a saved one.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="By default module.tar, module.so or module."),
    ] = None,
    output_format: Annotated[
        str | None,
        typer.Option(
            "--output-format",
            "-f",
            help="tar (a package), so (a library), c (a project) or coreml; or as the suffix is.",
        ),
    ] = None,
    target: Target = "numba",
    input_shapes: InputShapes = None,
    tuning_records: Annotated[Path | None, typer.Option(help="From `refcomp tune`.")] = None,
    params: Annotated[
        str, typer.Option(help="Where the weights go: embedded, separate or omitted.")
    ] = "embedded",
    module_name: Annotated[str, typer.Option(help="The start of each C symbol.")] = "model",
    cross_compiler: Annotated[str | None, typer.Option(help="The target's C compiler.")] = None,
    cross_compiler_options: Annotated[str | None, typer.Option(help="Its options.")] = None,
    dump_code: Annotated[
        str, typer.Option(help="Forms to write beside the output, with commas: ir,py,ll,asm,c.")
    ] = "",
    strict: Annotated[
        bool, typer.Option("--strict", help="No approximations, and no reordered float sums.")
    ] = False,
    upper_bounds: Annotated[
        str | None,
        typer.Option(help='For a C project: the most of each open size, as "n:8 m:512".'),
    ] = None,
    inputs: Inputs = None,
    state: State = None,
) -> None:
    """Compile a model to a package, a shared library, a C project or Core ML.

    A C project checks itself on the inputs of -i, or else on random ones.
    """
    from refcomp.driver import output_formats

    protect_files(output, model, tuning_records, inputs)
    chosen = output_formats.FORMATS.get(output_format or "tar")
    output_formats.compile(
        with_state(load_model(model, input_shapes), state),
        target,
        tuning_records,
        output or f"module{chosen.suffix if chosen else ''}",
        output_format=output_format,
        params=params,
        module_name=module_name,
        cross=cross_compiler,
        cross_options=cross_compiler_options,
        dump_code=dump_code,
        strict=strict,
        upper_bounds=_parse_bounds(upper_bounds or ""),
        check_inputs=load_inputs(inputs) if inputs else None,
    )


def _parse_bounds(text: str) -> dict[str, int]:
    bound = r"\s*(\w+)\s*[:=]\s*([0-9]{1,18})\b[\s,]*"
    if rest := re.sub(bound, " ", text).strip():
        raise ArgumentError(f'--upper-bounds looks like "n:8 m:512"; cannot read {rest!r}')
    pairs = re.findall(bound, text)
    if len(dict(pairs)) < len(pairs):
        raise ArgumentError(f"--upper-bounds names a size twice: {text!r}")
    return {name: int(value) for name, value in pairs}
