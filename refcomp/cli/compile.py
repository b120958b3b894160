"""`refcomp compile`."""

from pathlib import Path
from typing import Annotated

import typer

from refcomp.cli.arguments import InputShapes, Target, load_model, protect_files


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
) -> None:
    """Compile a model to a package, a shared library, a C project or Core ML."""
    from refcomp.driver import output_formats

    protect_files(output, model, tuning_records)
    chosen = output_formats.FORMATS.get(output_format or "tar")
    output_formats.compile(
        load_model(model, input_shapes),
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
    )
