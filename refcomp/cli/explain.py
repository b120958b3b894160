"""`refcomp explain`."""

from pathlib import Path
from typing import Annotated

import typer

from refcomp.cli.arguments import (
    File,
    Inputs,
    InputShapes,
    Offload,
    Target,
    load_file,
    load_inputs,
    offloaded,
    protect_files,
)
from refcomp.errors import ArgumentError


def explain(
    file: File,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The page to write. Without it, text.")
    ] = None,
    target: Target = "numba",
    input_shapes: InputShapes = None,
    inputs: Inputs = None,
    tuning_records: Annotated[Path | None, typer.Option(help="From `refcomp tune`.")] = None,
    measure: Annotated[bool, typer.Option(help="Run the kernels, and time them.")] = True,
    strict: Annotated[
        bool, typer.Option("--strict", help="No approximations, and no reordered float sums.")
    ] = False,
    offload: Offload = None,
) -> None:
    """Show each step of the lowering, why each buffer has its size, and where the time goes."""
    from refcomp import explorer
    from refcomp.driver.scripts import Scheduled

    if output and output.suffix.lower() in (".py", ".onnx"):
        raise ArgumentError(f"the page is HTML, so it is not written to {output}")
    arrays, loaded = load_inputs(inputs), offloaded(load_file(file, input_shapes), offload)
    protect_files(output, inputs, tuning_records, subject=loaded)
    subject, args = loaded if isinstance(loaded, Scheduled) else (loaded, None)
    explanation = explorer.explain(
        subject,
        args,
        target,
        inputs=arrays,
        strict=strict,
        tuning_records=tuning_records,
        measure=measure,
    )
    if output:
        explanation.save(output)
    else:
        print(explanation)
