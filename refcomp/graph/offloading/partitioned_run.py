"""Running a partitioned graph: refcomp's stages as usual, and each region on its back end."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.compiler.dispatch import KEPT_PLANS
from refcomp.errors import MismatchError
from refcomp.graph.ir import Graph, Network, Port
from refcomp.graph.offloading.backends import OffloadBackend
from refcomp.graph.offloading.partitioning import Partition, partition
from refcomp.graph.offloading.regions import Region
from refcomp.graph.values import Value, map_tensors, signature
from refcomp.runtime.executor import Watch


class RegionProgram:
    """A compiled region, which is launched as any program is. It guards the seam both ways."""

    def __init__(self, region: Region, backend: OffloadBackend) -> None:
        self.region, self.backend, self._run = region, backend, backend.compile(region)
        self._lock = threading.Lock()  # a back end need not be safe for threads

    def __call__(self, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        views = [array.view() for array in arrays]
        for view in views:
            view.flags.writeable = False
        with self._lock:
            given = self._run(*views)
            listed = given if isinstance(given, list | tuple) else [given]
            results = [np.array(x, order="C") for x in listed]  # it may use its memory again
        found = [f"{x.dtype}{list(x.shape)}" for x in results]
        if found != (wanted := [f"{x.dtype}{list(x.shape)}" for x in self.region.outputs]):
            raise MismatchError(
                f"the region {self.region.name} must give {', '.join(wanted)}, "
                f"but gave {', '.join(found) or 'nothing'}"
            )
        return results


@dataclass(frozen=True)
class _Stage:
    """Some of refcomp's own nodes, and the constants that their plans have built in."""

    constants: Mapping[str, NDArray[Any]]
    runner: Any


@dataclass(frozen=True)
class _Prepared:
    partition: Partition
    runners: list[Any]


class MixedRunner:
    """As `Runner`, with a partition for each signature of the inputs."""

    def __init__(
        self, network: Network, backends: Sequence[OffloadBackend], runner: Callable[[Network], Any]
    ) -> None:
        self._network, self._backends, self._runner = network, backends, runner
        self.launch = RegionProgram.__call__
        self._prepared: OrderedDict[Hashable, _Prepared] = OrderedDict()
        self._stages: dict[Hashable, _Stage] = {}
        self._lock = threading.Lock()

    def prepare(self, inputs: Mapping[str, Value]) -> _Prepared:
        key = (tuple(inputs), signature(list(inputs.values())))
        with self._lock:
            if key not in self._prepared:
                self._prepared[key] = self._compiled(inputs)
            self._prepared.move_to_end(key)
            if len(self._prepared) > KEPT_PLANS:
                self._prepared.popitem(last=False)
            return self._prepared[key]

    def _compiled(self, inputs: Mapping[str, Value]) -> _Prepared:
        found = partition(self._network, inputs, self._backends)
        backends = {backend.name: backend for backend in self._backends}
        runners = [
            RegionProgram(stage, backends[stage.backend])
            if isinstance(stage, Region)
            else self._stage_runner(stage)
            for stage in found.stages
        ]
        return _Prepared(found, runners)

    def _stage_runner(self, stage: Graph) -> _Stage:
        """Partitions for other shapes share it. A constant that differs becomes an input."""
        key = stage.nodes, stage.outputs, tuple(stage.initializers)
        known = self._stages.get(key)
        same = {
            name: array
            for name, array in (known.constants if known else stage.initializers).items()
            if array is (new := stage.initializers[name]) or np.array_equal(array, new)
        }
        if not known or len(same) < len(known.constants):
            fed = tuple(Port(name) for name in stage.initializers if name not in same)
            graph = replace(stage, inputs=(*stage.inputs, *fed), initializers=same)
            known = self._stages[key] = _Stage(
                same, self._runner(replace(self._network, graph=graph))
            )
        return known

    def run(self, inputs: Mapping[str, Value], watch: Watch | None = None) -> list[Value]:
        prepared = self.prepare(inputs)
        graph, stages = prepared.partition.graph, prepared.partition.stages
        values = {**graph.initializers, **inputs}
        last_use = {x.name: stage for stage in stages for x in stage.inputs}
        last_use |= {port.name: graph for port in graph.outputs}
        for stage, runner in zip(stages, prepared.runners, strict=True):
            given = {x.name: values[x.name] for x in stage.inputs}
            if isinstance(runner, RegionProgram):
                results = self.launch(runner, list(given.values()))
            else:
                fed = {k: x for k, x in stage.initializers.items() if k not in runner.constants}  # type: ignore[union-attr]
                results = runner.runner.run(given | fed, watch)
            values.update(zip((x.name for x in stage.outputs), results, strict=True))
            for name in (name for name in given if last_use[name] is stage):
                del values[name]
        outputs = [values[port.name] for port in graph.outputs]
        return map_tensors(np.copy, outputs)
