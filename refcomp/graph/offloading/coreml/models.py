"""A region as a Core ML model: a neural network whose blobs keep ONNX's ranks and layouts."""

import inspect
import re
from typing import Any

import numpy as np
from coremltools.models import datatypes
from coremltools.models.neural_network import NeuralNetworkBuilder

from refcomp.graph.offloading.backends import Runner
from refcomp.graph.offloading.coreml.layers import convert
from refcomp.graph.offloading.regions import Region
from refcomp.runtime import coreml


class _Blobs(dict[str, str]):
    """The name of each tensor in Core ML, where it must be an identifier."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __missing__(self, name: str) -> str:
        self[name] = self.new(name)
        return self[name]

    def new(self, name: str) -> str:
        blob = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
        while blob in self._taken:
            blob += "_"
        self._taken.add(blob)
        return blob


def specification(region: Region) -> Any:
    """The protobuf message, with the region's inputs and outputs in their order."""
    blobs = _Blobs()
    inputs, outputs = (
        [(blobs[x.name], datatypes.Array(*x.shape)) for x in operands]
        for operands in (region.inputs, region.outputs)
    )
    builder = NeuralNetworkBuilder(
        inputs, outputs, disable_rank5_shape_mapping=True, use_float_arraytype=True
    )
    for composite in region.composites:
        layers, result = convert(composite), composite.outputs[0].name
        blob = ""
        for layer in layers:
            for x in layer.inputs:
                if x and x.name in region.constants and x.name not in blobs:
                    value = np.atleast_1d(region.constants[x.name])
                    builder.add_load_constant_nd(blobs[x.name], blobs[x.name], value, value.shape)
            names = [blobs[x.name] if x else blob for x in layer.inputs]
            blob = blobs[result] if layer is layers[-1] else blobs.new(result)
            add = getattr(builder, f"add_{layer.kind}")
            takes_several = "input_names" in inspect.signature(add).parameters
            read = {"input_names": names} if takes_several else {"input_name": names[0]}
            add(name=blob, output_name=blob, **read, **layer.options)
    return builder.spec


def compile_region(region: Region) -> Runner:
    coreml.require_macos()
    return coreml.predictor(specification(region))
