import copy
from importlib import import_module, util
from typing import Any

import onnx

from refcomp.conformance.adapters.calls import Breach
from refcomp.conformance.adapters.tensor_files import fed_inputs


def prepare_optimized(optimize: Any, model: onnx.ModelProto) -> Any:
    """Run the model that `optimize` gives. It must be valid, and keep the old one's interface."""
    result = optimize(edited := copy.deepcopy(model))
    optimized = edited if result is None else result
    if not isinstance(optimized, onnx.ModelProto):
        raise TypeError(f"an optimizer gives an onnx.ModelProto, not {type(optimized).__name__}")
    if change := _interface_change(model, optimized):
        raise Breach("interface", f"the interface has changed: {change}")
    if (complaint := _complaint(optimized)) and not _complaint(model):
        raise Breach("invalid model", f"the optimized model is invalid: {complaint}")

    def run(inputs: dict[str, Any]) -> Any:
        try:
            results = _evaluated(optimized, inputs)
        except NotImplementedError:
            raise
        except Exception as error:
            try:
                _evaluated(model, inputs)
            except Exception:
                raise NotImplementedError(f"neither model can be evaluated: {error}") from None
            raise Breach("invalid model", f"the optimized model cannot run: {error}") from None
        for port, value in zip(optimized.graph.output, results, strict=True):
            if port not in model.graph.output and not _admits(port.type, _type_of(value)):
                given = f"{port.name} has the shape {value.shape}"
                raise Breach("interface", f"{given}, but is now declared {_text(port)}")
        return results

    return run


def _evaluated(model: onnx.ModelProto, inputs: dict[str, Any]) -> Any:
    """By refcomp's oracle. Where a reproducer finds no refcomp, by ONNX's own evaluator."""
    if util.find_spec("refcomp") is None:
        return import_module("onnx.reference").ReferenceEvaluator(model).run(None, inputs)
    return import_module("refcomp.backend").run_model(model, inputs, target="numpy")


def _complaint(model: onnx.ModelProto) -> str:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return ""


def _interface_change(old: onnx.ModelProto, new: onnx.ModelProto) -> str:
    """An input may come to take more than it did, and an output's sizes may become known."""
    sides = {"inputs": map(fed_inputs, (old, new)), "outputs": (old.graph.output, new.graph.output)}
    for side, (before, after) in sides.items():
        names = [[port.name for port in ports] for ports in (before, after)]
        if names[0] != names[1]:
            return f"the {side} were {names[0]}, and are now {names[1]}"
        for was, now in zip(before, after, strict=True):
            if not _admits(now.type, was.type, strictly=side == "inputs"):
                return f"{_text(was)} is now {_text(now)}"
    return ""


def _type_of(value: Any) -> onnx.TypeProto:
    if not hasattr(value, "shape"):
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.TensorProto.UNDEFINED, value.shape)


def _admits(declared: onnx.TypeProto, other: onnx.TypeProto, strictly: bool = False) -> bool:
    """Whether some value of the `other` type fits a declaration, or `strictly` every value."""
    if other.WhichOneof("value") not in (None, declared.WhichOneof("value")):
        return False
    ours, theirs = declared.tensor_type, other.tensor_type
    if theirs.elem_type and ours.elem_type != theirs.elem_type:
        return False
    if not (ours.HasField("shape") and theirs.HasField("shape")):
        return not (strictly and ours.HasField("shape"))
    return len(ours.shape.dim) == len(theirs.shape.dim) and all(
        size.dim_value == wanted.dim_value if wanted.HasField("dim_value") else not strictly
        for size, wanted in zip(ours.shape.dim, theirs.shape.dim, strict=True)
        if size.HasField("dim_value")
    )


def _text(port: onnx.ValueInfoProto) -> str:
    tensor = port.type.tensor_type
    sizes = [d.dim_value if d.HasField("dim_value") else d.dim_param for d in tensor.shape.dim]
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    return f"{dtype}[{', '.join(str(size) or '?' for size in sizes)}] {port.name}"
