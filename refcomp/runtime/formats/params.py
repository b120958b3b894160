"""Named tensors to and from TVM's params format, which `params_format` lays out."""

import io
import os
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from refcomp.errors import ArgumentError, FormatError
from refcomp.runtime.dlpack import as_array
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats import params_format
from refcomp.runtime.formats.git_lfs import refuse_pointer
from refcomp.runtime.formats.params_format import Tag, TensorHeader
from refcomp.runtime.formats.suffixes import warn_if_misnamed

Array = NDArray[Any]
_PACKED_BITS = 4


class _Origin(NamedTuple):
    """How a tensor was written in the file that it came from."""

    dtype: np.dtype[Any]
    tag: Tag
    packed: Array | None  # the data of a 4-bit tensor, whose second half means nothing


class Params(dict[str, Array]):
    """Arrays by name. It remembers how each was tagged, so saving it gives the same bytes back."""

    def __init__(self, *args: Any, **arrays: Array) -> None:
        super().__init__(*args, **arrays)
        self._dialect = "current"
        self._origins: dict[str, _Origin] = {}

    def copy(self) -> Self:
        duplicate = type(self)(self)
        vars(duplicate).update(vars(self))
        return duplicate


def save_param_dict(params: Mapping[str, Any], dialect: str | None = None) -> bytes:
    """The params file for a mapping of names to NumPy arrays or DLPack tensors.

    `dialect` is "current" or "legacy". Without it, a loaded tensor keeps the tag that it had.
    """
    return b"".join(encoded(params, dialect))


def save_param_dict_to_file(
    params: Mapping[str, Any], path: str | os.PathLike[str], dialect: str | None = None
) -> None:
    """`save_param_dict`, a tensor at a time, into a file that is replaced only on success."""
    warn_if_misnamed(path, "a params file", ".params")
    with atomic_write(path) as file:
        file.writelines(encoded(params, dialect))


def load_param_dict(data: Any, dialect: str = "current") -> Params:
    """The arrays in the bytes of a params file, as a dict.

    `dialect="legacy"` is for the float8 tensors of TVM 0.20 and earlier, whose tags were reused.
    """
    return _load(_as_bytes(data), dialect, "the data", copy=True)


def load_param_dict_from_file(path: str | os.PathLike[str], dialect: str = "current") -> Params:
    """`load_param_dict` for a file, which is read straight into the arrays."""
    refuse_pointer(path, source := os.fspath(path))
    with open(path, "rb") as file:
        if not file.seekable():
            return _load(_as_bytes(file.read()), dialect, source, copy=True)
        entries = _read_entries(file, dialect, source)
        return _assemble(((e, _read_data(file, e, source)) for e in entries), dialect, source)


def view_params(buffer: Any, source: str, dialect: str = "current") -> Params:
    """Arrays over the memory of `buffer`, such as `memoryview(mapped)[start:stop]`.

    The format has no padding, so they may be unaligned. `source` names the file in errors.
    """
    return _load(_as_bytes(buffer), dialect, source, copy=False)


def _read_entries(file: IO[bytes], dialect: str, source: str) -> list[TensorHeader]:
    """The tensors of an open file, without their data."""

    def read_at(offset: int, length: int) -> bytes:
        file.seek(offset)
        return file.read(length)

    return params_format.read_index(read_at, file.seek(0, io.SEEK_END), dialect, source)


