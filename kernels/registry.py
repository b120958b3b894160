"""The table of ONNX operators, by name and opset.

A definition is a function from tensors to a tensor, or to a tuple of them. Its positional
parameters are the node's inputs, None where one is left out; its keyword-only parameters are the
node's attributes, with the standard's defaults. An attribute that it does not name is an error,
unless it has the standard's default.
If it has a keyword `num_outputs`, that gets the number of outputs that the node lists.
A keyword `seed` that the node leaves out gets a number that differs from node to node, and
from call to call of a function. In a loop, a keyword `draw` gets a scalar int64 tensor that differs
from turn to turn.

Attributes arrive as int, float, str, lists of those, or a NumPy array for a tensor. A sequence
is a list of tensors, and an empty optional is None. A size may be open: `static` has the ways
to ask about shapes, and about an input whose value decides one.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from refcomp.errors import ArgumentError, UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])

# No two operators in these share a name.
STANDARD_DOMAINS = ("", "ai.onnx.preview", "ai.onnx.preview.training")
_LIBRARY = "refcomp.kernels.operators"


@dataclass(frozen=True)
class Definition:
    """An operator from opset `since` until its next definition.

    `unspecified` names each place where the standard is silent, and says what refcomp does.
    """

    name: str
    since: int
    function: Callable[..., Any]
    unspecified: tuple[str, ...] = ()


_definitions: dict[str, list[Definition]] = {}


def operator(
    name: str, since: int = 1, unspecified: tuple[str, ...] = (), domain: str = ""
) -> Callable[[Function], Function]:
    """Register the decorated function as the ONNX operator `name`, from opset `since` on.

    The function takes the node's inputs as tensors and its attributes as keyword-only parameters.
    Give an operator of your own a `domain`. A second definition for one opset replaces the first.
    """
    if not isinstance(name, str):
        raise ArgumentError('name the operator, as in @operator("Cube", domain="com.example")')

    def register(function: Function) -> Function:
        versions = _definitions.setdefault(_key(name, domain), [])
        versions.append(Definition(name, since, function, unspecified))
        # The library loads on first use, which may be after a definition that replaces its own.
        versions.sort(key=lambda d: (d.since, not is_built_in(d)))
        return function

    return register


def _key(name: str, domain: str) -> str:
    return name if domain in STANDARD_DOMAINS or domain == "ai.onnx" else f"{domain}.{name}"


def is_built_in(definition: Definition) -> bool:
    return str(definition.function.__module__).startswith(_LIBRARY)


@cache
def definitions() -> dict[str, list[Definition]]:
    """Every operator's definitions, oldest first."""
    families = import_module(_LIBRARY)
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        import_module(module.name)
    return _definitions


def find(name: str, opset: int | None = None, domain: str = "") -> Definition | None:
    """The definition that a model of this opset means; the newest if no opset is given."""
    versions = definitions().get(_key(name, domain), [])
    known = [d for d in versions if opset is None or d.since <= opset]
    return known[-1] if known else None


def onnx_operator(name: str, opset: int | None = None, domain: str = "") -> Callable[..., Any]:
    """The ONNX operator `name` as a function of tensors, with its attributes as keywords."""
    definition = find(name, opset, domain)
    if definition is None:
        at = "" if opset is None else f" at opset {opset}"
        raise UnsupportedError(f"there is no definition of the operator {_key(name, domain)}{at}")
    return definition.function
