"""`refcomp tune`."""

from pathlib import Path
from typing import Annotated

import typer

from refcomp.cli.arguments import (
    File,
    Inputs,
    InputShapes,
    Target,
    load_inputs,
    load_tunable,
    protect_files,
)

# tvmc's names for tuners that learn from their measurements.
_GUIDED = ("ga", "xgb", "xgb_knob", "xgb_itervar", "xgb_curve", "xgb_rank", "xgb-rank")


def tune(
    file: File,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The records. A file that exists is resumed.")
    ],
    target: Target = "numba",
    input_shapes: InputShapes = None,
    inputs: Inputs = None,
    trials: Annotated[
        int | None, typer.Option(help="How many candidates to try.", show_default="200")
    ] = None,
    seconds: Annotated[float | None, typer.Option(help="Start no trial after this long.")] = None,
    tuner: Annotated[str, typer.Option(help="guided, random or gridsearch.")] = "guided",
    early_stopping: Annotated[
        int | None, typer.Option(help="Leave a kernel after so many trials without a gain.")
    ] = None,
    tuning_records: Annotated[
        list[Path] | None, typer.Option(help="Earlier records to merge in. May be repeated.")
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for a candidate's check.")] = 10,
    repeat: Annotated[int, typer.Option(help="Rounds against the default in a trial.")] = 9,
    number: Annotated[int, typer.Option(help="The fewest calls in a round.")] = 1,
    min_repeat_ms: Annotated[float, typer.Option(help="The least time of a round.")] = 2,
    parallel: Annotated[int | None, typer.Option(help="Trials under way at once.")] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Measure on this Dask cluster.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Tune for --strict builds.")] = False,
    seed: Annotated[int, typer.Option(help="For the search and the checks.")] = 0,
) -> None:
    """Search for faster schedules, and write records for `compile --tuning-records`."""
    from refcomp.tuning import tuner as tuning

    subject = load_tunable(file, input_shapes)
    protect_files(output, inputs, subject=subject)
    tuning.tune(
        subject,
        target,
        output,
        tuning_records or [],
        inputs=load_inputs(inputs),
        verbose=True,
        trials=trials,
        seconds=seconds,
        tuner="guided" if tuner in _GUIDED else tuner,
        early_stopping=early_stopping,
        timeout=timeout,
        repeat=repeat,
        number=number,
        min_repeat_ms=min_repeat_ms,
        parallel=parallel,
        scheduler=scheduler,
        strict=strict,
        seed=seed,
    )
    print(f"the records are in {output}")
