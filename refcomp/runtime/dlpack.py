"""Other libraries' tensors as NumPy arrays over the same memory."""

import ctypes
from typing import Any

import numpy as np

from refcomp.errors import ArgumentError
from refcomp.ir.dtypes import bits, to_numpy

# DLPack's codes for the dtypes that NumPy cannot import.
_FOREIGN_DTYPES = {
    4: "bfloat16",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
_UNSIGNED = 1
# Where a DLTensor has its dtype's code, and where each kind of capsule has its DLTensor.
_CODE_OFFSET = 20
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Disguised:
    """Exports a tensor of a foreign dtype as unsigned integers, and notes what it really is."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.dtype = tensor, ""

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        tensor = _capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name]
        code = ctypes.c_uint8.from_address(tensor + _CODE_OFFSET)
        if code.value in _FOREIGN_DTYPES:
            self.dtype, code.value = _FOREIGN_DTYPES[code.value], _UNSIGNED
        return capsule


def type_code(dtype: str) -> int | None:
    """DLPack's code for a dtype, or None for one that DLPack packs and refcomp does not."""
    if dtype != "bool" and bits(dtype) < 8:
        return None
    foreign = {name: code for code, name in _FOREIGN_DTYPES.items()}
    return foreign.get(dtype) or {"i": 0, "u": _UNSIGNED, "f": 2, "b": 6}[dtype[0]]


def as_array(value: Any, what: str) -> Any:
    """A plain array that shares the memory of `value`. `what` names it in errors."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        if isinstance(value, np.generic):  # this is a copy, so writing to it would be lost
            array.flags.writeable = False
        return array
    if not hasattr(value, "__dlpack__"):
        raise ArgumentError(
            f"{what} must be a NumPy array or a DLPack tensor, not a {type(value).__name__}"
        )
    source: Any = _Disguised(value)
    try:
        array = np.from_dlpack(source)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{what} cannot be shared as an array on the CPU: {error}") from error
    return array.view(to_numpy(source.dtype)) if source.dtype else array
