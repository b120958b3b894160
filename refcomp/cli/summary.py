"""`refcomp summary`."""

from pathlib import Path
from typing import Annotated

import typer

from refcomp.cli.arguments import InputShapes, load_model


def summary(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model.")],
    input_shapes: InputShapes = None,
) -> None:
    """List a model's inputs, outputs, operators, parameters and FLOPs."""
    print(load_model(model, input_shapes).summary())
