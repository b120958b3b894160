"""ONNX tensors as read-only NumPy arrays. A large file of external data is mapped, not read."""

import hashlib
import math
import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from refcomp.errors import FormatError
from refcomp.ir import dtypes
from refcomp.runtime.formats.git_lfs import refuse_pointer
from refcomp.runtime.system import forget_pages

# A mapping holds a file descriptor, and a model may keep thousands of tensors in a file each.
_SMALLEST_MAPPED_FILE = 2**22
_SMALLEST_MAPPED_TENSOR = 2**16  # bytes; reading one would bring in far more of the file


def dtype_name(element_type: int) -> str:
    """The name of one of ONNX's element types, as NumPy spells it, or "string"."""
    if element_type not in helper.get_all_tensor_dtypes():
        raise FormatError(f"{element_type} is not one of ONNX's element types")
    name = helper.tensor_dtype_to_np_dtype(element_type).name
    return "string" if name == "object" else name


class WeightReader:
    """Reads the tensors of the model at `path`, or of a model in memory if that is None.

    With `copy` no file is mapped. `paths` are the files of external data that it has read.
    """

    def __init__(self, path: Path | None, copy: bool = False) -> None:
        self._path, self._copy = path, copy
        self.paths: list[Path] = []
        self._checksums: dict[str, str] = {}
        self._files: dict[str, NDArray[np.uint8]] = {}

    def dense(self, tensor: onnx.TensorProto, raw: NDArray[np.uint8] | None = None) -> NDArray[Any]:
        """The elements of a tensor. `raw` is its raw data, if that is not in the message."""
        try:
            dtype_name(tensor.data_type)
            if any(size < 0 for size in tensor.dims):
                raise FormatError(f"its shape {list(tensor.dims)} has a negative size")
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                raw = self._external(tensor)
            array = numpy_helper.to_array(tensor) if raw is None else _decoded(tensor, raw)
        except (ValueError, TypeError, OSError, OverflowError) as error:
            raise FormatError(f"the tensor {tensor.name!r} cannot be read: {error}") from error
        array = np.require(array, requirements=["A", "C"])
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = array.copy() if array.nbytes < _SMALLEST_MAPPED_TENSOR else array
            forget_pages(raw)  # which a copy or a checksum has read
        array.flags.writeable = False
        return array

    def sparse(self, tensor: onnx.SparseTensorProto) -> NDArray[Any]:
        """The elements of a sparse tensor, with its zeros filled in."""
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        try:
            array = np.zeros(tuple(tensor.dims), values.dtype)
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, array.shape)
            array.reshape(-1)[flat] = values
        except (ValueError, TypeError, IndexError, MemoryError) as error:
            name = tensor.values.name
            raise FormatError(f"the sparse tensor {name!r} cannot be read: {error}") from error
        return array

    def _external(self, tensor: onnx.TensorProto) -> NDArray[np.uint8]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, start = entries.get("location", ""), int(entries.get("offset", 0))
        length = (math.prod(tensor.dims) * _stored_bits(tensor) + 7) // 8
        if int(entries.get("length", length)) != length:
            raise FormatError(f"its shape needs {length} bytes, not {entries['length']}")
        if location not in self._files:
            self.paths.append(path := self._locate(location))
            refuse_pointer(path, f"its data, {location!r},")
            self._files[location] = _file_bytes(path, self._copy)
        data = self._files[location]
        if not 0 <= start <= data.size - length:
            raise FormatError(
                f"it lies at bytes {start} to {start + length} of {location!r}, "
                f"which has only {data.size}; the file may be cut"
            )
        raw = data[start : start + length]
        if checksum := entries.get("checksum"):
            self._verify(checksum.lower(), location, raw)
        return raw

    def _verify(self, checksum: str, location: str, raw: NDArray[np.uint8]) -> None:
        """The standard's checksum is the whole file's SHA-1. The tensor's own proves as much."""
        if location not in self._checksums:
            self._checksums[location] = _sha1(self._files[location])
        if checksum != self._checksums[location] and checksum != _sha1(raw):
            raise FormatError(f"its data, {location!r}, is corrupt: its SHA-1 checksum is wrong")

    def _locate(self, location: str) -> Path:
        """The file that `location` means, which must lie in the model's folder.

        A hub's cache makes the model and its data links into one folder of blobs, so the folder
        of the file that the model's path leads to counts as well.
        """
        if self._path is None:
            raise FormatError(
                f"its data is in the file {location!r}; pass the model's path, so it can be found"
            )
        # Windows paths know both separators, and drives too.
        written = PureWindowsPath(location)
        named = self._path.parent / location
        actual = Path(os.path.realpath(named))
        folders = (self._path.parent.resolve(), self._path.resolve().parent)
        if written.anchor or ".." in written.parts or not any(map(actual.is_relative_to, folders)):
            raise FormatError(f"its data, {location!r}, is outside the model's folder")
        if not actual.is_file():
            raise FormatError(f"its data should be in {named}, and there is no such file")
        return actual


def _stored_bits(tensor: onnx.TensorProto) -> int:
    dtype = dtype_name(tensor.data_type)
    packed = dtype in dtypes.ALL and dtype != "bool" and dtypes.bits(dtype) < 8
    element = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    return dtypes.bits(dtype) if packed else 8 * element.itemsize


def _decoded(tensor: onnx.TensorProto, raw: NDArray[np.uint8]) -> NDArray[Any]:
    """The elements in a tensor's raw data. Only those packed below a byte are copied."""
    if _stored_bits(tensor) >= 8:
        element = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        return raw.view(element).reshape(tuple(tensor.dims))
    fields = {"data_type": tensor.data_type, "dims": tensor.dims, "raw_data": raw.tobytes()}
    return numpy_helper.to_array(onnx.TensorProto(**fields))


def _sha1(data: NDArray[np.uint8]) -> str:
    return hashlib.sha1(data.data, usedforsecurity=False).hexdigest()


def _file_bytes(path: Path, copy: bool) -> NDArray[np.uint8]:
    if copy or path.stat().st_size < _SMALLEST_MAPPED_FILE:
        return np.fromfile(path, np.uint8)
    return np.asarray(np.memmap(path, np.uint8, mode="r"))
