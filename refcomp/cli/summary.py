"""`refcomp summary`."""

from pathlib import Path
from typing import Annotated

import typer

from refcomp.cli.arguments import InputShapes, Offload, load_model, offloaded


def summary(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model.")],
    input_shapes: InputShapes = None,
    offload: Offload = None,
) -> None:
    """List a model's inputs, outputs, operators, parameters and FLOPs."""
    print(offloaded(load_model(model, input_shapes), offload).summary())
