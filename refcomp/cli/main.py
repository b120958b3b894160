"""The `refcomp` command: its subcommands, and how a failure becomes an exit status."""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from refcomp import __version__
from refcomp.cli.check import check
from refcomp.cli.compile import compile
from refcomp.cli.conform import conform
from refcomp.cli.deploy import deploy
from refcomp.cli.explain import explain
from refcomp.cli.params import params
from refcomp.cli.run import run
from refcomp.cli.summary import summary
from refcomp.cli.tune import tune
from refcomp.errors import MismatchError, RefcompError

app = typer.Typer(
    help="A reference tensor compiler in pure Python.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help gives each flag a type, as in "--help <bool>"
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"refcomp {__version__}")
        raise typer.Exit


@app.callback()
def _load(
    load: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.py", help="Run this first, to register operators of your own."),
    ] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    for path in load or ():
        from refcomp.driver.scripts import run_file

        run_file(path)


app.command()(check)
app.command()(explain)
app.command()(summary)
app.command()(conform)
app.command()(tune)
app.command()(compile)
app.command()(run)
app.command()(deploy)
app.add_typer(params, name="params")


def main() -> None:
    """Exit with 0 if all is well, 1 if a mismatch was found, and 2 for bad input."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a character of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="refcomp")
    except (RefcompError, OSError, MemoryError) as error:
        print(f"refcomp: {str(error) or 'out of memory'}", file=sys.stderr)
        sys.exit(1 if isinstance(error, MismatchError) else 2)
