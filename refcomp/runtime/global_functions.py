"""Python functions by name, for kernels that call back through `loops.call_packed`."""

from collections.abc import Callable
from typing import Any

from refcomp.errors import ArgumentError

_functions: dict[str, Callable[..., Any]] = {}


def register_func(name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Register `f` under `name`. Without `f` this is a decorator, and the name is optional."""
    if callable(name):
        name, f = name.__name__, name
    if f is None:
        return lambda function: register_func(name, function, override)
    if name in _functions and not override:
        raise ArgumentError(f"{name!r} is registered already; pass override=True to replace it")
    _functions[name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function that was registered as `name`, or None if it may be missing and is."""
    if name not in _functions and not allow_missing:
        raise ArgumentError(
            f"no function is registered as {name!r}; use register_func({name!r}, f)"
        )
    return _functions.get(name)