def encoded(params: Mapping[str, Any], dialect: str | None = None) -> Iterator[memoryview]:
    """The file in pieces, for `writelines`. Contiguous arrays are not copied."""
    if not isinstance(params, Mapping):
        raise ArgumentError(f"params must map names to arrays, not be a {type(params).__name__}")
    origins = params._origins if isinstance(params, Params) else {}
    usual = params._dialect if isinstance(params, Params) else "current"
    tags = params_format.tags_of(usual if dialect is None else dialect)
    yield memoryview(params_format.file_header([_encode_name(name) for name in params]))
    for name, value in params.items():
        array, origin = _as_stored(name, value), origins.get(name)
        if origin and origin.dtype == array.dtype and dialect is None:
            tag = origin.tag
        elif array.dtype.name in tags:
            tag = tags[array.dtype.name]
        else:
            raise ArgumentError(
                f"the param {name!r} has dtype {array.dtype}, for which the {dialect or usual} "
                "dialect of the format has no tag; convert it with astype"
            )
        data = array.reshape(-1).view(np.uint8)
        if array.dtype == bool:
            data = np.minimum(data, 1)
        elif tag[1] == _PACKED_BITS:
            data = _pack(data, origin.packed if origin else None)
        yield memoryview(params_format.tensor_header(tag, array.shape, array.nbytes))
        yield data.data


def _encode_name(name: Any) -> bytes:
    try:
        spelt = str.encode(name)
    except (TypeError, UnicodeEncodeError):
        raise ArgumentError(f"the name of a param must be Unicode text, not {name!r}") from None
    if len(spelt) > params_format.LONGEST_NAME:
        raise ArgumentError(f"the name of a param is over {params_format.LONGEST_NAME} bytes long")
    return spelt


def _as_stored(name: str, value: Any) -> Array:
    """`value` as a little-endian array in row-major order."""
    if isinstance(value, bool | int | float):
        value = np.array(value)
    array = as_array(value, f"the param {name!r}")
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return array.astype(dtype, order="C", copy=False)


def _pack(nibbles: Array, original: Array | None) -> Array:
    """Two to a byte, the first in the high half, as TVM does. The size stays a byte for each."""
    if original is not None and np.array_equal(_unpack(original), nibbles):
        return original
    packed, first, second = np.zeros_like(nibbles), nibbles[::2], nibbles[1::2]
    packed[: len(first)] = first << 4
    packed[: len(second)] |= second & 0xF
    return packed


def _unpack(packed: Array) -> Array:
    used = packed[: (len(packed) + 1) // 2]
    return np.stack([used >> 4, used & 0xF], axis=1).reshape(-1)[: len(packed)]


def _as_bytes(data: Any) -> memoryview:
    try:
        return np.frombuffer(data, np.uint8).data
    except (TypeError, ValueError, BufferError):
        raise ArgumentError(
            f"expected the bytes of a params file, not a {type(data).__name__}; "
            "for a path, use load_param_dict_from_file"
        ) from None


def _load(data: memoryview, dialect: str, source: str, copy: bool) -> Params:
    entries = params_format.read_index(lambda at, n: data[at : at + n], len(data), dialect, source)
    pairs = ((e, np.array(data[e.offset : e.offset + e.nbytes], copy=copy)) for e in entries)
    return _assemble(pairs, dialect, source)


def _read_data(file: io.BufferedReader, entry: TensorHeader, source: str) -> Array:
    data = np.empty(entry.nbytes, np.uint8)
    file.seek(entry.offset)
    if file.readinto(data.data) != entry.nbytes:
        raise FormatError(f"{source} was cut while the tensor {entry.name!r} was being read")
    return data


def _assemble(tensors: Iterator[tuple[TensorHeader, Array]], dialect: str, source: str) -> Params:
    params = Params()
    params._dialect = dialect
    for entry, data in tensors:
        if entry.dtype == bool and data.max(initial=0) > 1:
            raise FormatError(
                f"the tensor {entry.name!r} in {source} is tagged as bool, but holds other bytes "
                'than 0 and 1; if it is float8 from TVM 0.20 or earlier, use the "legacy" dialect'
            )
        packed = data if entry.tag[1] == _PACKED_BITS else None
        values = data if packed is None else _unpack(packed)
        params[entry.name] = values.view(entry.dtype).reshape(entry.shape)
        params._origins[entry.name] = _Origin(entry.dtype, entry.tag, packed)
    return params
