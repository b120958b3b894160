"""`load`, and the Model that it gives."""

from dataclasses import dataclass, replace

from refcomp.graph.feeds import ShapeDict, with_shapes
from refcomp.graph.importing import ModelSource, import_model
from refcomp.graph.ir import Network


@dataclass(frozen=True, eq=False)
class Model:
    """An imported ONNX model. It need not be one that refcomp can run."""

    network: Network


def load(model: ModelSource | Model, shape_dict: ShapeDict | None = None) -> Model:
    """Import an ONNX model, from its path or its ModelProto.

    `shape_dict` fixes the shapes of inputs, by name, where the model leaves sizes open.
    """
    network = model.network if isinstance(model, Model) else import_model(model)
    if shape_dict is not None:
        network = replace(network, graph=with_shapes(network.graph, shape_dict))
    return Model(network)
