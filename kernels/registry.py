"""The table of ONNX operators, by name and opset.

A definition is a function from tensors to a tensor, or to a tuple of them. Its positional
parameters are the node's inputs, None where one is left out; its keyword-only parameters are the
node's attributes, with the standard's defaults. An attribute that it does not name is an error.
If it has a keyword `num_outputs`, that gets the number of outputs that the node lists.

Attributes arrive as int, float, str, lists of those, or a NumPy array for a tensor. A sequence
is a list of tensors, and an empty optional is None. Shapes are constants, and an input whose
value decides a shape is read with `static.value_of`.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

from refcomp.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])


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
    name: str, since: int = 1, unspecified: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Register the decorated function as the ONNX operator `name`, from opset `since` on."""

    def register(function: Function) -> Function:
        versions = _definitions.setdefault(name, [])
        versions.append(Definition(name, since, function, unspecified))
        versions.sort(key=lambda definition: definition.since)
        return function

    return register


@cache
def definitions() -> dict[str, list[Definition]]:
    """Every operator's definitions, oldest first."""
    families = import_module("refcomp.kernels.operators")
    for module in pkgutil.walk_packages(families.__path__, f"{families.__name__}."):
        import_module(module.name)
    return _definitions


def find(name: str, opset: int | None = None) -> Definition | None:
    """The definition that a model of this opset means; the newest if no opset is given."""
    known = [d for d in definitions().get(name, []) if opset is None or d.since <= opset]
    return known[-1] if known else None


def onnx_operator(name: str, opset: int | None = None) -> Callable[..., Any]:
    """The ONNX operator `name` as a function of tensors, with its attributes as keywords."""
    definition = find(name, opset)
    if definition is None:
        at = "" if opset is None else f" at opset {opset}"
        raise UnsupportedError(f"there is no definition of the operator {name}{at}")
    return definition.function
