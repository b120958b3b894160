"""The worker's side: load an adapter, and run models on it. It imports little, to restart fast."""

import re
from typing import Any
from unittest import SkipTest

import onnx

from refcomp.errors import RefcompError, UnsupportedError

# Back ends have no common exception for a valid model that they decline, but they use these words.
_REFUSALS = (
    r"not ?(yet |currently )?(implemented|supported)|NOT_IMPLEMENTED|unsupported|unimplemented"
    r"|only supports?\b|only \S+ (is|are) supported|official support|does(n't| not) support"
    r"|not currently registered"
)

_adapter: dict[str, Any] = {}


class BreachError(RefcompError):
    """An adapter's `Breach`, with its symptom and message, in a class that any process knows."""


def load(source: str) -> None:
    """Run an adapter's source, which defines `prepare`, and perhaps `VERSION` and `REFUSALS`."""
    exec(compile(source, "<adapter>", "exec"), _adapter)


def version() -> str:
    """The version of the back end, if its adapter knows it."""
    return str(_adapter.get("VERSION", ""))


def execute(serialized: bytes, calls: list[dict[str, Any]]) -> list[list[Any]]:
    """The outputs of each call of a model.

    Raises `UnsupportedError` if the back end declines it, or `BreachError`.
    """
    model = onnx.ModelProto.FromString(serialized)
    try:
        return list(_adapter["run_calls"](_adapter["prepare"], model, calls))
    except _adapter["Breach"] as breach:
        raise BreachError(*breach.args) from None
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        refusals = "|".join(filter(None, (_REFUSALS, _adapter.get("REFUSALS"))))
        says_so = not isinstance(error, TypeError | ChildProcessError) and re.search(
            refusals, text, re.I
        )
        if says_so or isinstance(error, NotImplementedError | SkipTest):
            raise UnsupportedError(text) from None
        raise
