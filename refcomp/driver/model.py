"""`load`, and the Model that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from refcomp.driver.model_checking import ModelReport, check_model
from refcomp.graph.feeds import ShapeDict, with_shapes
from refcomp.graph.importing import ModelSource, import_model
from refcomp.graph.ir import Network
from refcomp.graph.summary import summarize


@dataclass(frozen=True, eq=False)
class Model:
    """An imported ONNX model. It need not be one that refcomp can run."""

    network: Network

    def summary(self) -> str:
        """Its inputs, outputs, operators, parameters and FLOPs, and anything that cannot run."""
        return summarize(self.network)

    def check(
        self,
        inputs: Mapping[str, Any] | None = None,
        target: str = "numba",
        seed: int = 0,
        strict: bool = False,
    ) -> ModelReport:
        """Compile it, and compare each kernel and then each output with the oracle.

        Inputs that are not given are drawn from `seed`. `MismatchError` names the first node that
        goes wrong.
        """
        return check_model(self.network, inputs or {}, target, seed, strict)


def load(model: ModelSource | Model, shape_dict: ShapeDict | None = None) -> Model:
    """Import an ONNX model, from its path or its ModelProto.

    `shape_dict` fixes the shapes of inputs, by name, where the model leaves sizes open.
    """
    network = model.network if isinstance(model, Model) else import_model(model)
    if shape_dict is not None:
        network = replace(network, graph=with_shapes(network.graph, shape_dict))
    return Model(network)
