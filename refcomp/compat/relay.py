"""`relay.frontend.from_onnx`, `relay.build` and the graph executor. The "mod" is a Model."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import refcomp as rc
from refcomp.compat.arrays import NDArray, plain, wrapped
from refcomp.compat.import_hook import Partial
from refcomp.compat.targets import resolve
from refcomp.errors import ArgumentError
from refcomp.runtime.formats.archives import FilePath, is_archive
from refcomp.runtime.formats.plan_text import to_text
from refcomp.runtime.formats.suffixes import suffix_of
from refcomp.runtime.graph_executor import GraphExecutor

if TYPE_CHECKING:
    from refcomp.driver.model import Model


@dataclass(frozen=True, repr=False)
class ImportedModel(Partial):
    """Unless it is `frozen`, its weights come from the `params` that it is built or run with."""

    model: "Model"
    frozen: bool = True

    def with_params(self, params: Mapping[str, Any] | None) -> "Model":
        graph = self.model.network.graph
        given = plain(params or {})
        for name, array in given.items():
            own = graph.initializers.get(name)
            if own is None or (own.shape, own.dtype) != (array.shape, array.dtype):
                raise ArgumentError(f"the model has no weight {name!r} of that shape and dtype")
        graph = replace(graph, initializers={**graph.initializers, **given})
        return replace(self.model, network=replace(self.model.network, graph=graph))

    def __repr__(self) -> str:
        return self.model.summary()

    astext = __repr__


def from_onnx(
    model: Any, shape: Any = None, dtype: Any = None, opset: Any = None, freeze_params: bool = True
) -> tuple[ImportedModel, dict[str, NDArray]]:
    """The model's own dtypes and opset hold."""
    loaded = rc.load(model, shape)
    return ImportedModel(loaded, freeze_params), {} if freeze_params else wrapped(loaded.params)


class Factory(Partial):
    """A compiled model, built or loaded. `factory["default"](dev)` makes an executor.

    It unpacks as `graph, lib, params`. `compile` makes the same model in another format.
    """

    def __init__(self, source: Any, compile: Callable[..., Any] | None = None) -> None:
        if not isinstance(source, rc.Package):
            source = rc.Package(source) if is_archive(source) else rc.load_module(source)
        self._source, self._compile = source, compile

    def __getitem__(self, name: str) -> Callable[..., GraphExecutor]:
        if name != "default":
            raise ArgumentError(f"a compiled model has the function 'default', not {name!r}")
        return lambda *devices: self._source.executor()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.get_graph_json(), self, self.get_params()))

    def get_graph_json(self) -> str:
        source = self._source
        return to_text(source.plan)[1] if isinstance(source, rc.Package) else source.graph

    def get_lib(self) -> "Factory":
        return self

    def get_params(self) -> dict[str, NDArray]:
        """The weights as compiled: folded, packed and renamed."""
        return wrapped(getattr(self._source, "params", {}))

    graph_json, lib, params = property(get_graph_json), property(get_lib), property(get_params)

    def export_library(self, file_name: FilePath, cc: Any = None, options: Any = None) -> None:
        """A package if the name ends in ".tar", and otherwise a shared library."""
        if self._compile is None:
            raise ArgumentError("this model was loaded from a file; copy that file")
        if suffix_of(file_name) == ".tar":
            self._source.save(file_name)
        else:
            self._compile(
                package_path=file_name, output_format="so", cross=cc, cross_options=options
            )


def build(
    ir_mod: ImportedModel,
    target: Any = None,
    target_host: Any = None,
    params: Mapping[str, Any] | None = None,
    **unused: Any,
) -> Factory:
    weights = "embedded" if params or ir_mod.frozen else "omitted"
    compile = partial(rc.compile, ir_mod.with_params(params), resolve(target), params=weights)
    return Factory(compile(), compile)


class GraphModule:
    """refcomp's graph executor, with TVM's arrays going in and out."""

    def __init__(self, module: GraphExecutor) -> None:
        self.module = module

    def set_input(self, key: Any = None, value: Any = None, **params: Any) -> None:
        self.module.set_input(key, plain(value), **plain(params))

    def run(self, **inputs: Any) -> None:
        self.module.run(**plain(inputs))

    def get_input(self, index: Any) -> NDArray:
        return NDArray(self.module.get_input(index))

    def get_output(self, index: Any, out: NDArray | None = None) -> NDArray:
        return NDArray(self.module.get_output(index, plain(out)))

    def share_params(self, other: "GraphModule", params_bytes: Any = None) -> None:
        self.module.share_params(other.module)

    def benchmark(self, device: Any = None, func_name: str = "run", **options: Any) -> Any:
        timing = {k: options.pop(k) for k in _TIMING_OPTIONS if options.get(k) is not None}
        self.set_input(**{name: value for name, value in options.items() if value is not None})
        return self.module.benchmark(**timing)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)


_TIMING_OPTIONS = ("repeat", "number", "min_repeat_ms", "end_to_end")


def create(
    graph_json_str: str, libmod: Factory, device: Any = None, ctx: Any = None
) -> GraphModule:
    """`graph_executor.create`. The library holds its own graph, which must be the one given."""
    if json.loads(graph_json_str) != json.loads(libmod.get_graph_json()):
        raise ArgumentError("this graph is not the one that the library was compiled with")
    return GraphModule(libmod["default"]())


@dataclass(frozen=True)
class create_executor:
    """`relay.create_executor(...).evaluate()` is the model as a function, at any shapes."""

    kind: str
    mod: ImportedModel
    device: Any = None
    target: Any = "llvm"
    params: Mapping[str, Any] | None = None

    def evaluate(self) -> Callable[..., Any]:
        model = self.mod.with_params(self.params)
        prepared = rc.backend.prepare(model, target=str(resolve(self.target)))
        names = [port.name for port in model.network.graph.required_inputs]

        def run(*inputs: Any, **named: Any) -> Any:
            feeds = plain(dict(zip(names, inputs, strict=False)) | named)
            outputs = [wrapped(output) for output in prepared.run(feeds)]
            return outputs if len(outputs) > 1 else outputs[0]

        return run
