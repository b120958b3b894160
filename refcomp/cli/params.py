"""`refcomp params`."""

from pathlib import Path
from typing import Annotated

import typer

from refcomp.cli.arguments import protect_files
from refcomp.errors import MismatchError

params = typer.Typer(
    help="List, compare and convert .params, .npz and .safetensors files.", no_args_is_help=True
)

Tensors = Annotated[Path, typer.Argument(help="A .params, .npz or .safetensors file.")]
Dialect = Annotated[
    str, typer.Option(help='How to read .params: "current", or "legacy" for TVM 0.20\'s float8.')
]


def _printable(name: str) -> str:
    return name if name.isprintable() and name else repr(name)


@params.command("list")
def list_tensors(file: Tensors, dialect: Dialect = "current") -> None:
    """Print each tensor's name, dtype, shape and size."""
    from refcomp.runtime.formats.tensor_files import load_tensors

    arrays = load_tensors(file, dialect)
    rows = [("name", "dtype", "shape", "bytes")]
    rows += [
        (_printable(n), a.dtype.name, str(a.shape), f"{a.nbytes:,}") for n, a in arrays.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *texts, size in rows:
        print(*map(str.ljust, texts, widths), size.rjust(widths[-1]), sep="  ")
    elements, total = (sum(getattr(a, key) for a in arrays.values()) for key in ("size", "nbytes"))
    print(f"tensors: {len(arrays):,}, elements: {elements:,}, bytes: {total:,}")


@params.command()
def compare(
    first: Tensors,
    second: Tensors,
    rtol: Annotated[float, typer.Option(min=0, help="Relative to the second file's value.")] = 0,
    atol: Annotated[float, typer.Option(min=0, help="Added to the relative tolerance.")] = 0,
    dialect: Dialect = "current",
) -> None:
    """Print the tensors that differ in name, dtype, shape or value, and exit with 1 if any do."""
    from refcomp.runtime.differences import differences
    from refcomp.runtime.formats.tensor_files import load_tensors

    a, b = load_tensors(first, dialect), load_tensors(second, dialect)
    found = dict(differences(a, b, rtol, atol))
    for name, fault in found.items():
        print(f"{_printable(name)}: {fault}")
    if found:
        raise MismatchError(f"{len(found)} of {len(a | b)} tensors differ")
    print(f"all {len(a)} tensors agree")


@params.command()
def convert(
    source: Tensors,
    destination: Annotated[Path, typer.Argument(help="Its suffix chooses the format.")],
    dialect: Dialect = "current",
    to_dialect: Annotated[
        str | None, typer.Option(help="How to write .params. By default, as it was read.")
    ] = None,
) -> None:
    """Write the same tensors in another format, or in the other dialect."""
    from refcomp.runtime.formats.tensor_files import load_tensors, save_tensors

    protect_files(destination, source)
    save_tensors(load_tensors(source, dialect), destination, to_dialect)
