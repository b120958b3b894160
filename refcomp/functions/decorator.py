"""`jit`, and the function that it returns."""

import inspect
import uuid
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial, update_wrapper
from sys import modules
from typing import TYPE_CHECKING, Any

import numpy as np

from refcomp import te
from refcomp.errors import ArgumentError
from refcomp.functions.array_libraries import DLPACK, NUMPY, ArrayLibrary
from refcomp.functions.function_trace import FunctionDefinition
from refcomp.functions.operators import ARRAY, JitOptions, Operator, jit_functions
from refcomp.lowering.target import Target

if TYPE_CHECKING:
    from refcomp.checking.models import ModelReport
    from refcomp.explorer import Explanation

_MANY_OPERATORS = 32


def jit(
    function: Callable[..., Any] | None = None,
    *,
    target: str | Target = "numba",
    strict: bool = False,
    schedule: Callable[[Any], te.Schedule] | None = None,
) -> Any:
    """Make a function of `te` tensors into one of NumPy, PyTorch or other DLPack arrays.

    `schedule` replaces the automatic one: it takes what the function returns, and gives a schedule.
    With options alone, this gives a decorator.
    """
    if function is None:
        return partial(jit, target=target, strict=strict, schedule=schedule)
    if not callable(function):
        raise ArgumentError(f"jit takes a function, not {function!r}; options go by keyword")
    return JitFunction(function, JitOptions(Target.parse(target), strict, schedule))


class JitFunction:
    """Compiles when it is called. Arrays become tensors, and all other arguments are constants.

    `out=` takes an array for each result, which may be one of the arguments. Called on `te`
    tensors, it is the plain function.
    """

    def __init__(self, function: Callable[..., Any], options: JitOptions) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._signature = inspect.signature(function)
        self._name = getattr(function, "__name__", type(function).__name__)
        self._has_own_out = "out" in self._signature.parameters
        self._operators: dict[Hashable, Operator] = {}
        self.token = uuid.uuid4().hex
        jit_functions[self.token] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        out = None
        if kwargs and not self._has_own_out and (out := kwargs.pop("out", None)) is not None:
            out = list(out) if isinstance(out, list | tuple) else [out]
        if (torch := modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            from refcomp.functions.torch_operators import call_in_graph

            return call_in_graph(self.token, args, kwargs, out)
        operator, library, arrays = self._split(args, kwargs)
        if operator is None:
            return self._function(*args, **kwargs)
        return library.call(operator, arrays, out)

    def check(self, *args: Any, **kwargs: Any) -> "ModelReport":
        """Hold each pass and kernel of this call to the oracle. Raises `MismatchError`."""
        from refcomp.functions.reports import check_call

        return check_call(*self._on_arrays(args, kwargs))

    def explain(self, *args: Any, **kwargs: Any) -> "Explanation":
        """The loops of this call, and where its time goes."""
        from refcomp.functions.reports import explain_call

        return explain_call(*self._on_arrays(args, kwargs))

    def torch_operator(self, *args: Any, **kwargs: Any) -> Any:
        """The operator of `torch.ops` for such a call. It takes the tensors, and gives a list."""
        from refcomp.functions.torch_operators import registered

        return registered(self._on_arrays(args, kwargs)[0])

    # What follows serves Python and the other modules.

    def __reduce__(self) -> Any:
        """Like a function, it is pickled by its name and is its own copy."""
        return getattr(self, "__qualname__", self._name)

    def __repr__(self) -> str:
        return f"<jit {self._name}{self._signature}>"

    def _on_arrays(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Operator, ArrayLibrary, list[Any]]:
        operator, library, arrays = self._split(args, kwargs)
        if operator is None:
            raise ArgumentError(f"this takes the arrays of a call of {self._name}, not te tensors")
        return operator, library, arrays

    def _split(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Operator | None, ArrayLibrary, list[Any]]:
        """There is no operator for a call from within a definition."""
        library, arrays, values = NUMPY, [], []
        for value in (*args, *kwargs.values()) if kwargs else args:
            if own := library_of(type(value)):
                arrays.append(value)
                values.append(ARRAY)
                if own.priority > library.priority:
                    library = own
            elif isinstance(value, te.Tensor):
                return None, library, arrays
            else:
                values.append(value)
        return self.operator(values, tuple(kwargs), len(arrays) < len(values)), library, arrays

    def operator(
        self, values: Sequence[Any], keywords: tuple[str, ...], has_constants: bool = True
    ) -> Operator:
        """`values` are the arguments, with ARRAY for each array. The last have `keywords`."""
        key = keywords, _constant_key(values, self._name) if has_constants else len(values)
        if (found := self._operators.get(key)) is None:
            made = Operator(self._definition(values, keywords), self._options)
            found = self._operators.setdefault(key, made)
            if len(self._operators) == _MANY_OPERATORS:
                warnings.warn(
                    f"{self._name} is compiled again for each value of an argument that is no "
                    "array. Pass a number that changes as an array of no dimensions",
                    stacklevel=4,
                )
        return found

    def _definition(self, values: Sequence[Any], keywords: tuple[str, ...]) -> FunctionDefinition:
        count, values = len(values) - len(keywords), [_copied(value) for value in values]

        def arguments(items: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
            return items[:count], dict(zip(keywords, items[count:], strict=True))

        def function(*tensors: te.Tensor) -> Any:
            given = iter(tensors)
            args, kwargs = arguments([next(given) if x is ARRAY else x for x in values])
            return self._function(*args, **kwargs)

        args, kwargs = arguments(values)
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self._name}{self._signature}: {error}") from None
        names: list[str] = []
        for name, value in bound.arguments.items():
            is_several = self._signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            names += [f"{name}{n}" for n in range(len(value))] if is_several else [name]
        pairs = zip([*names[:count], *keywords], values, strict=True)
        return FunctionDefinition(self._name, [name for name, x in pairs if x is ARRAY], function)


def _copied(value: Any) -> Any:
    """The caller may change a list before the function is traced again."""
    return [*map(_copied, value)] if type(value) is list else value


def _constant_key(value: Any, name: str) -> Hashable:
    """Python takes 1, 1.0 and True to be equal, and so 0.0 and -0.0. A definition does not."""
    if isinstance(value, list | tuple):
        return type(value), *[x if x is ARRAY else _constant_key(x, name) for x in value]
    if library_of(type(value)) or not isinstance(value, Hashable):
        raise ArgumentError(
            f"an argument of {name} is an array, or a constant such as a number or a tuple of "
            f"numbers. This one holds a {type(value).__name__}; pass each array on its own"
        )
    return type(value), value if value else repr(value)


def _library_of(kind: type) -> ArrayLibrary | None:
    """None if values of this type are no arrays."""
    if issubclass(kind, np.ndarray):
        return NUMPY
    if (torch := modules.get("torch")) and issubclass(kind, torch.Tensor):
        from refcomp.functions.torch_calls import library_for

        return library_for(kind)
    return DLPACK if hasattr(kind, "__dlpack__") else None


library_of: Callable[[type], ArrayLibrary | None] = cache(_library_of)
