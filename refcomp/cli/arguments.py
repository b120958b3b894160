"""The arguments that several commands share, and how each is read."""

import re
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from refcomp.errors import ArgumentError
from refcomp.runtime.overwrites import protect_inputs

if TYPE_CHECKING:
    from refcomp.driver.model import Model
    from refcomp.driver.scripts import Scheduled

File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="An ONNX model, or file.py:function, which returns (schedule, args).",
    ),
]
InputShapes = Annotated[
    str | None,
    typer.Option(help='Shapes for the inputs that a model leaves open, as "x:[1,3] y:[2]".'),
]
Inputs = Annotated[
    Path | None,
    typer.Option(
        "--inputs", "-i", help="Arrays by input name: an .npz, .params or .safetensors file."
    ),
]
Offload = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="Give what it matches to this back end: onnxruntime, coreml, an installed one, "
        "or a file.py that registers one. It may be repeated.",
    ),
]
State = Annotated[
    list[str] | None,
    typer.Option(
        metavar="INPUT=OUTPUT",
        help='An input that is an output of the call before, as "past.*=present.*". '
        "It may be repeated.",
    ),
]
Target = Annotated[str, typer.Option(help="What to compile for.")]

# A name may hold colons itself, as TensorFlow's "input:0" does.
_SHAPE = re.compile(r"\s*([^\[\]]+?)\s*:\s*\[((?:\s*[0-9]+\s*,)*\s*[0-9]*)\s*\]\s*,?\s*")
_SCRIPT = re.compile(r"(.+\.py)(?::(\w+))?")


def parse_input_shapes(text: str | None) -> dict[str, tuple[int, ...]] | None:
    """The `shape_dict` that --input-shapes stands for."""
    if text is None:
        return None
    shapes: dict[str, tuple[int, ...]] = {}
    position = 0
    while position < len(text) or not shapes:
        if not (found := _SHAPE.match(text, position)):
            raise ArgumentError(
                f'--input-shapes looks like "x:[1,3] y:[2]"; cannot read {text[position:]!r}'
            )
        if found[1] in shapes:
            raise ArgumentError(f"--input-shapes names {found[1]!r} twice")
        shapes[found[1]] = tuple(map(int, re.findall("[0-9]+", found[2])))
        position = found.end()
    return shapes


def load_file(file: str, input_shapes: str | None = None) -> "Model | Scheduled":
    """What a FILE argument names: a model, or a script's schedule and arguments."""
    subject = load_tunable(file, input_shapes)
    return subject() if callable(subject) else subject


def load_tunable(file: str, input_shapes: str | None = None) -> "Model | Callable[[], Scheduled]":
    """The same, with a script's function not yet called."""
    if script := _SCRIPT.fullmatch(file):
        from refcomp.driver.scripts import script_function

        if input_shapes is not None:
            raise ArgumentError("--input-shapes is for a model; a script gives its own shapes")
        return script_function(Path(script[1]), script[2])
    return load_model(file, input_shapes)


def load_model(file: str | Path, input_shapes: str | None = None) -> "Model":
    """The model in a file, for a command that takes no script."""
    shape_dict = parse_input_shapes(input_shapes)
    from refcomp.driver.model import load

    return load(file, shape_dict)


def with_state(subject: Any, state: list[str] | None) -> Any:
    """What `load_file` gave, with --state applied."""
    from refcomp.driver.model import Model, load

    if not state:
        return subject
    if not isinstance(subject, Model):
        raise ArgumentError("--state is for a model, not for a script")
    pairs = [[name.strip() for name in text.split("=")] for text in state]
    for text, pair in zip(state, pairs, strict=True):
        if len(pair) != 2:
            raise ArgumentError(f'--state looks like "past.*=present.*"; cannot read {text!r}')
    if len(patterns := {name: output for name, output in pairs}) < len(pairs):  # noqa: C416
        raise ArgumentError("--state names an input twice")
    return load(subject, state=patterns)


def offloaded(subject: Any, offload: list[str] | None) -> Any:
    """What `load_file` gave, with --offload applied."""
    from refcomp.driver.scripts import Scheduled, backends_in

    if not offload:
        return subject
    if isinstance(subject, Scheduled):
        raise ArgumentError("--offload is for a model, not for a script")
    names = [backends_in(Path(word)) if word.endswith(".py") else [word] for word in offload]
    return subject.offload(*(name for found in names for name in found))


def load_inputs(path: Path | None) -> dict[str, Any]:
    """The arrays that --inputs stands for."""
    from refcomp.runtime.formats.tensor_files import SUFFIXES, load_npz, load_tensors

    if path is None:
        return {}
    # `run -o` of release 0.1 wrote an .npz file under any name.
    is_other = path.suffix.lower() in SUFFIXES and not zipfile.is_zipfile(path)
    return {k: x.copy() for k, x in load_tensors(path).items()} if is_other else load_npz(path)


def protect_files(output: Path | None, *inputs: Path | None, subject: Any = None) -> None:
    """Refuse an output that is one of `inputs`, a file of the model `subject`, or a script."""
    scripts = sys.modules.get("refcomp.driver.scripts")  # slow to import, and then none has run
    protect_inputs(
        output, [*inputs, *getattr(subject, "files", ()), *getattr(scripts, "files_run", ())]
    )
