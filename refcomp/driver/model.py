"""`load`, and the Model that it gives."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from refcomp.checking.models import ModelChecker, ModelReport
from refcomp.checking.outputs import check_outputs
from refcomp.driver import saved_models
from refcomp.driver.detached_params import DetachedParams
from refcomp.errors import ArgumentError
from refcomp.graph.input_checks import ShapeDict, checked_feeds, with_shapes
from refcomp.graph.ir import Network
from refcomp.graph.offloading.backends import OffloadBackend, find_backend
from refcomp.graph.onnx_import import ModelSource, import_file, import_model
from refcomp.graph.state import StatePairs, state_pairs
from refcomp.graph.summary import summarize
from refcomp.kernels.scheduling.records import RecordFiles, Records
from refcomp.runtime.formats.archives import FilePath, is_archive
from refcomp.runtime.formats.suffixes import warn_if_misnamed
from refcomp.runtime.model_run import Result
from refcomp.runtime.overwrites import protect_inputs


@dataclass(frozen=True, eq=False)
class Model:
    """An imported ONNX model. It need not be one that refcomp can run.

    `state` has each input that is kept between calls, with the output that replaces it.
    """

    network: Network
    tuning_records: Records | None = None
    backends: tuple[OffloadBackend, ...] = ()
    files: tuple[Path, ...] = field(default=(), repr=False)  # that it was read from
    state: StatePairs = field(default_factory=dict)

    def offload(self, *backends: str) -> "Model":
        """The same model, with all that these back ends match given to them, in their order.

        Each is "onnxruntime", "coreml", or a name from `refcomp.graph.register_backend`.
        """
        return replace(self, backends=tuple(map(find_backend, dict.fromkeys(backends))))

    @property
    def params(self) -> dict[str, Any]:
        """Its weights, under its own names. Changing this dict does not change the model."""
        return DetachedParams(self.network.graph.initializers)

    def save(self, path: FilePath, tuning_records: RecordFiles | None = None) -> None:
        """Write a tar that `load` opens, with the records at a path or else with its own."""
        if self.backends:
            raise ArgumentError("back ends are not saved; save the model from before `offload`")
        records = self.tuning_records if tuning_records is None else Records(tuning_records)
        # A saved model may be saved again in its own place, which loses nothing.
        sources = [file for file in self.files if not is_archive(file)]
        protect_inputs(path, [*sources, *(records.files if records else ())])
        warn_if_misnamed(path, "a saved model", ".tar")
        saved_models.save(path, self.network, records, self.state)

    def summary(self) -> str:
        """Its inputs, outputs, operators, parameters and FLOPs, and anything that cannot run."""
        return summarize(self.network, self.backends)

    def check(
        self,
        inputs: Mapping[str, Any] | None = None,
        target: str = "numba",
        seed: int = 0,
        strict: bool = False,
    ) -> ModelReport:
        """Compile it, and compare each pass, kernel or region, and output with the oracle.

        Inputs that are not given are drawn from `seed`. `MismatchError` names the pass or the
        kernel that goes wrong first, and its node.
        """
        checker = ModelChecker(self.network, target, strict, self.backends, self.state)
        return checker.check(inputs or {}, seed)

    def validate(self, result: Result) -> dict[str, float]:
        """Compare a package's result with the oracle's for this model, on the same inputs.

        It gives each output's error as a share of its norm, or raises `MismatchError`.
        """
        graph = self.network.graph
        if result.outputs.keys() != {port.name for port in graph.outputs}:
            raise ArgumentError(
                f"the package's outputs, {', '.join(result.outputs)}, are not this model's"
            )
        outputs = [result.outputs[port.name] for port in graph.outputs]
        return check_outputs(self.network, checked_feeds(graph, result.inputs), outputs)


def load(
    model: ModelSource | Model,
    shape_dict: ShapeDict | None = None,
    *,
    copy: bool = False,
    state: StatePairs | None = None,
) -> Model:
    """Import an ONNX model, from its path or its ModelProto, or open a saved Model.

    `shape_dict` fixes the shapes of inputs, by name, where the model leaves sizes open. A large
    file of external data is mapped, and must not be written into while the model is in use; `copy`
    reads it into memory instead. `state` names each input that is an output of the call before, as
    in `{"past.*": "present.*"}`, where `*` stands for the same text on both sides.
    """
    if isinstance(model, str | os.PathLike) and is_archive(model):
        network, records, pairs = saved_models.load(model)
        model = Model(network, records, files=(Path(model).absolute(),), state=pairs)
    elif isinstance(model, str | os.PathLike):
        network, files = import_file(Path(model), copy)
        model = Model(network, files=files)
    elif not isinstance(model, Model):
        model = Model(import_model(model))
    if state is not None:
        model = replace(model, state=state_pairs(model.network.graph, state))
    if shape_dict is None:
        return model
    network = replace(model.network, graph=with_shapes(model.network.graph, shape_dict))
    return replace(model, network=network)
