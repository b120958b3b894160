"""A whole network traced: for the compiler, with open sizes, or for the oracle, on one input."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any

from refcomp import oracle, te
from refcomp.compiler.dispatch import Request
from refcomp.compiler.open_sizes import likely_size, settled_trace
from refcomp.compiler.trace import Guard, Trace
from refcomp.errors import RefcompError, UnsupportedError
from refcomp.graph.ir import Graph, Network, Size
from refcomp.graph.tracing import Evaluate, Frame, Tracer
from refcomp.graph.values import Value, map_tensors, tensors_in
from refcomp.ir.nodes import FALSE, Const
from refcomp.ir.nodes import Node as Extent
from refcomp.runtime.garbage_collector import collecting_seldom
from refcomp.te import Tensor
from refcomp.te.expr import from_index
from refcomp.te.sizes import NoExample, OpenSizes


class NeedsExample(UnsupportedError):
    """A node must know what only a call can tell: an open size, or the values of `inputs`."""

    inputs: Sequence[str] = ()


def request_for(feeds: Mapping[str, Value], are_blank: bool = False) -> Request:
    """The signature has each input's name and structure, and each tensor's dtype and rank."""
    signature = tuple([(name, _form(value)) for name, value in feeds.items()])
    return Request(signature, list(tensors_in(feeds.values())), are_blank)


def _form(value: Value) -> Hashable:
    if isinstance(value, list):
        return ("sequence", *map(_form, value))
    return None if value is None else (value.dtype, value.ndim)


def nested(nesting: Sequence[Any] | None, flat: Sequence[Any]) -> list[Value]:
    """The values of a graph's outputs, from the tensors within them."""
    return list(flat) if nesting is None else map_tensors(flat.__getitem__, list(nesting))


def evaluate_network(
    network: Network, feeds: Mapping[str, Value], evaluate: Evaluate = oracle.evaluate
) -> list[Value]:
    """What the definitions give, with no size open, no pass applied and nothing compiled."""
    sizes = OpenSizes(is_eager=True)
    tracer = Tracer(network.functions, sizes, {}, evaluate=evaluate)
    inputs = {k: map_tensors(partial(tracer.given, name=k), value) for k, value in feeds.items()}
    with sizes.active():
        results = tracer.graph(network.graph, Frame(inputs))
        arrays = iter(tracer.values_of(list(tensors_in(results))))
    return map_tensors(lambda _: next(arrays).copy(), results)


@collecting_seldom()
def trace_network(network: Network, request: Request, has_sizes: bool = True) -> Trace:
    """Without `has_sizes`, the open sizes of the request are only likely ones, and no example."""
    sizes, graph = OpenSizes(observed=request.observed), network.graph

    def trace_once() -> Trace:
        inputs = _inputs(graph, request, sizes, has_sizes)
        flat = list(tensors_in(inputs.values()))
        known = {} if request.are_blank else dict(zip(flat, request.arrays, strict=True))
        tracer = Tracer(network.functions, sizes, known, request.doubted)
        try:
            return _finished(graph, flat, tracer.graph(graph, Frame(inputs)), sizes)
        except NoExample as need:
            if not has_sizes:
                raise _explained(sizes.label, need, inputs) from None
            return Trace(flat, [], [*sizes.events, Guard(FALSE, "")], is_probe=True)

    return settled_trace(sizes, trace_once)


def _explained(label: str, need: NoExample, inputs: Collection[str]) -> NeedsExample:
    what = "a size or a condition that is open"
    remedy = "Fix the shapes with shape_dict or --input-shapes"
    if needed := [name for name in need.args if name in inputs]:
        what = f"the value of the input {' and '.join(map(repr, needed))}"
        remedy = "Make that a constant of the model"
    elif isinstance(need.__context__, RefcompError):  # which may be its real fault
        what = f"its sizes to get past this: {need.__context__}"
    error = NeedsExample(
        f"{label} must know {what}. {remedy}, or run it in process, through refcomp.backend"
    )
    error.inputs = needed
    return error


def _finished(graph: Graph, inputs: list[Tensor], results: list[Value], sizes: OpenSizes) -> Trace:
    flat, numbers = list(tensors_in(results)), count()
    pairs = zip(graph.outputs, results, strict=True)
    names = [port.name for port, value in pairs for _ in tensors_in([value])]
    is_flat = all(isinstance(value, Tensor) for value in results)
    nesting = None if is_flat else map_tensors(lambda _: next(numbers), results)
    return Trace(inputs, flat, sizes.events, names, nesting)


def _inputs(graph: Graph, request: Request, sizes: OpenSizes, has_sizes: bool) -> dict[str, Value]:
    """A placeholder for each tensor. Dimensions that share a name and a size share a variable."""
    declared = {port.name: port.type.shape if port.type else None for port in graph.inputs}
    arrays: Iterator[tuple[int, Any]] = enumerate(request.arrays)

    def extent(number: int, axis: int, size: int, says: Size, name: str) -> Extent:
        if isinstance(says, int) and (says >= 0 or (number, axis) not in request.changing):
            return Const(size)
        is_named = isinstance(says, str) and says.isidentifier()
        key, name = (
            (f"{says}={size}", str(says)) if is_named else (f"{number}.{axis}", f"{name}_{axis}")
        )
        likely = likely_size(size, axis, request.arrays[number].ndim)
        return sizes.given(sizes.new(key, name, likely, size if has_sizes else None))

    def traced(name: str, form: Any, shape: Sequence[Size] | None) -> Value:
        if form is None:
            return None
        if isinstance(form[0], str):
            return [traced(name, item, None) for item in form[1:]]
        number, array = next(arrays)
        axes = zip(range(array.ndim), array.shape, shape or [-1] * array.ndim, strict=True)
        extents = [from_index(extent(number, *axis, name)) for axis in axes]
        return te.placeholder(extents, array.dtype, name)

    signature: Any = request.signature
    return {name: traced(name, form, declared.get(name)) for name, form in signature}
