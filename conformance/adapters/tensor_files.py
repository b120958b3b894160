from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

_KINDS: dict[str, Any] = {
    "tensor_type": (onnx.TensorProto, numpy_helper.from_array, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.from_list, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.from_optional, numpy_helper.to_optional),
}


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no initializer."""
    constants = {tensor.name for tensor in model.graph.initializer}
    return [port for port in model.graph.input if port.name not in constants]


def data_sets(folder: Path) -> list[Path]:
    """The folders of a case's calls, in order."""
    count = len(list(folder.glob("test_data_set_*")))
    return [folder / f"test_data_set_{number}" for number in range(count)]


def bounds_file(folder: Path, call: int) -> Path:
    """Where the bounds of a call's outputs are kept."""
    return folder / (f"bounds_{call}.npz" if call else "bounds.npz")


def write_values(folder: Path, prefix: str, ports: Any, values: Any) -> None:
    """Write input_0.pb and so on, as in ONNX's test data."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, (port, value) in enumerate(zip(ports, values, strict=True)):
        proto = _KINDS[port.type.WhichOneof("value")][1](value, port.name)
        (folder / f"{prefix}_{number}.pb").write_bytes(proto.SerializeToString())


def read_values(folder: Path, prefix: str, ports: Any) -> list[Any]:
    """What `write_values` wrote."""
    values = []
    for number, port in enumerate(ports):
        message, _, convert = _KINDS[port.type.WhichOneof("value")]
        values.append(convert(message.FromString((folder / f"{prefix}_{number}.pb").read_bytes())))
    return values
