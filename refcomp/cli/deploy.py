"""`refcomp deploy`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from refcomp.errors import ArgumentError


def deploy(
    models: Annotated[Path, typer.Argument(metavar="LIST", help="Models, in the YAML of MACE.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The library gets a folder within this one.")
    ] = Path("build"),
    device: Annotated[
        str | None,
        typer.Option(help="Where to run: host, qemu, ssh://[USER@]HOST[:PORT] or adb://SERIAL."),
    ] = None,
    validate: Annotated[
        bool, typer.Option("--validate", help="Compare the outputs with the oracle's.")
    ] = False,
    benchmark: Annotated[bool, typer.Option("--benchmark", help="Time each model.")] = False,
    tune: Annotated[
        bool, typer.Option("--tune", help="Search for faster schedules on the device.")
    ] = False,
    trials: Annotated[int, typer.Option(min=1, help="For each model, with --tune.")] = 50,
    target_abis: Annotated[
        str | None, typer.Option(help="In place of the list's, with commas.")
    ] = None,
    cc: Annotated[
        list[str] | None,
        typer.Option(metavar="ABI=COMMAND", help="The C compiler for an ABI. It may be repeated."),
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, max=10**6, help="Seconds for one copy or run on the device.")
    ] = 600,
) -> None:
    """Build a list of models into one C library for each ABI, and try them on a device.

    With --validate, --benchmark or --tune, the device is qemu by default: this machine, with an
    emulator for other architectures.
    """
    from refcomp.deploy import summary_table
    from refcomp.deploy.devices import device_at
    from refcomp.deploy.model_lists import load_list

    listed = load_list(models)
    if target_abis is not None:
        listed = replace(listed, abis=tuple(dict.fromkeys(map(_abi, target_abis.split(",")))))
    compilers = {_abi(abi): command for abi, _, command in (w.partition("=") for w in cc or ())}
    device = "qemu" if device is None and (validate or benchmark or tune) else device
    chosen = None if device is None else device_at(device, timeout)

    from refcomp.deploy import deployment

    options = deployment.Options(chosen, validate, benchmark, trials * tune, compilers, _say)
    rows = deployment.deploy(listed, output, options)
    for message in summary_table.messages(models, rows):
        print(f"refcomp: {message}", file=sys.stderr)
    print(summary_table.table(rows))
    raise typer.Exit(summary_table.exit_status(rows))


def _abi(word: str) -> str:
    from refcomp.deploy.abis import ABI_NAMES, ABIS

    if (name := word.strip().lower()) not in ABI_NAMES:
        raise ArgumentError(f"{word!r} is no ABI; there are {', '.join(ABIS)}")
    return ABI_NAMES[name]


def _say(doing: str) -> None:
    if sys.stderr.isatty():
        print(doing, file=sys.stderr)
