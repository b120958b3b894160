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
    against: Annotated[
        str | None,
        typer.Option(metavar="FILE.py[:NAME]", help="Another schedule, to compare side by side."),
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
    other = load_file(against) if against else None
    if against and not (isinstance(loaded, Scheduled) and isinstance(other, Scheduled)):
        raise ArgumentError(
            "--against compares two schedules, as in a.py:plain --against a.py:tiled"
        )
    protect_files(output, inputs, tuning_records, subject=loaded)

    def explained(found: object) -> explorer.Explanation:
        subject, args = found if isinstance(found, Scheduled) else (found, None)
        return explorer.explain(
            subject,
            args,
            target,
            inputs=arrays,
            strict=strict,
            tuning_records=tuning_records,
            measure=measure,
        )

    explanation = explained(loaded)
    if against:
        explanation = explanation.compare(explained(other), _names(file, against))
    if output:
        explanation.save(output)
    else:
        print(explanation)


def _names(*files: str) -> list[str]:
    """The shortest that tell two schedules apart: their functions, their files, or their paths."""
    short = [Path(file).name for file in files]
    choices = [[name.rpartition(":")[2] for name in short], short, [*files], ["first", "second"]]
    return next(names for names in choices if len(set(names)) == len(files))
