"""The registry of back ends that can take over a part of a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any

from numpy.typing import NDArray

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.graph.offloading.patterns import Pattern
from refcomp.graph.offloading.regions import Region

ENTRY_POINTS = "refcomp.offload"
_BUILT_IN = {"onnxruntime": "onnx_runtime", "coreml": "coreml"}

Runner = Callable[..., Sequence[NDArray[Any]]]


@dataclass(frozen=True, eq=False)
class OffloadBackend:
    name: str
    patterns: Mapping[str, Pattern]
    compile: Callable[[Region], Runner]


registered: dict[str, OffloadBackend] = {}


def register_backend(
    name: str, patterns: Mapping[str, Pattern], compile: Callable[[Region], Runner]
) -> None:
    """Make `name` known to `Model.offload`, in place of any back end of that name.

    `patterns` are tried in their order, so list the larger ones first. `compile(region)` gives a
    function from an array for each of `region.inputs` to a list with one for each of its outputs.
    """
    is_table = isinstance(patterns, Mapping) and patterns
    if not is_table or not all(isinstance(pattern, Pattern) for pattern in patterns.values()):
        raise ArgumentError('patterns maps names to patterns, as in {"relu": is_op("Relu")}')
    registered[name] = OffloadBackend(name, dict(patterns), compile)


def find_backend(name: str) -> OffloadBackend:
    """A registered back end. A built-in one, or an installed package's, is imported now."""
    if name not in registered and name in _BUILT_IN:
        try:
            import_module(f"{__package__}.{_BUILT_IN[name]}")
        except ModuleNotFoundError as error:
            raise UnsupportedError(
                f"the back end {name} needs: pip install {error.name}"
            ) from error
    if name not in registered:
        for entry in metadata.entry_points(group=ENTRY_POINTS, name=name):
            entry.load()
    if name not in registered:
        known = {*registered, *_BUILT_IN, *metadata.entry_points(group=ENTRY_POINTS).names}
        raise ArgumentError(f"there is no back end {name!r}, only {', '.join(sorted(known))}")
    return registered[name]
