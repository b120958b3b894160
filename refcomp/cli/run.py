"""`refcomp run`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from refcomp.cli.arguments import (
    Inputs,
    InputShapes,
    load_inputs,
    load_model,
    parse_input_shapes,
    protect_files,
)
from refcomp.errors import ArgumentError, MismatchError


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def run(
    package: Annotated[Path, typer.Argument(metavar="PACKAGE", help="From `refcomp compile`.")],
    inputs: Inputs = None,
    outputs: Annotated[
        Path | None, typer.Option("--outputs", "-o", help="An .npz, .params or .safetensors file.")
    ] = None,
    numbered: Annotated[
        bool, _flag("--numbered", "Save them as output_0, output_1 and so on, as tvmc does.")
    ] = False,
    fill_mode: Annotated[
        str | None, typer.Option(help="zeros, ones or random, for the inputs that are not given.")
    ] = None,
    input_shapes: InputShapes = None,
    params: Annotated[
        Path | None, typer.Option(help="A params file, for a package without its weights.")
    ] = None,
    print_time: Annotated[bool, _flag("--print-time", "Time it, after one warm-up.")] = False,
    repeat: Annotated[int, typer.Option(min=1, help="How many timings to take.")] = 1,
    number: Annotated[int, typer.Option(min=1, help="How many runs each averages.")] = 1,
    end_to_end: Annotated[bool, _flag("--end-to-end", "Time the copies in and out too.")] = False,
    profile: Annotated[bool, _flag("--profile", "Print the time of each kernel.")] = False,
    print_top: Annotated[
        int | None,
        typer.Option(min=1, help="Print this many of the first output's largest values."),
    ] = None,
    validate: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Compare with the oracle on this model.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a worker of this Dask cluster.")
    ] = None,
    device: Annotated[str, typer.Option(help="Only cpu.")] = "cpu",
) -> None:
    """Run a package or a model's shared library."""
    from refcomp.runtime import model_run

    if device != "cpu":
        raise ArgumentError(f"a package runs on the device cpu, not on {device}")
    launch: Any = model_run.run
    if scheduler:
        from refcomp.driver.remote import run_remotely

        launch = partial(run_remotely, scheduler)
    model = load_model(validate) if validate else None
    protect_files(outputs, package, inputs, params, subject=model)
    result = launch(
        package,
        inputs=load_inputs(inputs) if inputs else None,
        params=params,
        fill_mode=fill_mode,
        input_shapes=parse_input_shapes(input_shapes),
        benchmark=print_time,
        repeat=repeat,
        number=number,
        profile=profile,
        end_to_end=end_to_end,
    )
    mismatch = None
    try:  # The outputs of a mismatch are worth saving, but the wrong model is bad input.
        errors = model.validate(result) if model else {}
    except MismatchError as error:
        mismatch = error
    if outputs:
        result.save(outputs, numbered)
    for name, array in result.outputs.items():
        print(f"{name}: {array.dtype}{list(array.shape)}")
    if print_top:
        print(result.format_top(print_top))
    if profile:
        print(result.format_profile())
    if print_time:
        print(result.format_times())
    if mismatch:
        raise mismatch
    if model:
        print("agrees with the oracle")
        print(
            *(f"  {name}: relative error {error:.2g}" for name, error in errors.items()), sep="\n"
        )
