"""What ONNX's schemas say about element types, in refcomp's names for them."""

from functools import cache

import onnx

from refcomp.ir import dtypes


def type_code(dtype: str) -> int:
    """The number by which an attribute such as Cast's `to` names `dtype`."""
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(dtype)))


@cache
def allowed_dtypes(operator: str, opset: int, parameter: str | None = None) -> tuple[str, ...]:
    """The numeric dtypes that a type parameter may take. The default is the operator's first."""
    constraints = onnx.defs.get_schema(operator, opset).type_constraints
    constraint = next(c for c in constraints if parameter in (None, c.type_param_str))
    spelling = {d: onnx.TensorProto.DataType.Name(type_code(d)).lower() for d in dtypes.ALL}
    return tuple(d for d in dtypes.ALL if f"tensor({spelling[d]})" in constraint.allowed_type_strs)
