"""Other libraries' tensors as NumPy arrays over the same memory."""

import ctypes
from contextlib import suppress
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
_FLAGS_SIZE, _IS_COPIED = 8, 2  # A versioned capsule has its flags just before its DLTensor.

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Disguised:
    """Exports a tensor of a foreign dtype as unsigned integers, and notes what it really is."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.dtype, self.is_copied = tensor, "", False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        if name not in _TENSOR_OFFSETS:
            raise BufferError("its capsule has been used already")
        tensor = _capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name]
        if _TENSOR_OFFSETS[name]:
            flags = ctypes.c_uint64.from_address(tensor - _FLAGS_SIZE).value
            self.is_copied = bool(flags & _IS_COPIED)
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


def packed_type(dtype: str) -> int | None:
    """A whole DLDataType, of one lane, as the word that it is in memory."""
    code = type_code(dtype)
    return None if code is None else code | max(bits(dtype), 8) << 8 | 1 << 16


def as_array(value: Any, what: str, written: bool = False) -> Any:
    """A plain array that shares the memory of `value`. `what` names it in errors.

    If it will be `written`, a tensor that exports a copy of itself is refused.
    """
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
    if written and array.size and (source.is_copied or _moves(value, array)):
        raise ArgumentError(
            f"{what} is an output, but exports a copy of its memory, so the result would be lost; "
            "pass an array that can be written in place"
        )
    return array.view(to_numpy(source.dtype)) if source.dtype else array


def _moves(tensor: Any, array: Any) -> bool:
    """Whether a second export lies elsewhere than `array`. Not every producer flags its copies."""
    source: Any = _Disguised(tensor)
    with suppress(BufferError, RuntimeError, TypeError, ValueError):  # it exports only once
        return bool(np.from_dlpack(source).ctypes.data != array.ctypes.data)
    return False
