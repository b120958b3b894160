"""The table of strategies for single nodes, by operator.

A generator is called as `generator(draw, opset, dtype)` and returns a `NodeCase`. It is given an
opset at which its operator exists, and a dtype that the schema allows for the operator's first
type parameter (or for the one that `varies` names). Whatever it returns must be valid ONNX.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any

from hypothesis.strategies import DrawFn
from numpy.typing import NDArray


@dataclass(frozen=True)
class NodeCase:
    """The inputs and attributes of one node. An input that is left out is None.

    `constant` lists the inputs that decide shapes, which most back ends want as initializers.
    """

    inputs: Sequence[NDArray[Any] | None]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    num_outputs: int = 1
    constant: tuple[int, ...] = ()


Draw = Callable[[DrawFn, int, str], NodeCase]


@dataclass(frozen=True)
class Generator:
    """How to draw nodes of one operator. One that ONNX has no schema for lists its `dtypes`."""

    operator: str
    draw: Draw
    varies: str | None = None
    dtypes: tuple[str, ...] = ()


_generators: dict[str, Generator] = {}


def generates(
    *operators: str, varies: str | None = None, dtypes: tuple[str, ...] = ()
) -> Callable[[Draw], Draw]:
    """Register the decorated function as the generator of these operators."""

    def register(draw: Draw) -> Draw:
        _generators.update({name: Generator(name, draw, varies, dtypes) for name in operators})
        return draw

    return register


@cache
def generators() -> dict[str, Generator]:
    """The generator of each operator that has one."""
    families = import_module("refcomp.conformance.cases")
    for module in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
        import_module(module.name)
    return dict(sorted(_generators.items()))
