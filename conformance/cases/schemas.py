"""What ONNX's schemas say about versions and element types."""

from functools import cache

import onnx

from refcomp.ir import dtypes

OLDEST_OPSET = 7


@cache
def type_code(dtype: str) -> int:
    """The number by which an attribute such as Cast's `to` names `dtype`."""
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(dtype)))


@cache
def versions(operator: str) -> tuple[int, ...]:
    """The opsets at which an operator changed. An older one counts as `OLDEST_OPSET`."""
    changes = (s.since_version for s in _history() if (s.name, s.domain) == (operator, ""))
    listed = {max(OLDEST_OPSET, version) for version in changes}
    return tuple(sorted(version for version in listed if exists(operator, version)))


@cache
def _history() -> list[onnx.defs.OpSchema]:
    return list(onnx.defs.get_all_schemas_with_history())


@cache
def exists(operator: str, opset: int) -> bool:
    """Whether a model of this opset may use the operator."""
    return (
        onnx.defs.has(operator, opset, "") and not onnx.defs.get_schema(operator, opset).deprecated
    )


@cache
def allowed_dtypes(operator: str, opset: int, parameter: str | None = None) -> tuple[str, ...]:
    """The numeric dtypes that a type parameter may take. The default is the operator's first."""
    constraints = onnx.defs.get_schema(operator, opset).type_constraints
    if not constraints:  # NonMaxSuppression fixes every type
        return ("float32",)
    constraint = next(c for c in constraints if parameter in (None, c.type_param_str))
    spelling = {d: onnx.TensorProto.DataType.Name(type_code(d)).lower() for d in dtypes.ALL}
    return tuple(d for d in dtypes.ALL if f"tensor({spelling[d]})" in constraint.allowed_type_strs)
