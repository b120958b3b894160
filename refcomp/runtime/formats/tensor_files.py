"""Named arrays in the three usual kinds of file: .params, .npz and .safetensors."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from refcomp.errors import ArgumentError, FormatError, UnsupportedError
from refcomp.runtime import system
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.git_lfs import refuse_pointer
from refcomp.runtime.formats.params import (
    Array,
    load_param_dict_from_file,
    save_param_dict_to_file,
    view_params,
)
from refcomp.runtime.formats.suffixes import suffix_of, warn_if_misnamed

SUFFIXES = (".params", ".npz", ".safetensors")
_SAFETENSORS_DTYPES = {
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64", "F8_E8M0": "float8_e8m0fnu"},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz"},
    **{"F8_E5M2": "float8_e5m2", "F8_E5M2FNUZ": "float8_e5m2fnuz"},
}
# What zipfile and NumPy raise between them for a damaged archive. NumPy allocates whatever size a
# header declares before it reads any data.
_NPZ_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError),
    *(ValueError, TypeError, EOFError, OSError, RuntimeError, OverflowError, MemoryError),
)


def load_tensors(path: Path, dialect: str = "current") -> dict[str, Array]:
    """The arrays in a file, by its suffix. One with any other suffix is read as .params."""
    refuse_pointer(path, str(path))
    match suffix_of(path):
        case ".npz":
            return load_npz(path)
        case ".safetensors":
            return _load_safetensors(path)
    if path.stat().st_size:  # mapped, so that listing a large file reads little of it
        with open(path, "rb") as file:
            return view_params(memoryview(system.mapped(file)), str(path), dialect)
    return load_param_dict_from_file(path, dialect)


def save_tensors(
    arrays: Mapping[str, Array], path: Path, dialect: str | None = None, usual: str = ""
) -> None:
    """Write the kind of file that the suffix names. A dtype that it cannot hold is refused.

    `usual` is the suffix that stands in for any other.
    """
    match suffix_of(path) if suffix_of(path) in SUFFIXES else usual:
        case ".npz":
            warn_if_misnamed(path, "an .npz file", ".npz", ".zip")
            save_npz(arrays, path)
        case ".safetensors":
            _save_safetensors(arrays, path)
        case ".params":
            save_param_dict_to_file(arrays, path, dialect)
        case _:
            raise ArgumentError(f"the name {path} must end in one of {', '.join(SUFFIXES)}")


def load_npz(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays in an .npz file. Pickled objects are refused."""
    refuse_pointer(path, os.fspath(path))
    arrays = {}
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                for name in archive.namelist():
                    with archive.open(name) as member:
                        arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                        member.read()  # the checksum is verified at the end
        except _NPZ_FAULTS as error:
            raise FormatError(f"{path} is not a whole .npz file of numbers: {error}") from error
    return arrays


def save_npz(arrays: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    """As `np.savez`, but any name will do, "file" too, and equal arrays give equal bytes."""
    for name, array in arrays.items():
        if array.dtype.type.__module__ != "numpy":
            raise ArgumentError(
                f"an .npz file would forget that {name!r} is {array.dtype}; "
                "use .params or .safetensors"
            )
        if "\0" in name:
            raise ArgumentError(f"an .npz file cannot hold the name {name!r}")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _safetensors() -> Any:
    try:
        import safetensors.numpy
    except ImportError:
        raise UnsupportedError(
            ".safetensors files need the package safetensors: pip install safetensors"
        ) from None
    return safetensors


def _load_safetensors(path: Path) -> dict[str, Array]:
    library, arrays = _safetensors(), {}
    try:  # Its own NumPy loader knows neither bfloat16 nor float8.
        for name, tensor in sorted(library.deserialize(path.read_bytes())):
            if tensor["dtype"] not in _SAFETENSORS_DTYPES:
                raise UnsupportedError(f"{name!r} in {path} has the packed dtype {tensor['dtype']}")
            flat = np.frombuffer(tensor["data"], _SAFETENSORS_DTYPES[tensor["dtype"]])
            arrays[name] = flat.reshape(tensor["shape"])
    except (library.SafetensorError, ValueError) as error:
        raise FormatError(f"{path} is not a whole .safetensors file: {error}") from error
    return arrays


def _save_safetensors(arrays: Mapping[str, Array], path: Path) -> None:
    for name, array in arrays.items():
        if array.dtype.name not in _SAFETENSORS_DTYPES.values() or name == "__metadata__":
            raise ArgumentError(f"a .safetensors file cannot hold {name!r}, of {array.dtype}")
    # The library copies memory as it lies, whatever the strides.
    data = _safetensors().numpy.save({n: np.asarray(a, order="C") for n, a in arrays.items()})
    with atomic_write(path) as file:
        file.write(data)
