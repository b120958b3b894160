"""`refcomp check`."""

from typing import Annotated

import typer

from refcomp.cli.arguments import (
    File,
    Inputs,
    InputShapes,
    Offload,
    State,
    Target,
    load_file,
    load_inputs,
    offloaded,
    with_state,
)
from refcomp.errors import ArgumentError


def check(
    file: File,
    target: Target = "numba",
    input_shapes: InputShapes = None,
    inputs: Inputs = None,
    seed: Annotated[int, typer.Option(min=0, help="For the inputs that are not given.")] = 0,
    strict: Annotated[
        bool, typer.Option("--strict", help="No approximations, and no reordered float sums.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check a script's loop IR after every pass too.")
    ] = False,
    offload: Offload = None,
    state: State = None,
) -> None:
    """Compile, run, compare with the oracle, and print the error and the time."""
    from refcomp.checking import loop_passes
    from refcomp.driver.scripts import Scheduled, check_and_time

    arrays = load_inputs(inputs)
    subject = with_state(offloaded(load_file(file, input_shapes), offload), state)
    if isinstance(subject, Scheduled):
        if verify:
            print(loop_passes.verify(*subject, target, inputs=arrays, seed=seed, strict=strict))
        print(check_and_time(subject, arrays, target, seed, strict))
    elif verify:
        raise ArgumentError("--verify is for a script; a model is always checked pass by pass")
    else:
        print(subject.check(arrays, target, seed, strict))
