"""The worker's side: load an adapter, and run models on it. It imports little, to restart fast."""

import re
from typing import Any
from unittest import SkipTest

import onnx

from refcomp.conformance.adapters.results import listed_outputs
from refcomp.errors import UnsupportedError

# Back ends have no common exception for a valid model that they decline, but they use these words.
_REFUSALS = (
    r"not ?(yet |currently )?(implemented|supported)|NOT_IMPLEMENTED|unsupported|unimplemented"
    r"|only supports?\b|only \S+ (is|are) supported|official support|does(n't| not) support"
    r"|not currently registered"
)

_adapter: dict[str, Any] = {}


def load(source: str) -> None:
    """Run an adapter's source, which defines `run`, and may define `VERSION` and `REFUSALS`."""
    exec(compile(source, "<adapter>", "exec"), _adapter)


def version() -> str:
    """The version of the back end, if its adapter knows it."""
    return str(_adapter.get("VERSION", ""))


def execute(serialized: bytes, inputs: dict[str, Any]) -> list[Any]:
    """The outputs of a model. Raises `UnsupportedError` if the back end declines it."""
    model = onnx.ModelProto.FromString(serialized)
    try:
        return listed_outputs(model, _adapter["run"](model, inputs))
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        refusals = "|".join(filter(None, (_REFUSALS, _adapter.get("REFUSALS"))))
        says_so = not isinstance(error, TypeError | ChildProcessError) and re.search(
            refusals, text, re.I
        )
        if says_so or isinstance(error, NotImplementedError | SkipTest):
            raise UnsupportedError(text) from None
        raise
