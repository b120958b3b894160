"""A package: a compiled model in one tar file, which runs with neither Numba nor onnx."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from refcomp.errors import FormatError
from refcomp.runtime import pool
from refcomp.runtime.aligned_arrays import ALIGNMENT
from refcomp.runtime.devices.packaged import PackagedPrograms
from refcomp.runtime.executor import Code
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats import params_format
from refcomp.runtime.formats.archives import FilePath, opening, read_archive, write_archive
from refcomp.runtime.formats.cpu_requirements import Requirements
from refcomp.runtime.formats.documents import reading
from refcomp.runtime.formats.params import save_param_dict, view_params
from refcomp.runtime.formats.plan_text import from_text, to_text
from refcomp.runtime.formats.suffixes import warn_if_misnamed
from refcomp.runtime.graph_executor import Array, GraphExecutor, private_copy
from refcomp.runtime.object_loader import Library
from refcomp.runtime.params_identity import ParamsIdentity
from refcomp.runtime.plans import Plan

_PLANS = {1: "mod.json", 2: "plan.json", 3: "plan.json"}  # by the version
_PARAMS, _RUNTIME = "mod.params", "runtime.o"
_FILLER = "padding before "
_SMALLEST_MAPPED_PARAMS, _SMALLEST_MAPPED_TENSOR = 16 << 20, 64 << 10  # in bytes


def write_package(
    path: FilePath,
    plan: Plan,
    kernels: Mapping[str, bytes] | PackagedPrograms,
    params: Mapping[str, Array],
    requirements: Requirements,
    identity: ParamsIdentity,
) -> None:
    """`kernels` has the object code of each symbol. `params` may be only some of the plan's."""
    version, text = to_text(plan)
    members = {
        _PLANS[version]: text.encode(),
        _PARAMS: save_param_dict(_padded(params)),
    }
    fields: dict[str, Any] = {"requirements": asdict(requirements), "params": asdict(identity)}
    if isinstance(kernels, PackagedPrograms):
        members |= kernels.members()
        fields["opencl"] = kernels.identity
    else:
        members[_RUNTIME] = pool.object_code(requirements.triple, standalone=True)
        members |= {_kernel_member(symbol): code for symbol, code in kernels.items()}
    write_archive(path, "package", members, version=version, **fields)


def _kernel_member(symbol: str) -> str:
    return f"kernels/{symbol}.o"


class Package:
    """The compiled model at `path`. It is executable code: open only what you would run.

    Opening verifies the checksums, on any machine. The code is loaded by the first `executor`.
    `inputs` and `outputs` give each name's `dtype` and `shape`, in which an open size is no int,
    and prints as its name or its formula. `params` has the stored weights. `state` has each
    input that an executor keeps between runs, with the output that replaces it.
    Large weights are mapped from the file, so replace it by renaming, and never write into it.
    With `copy` they are read into memory instead, and the file may then change.
    """

    def __init__(self, path: FilePath, *, copy: bool = False) -> None:
        with opening(path):
            self.path = Path(path).absolute()
            archive = read_archive(path, "package")
            with reading("the manifest"):
                self.requirements = Requirements.from_document(archive.manifest["requirements"])
                stated = archive.manifest.get("params")  # which release 0.1 did not write
                self.identity = ParamsIdentity.from_document(stated) if stated else ParamsIdentity()
            self._manifest = archive.manifest
            version = archive.manifest["version"]
            self.plan = from_text(version, bytes(archive[_PLANS[version]]))
            symbols = dict.fromkeys(call.symbol for call in self.plan.calls)
            self._kernels: dict[str, bytes] | PackagedPrograms = (
                PackagedPrograms.from_archive(archive, symbols)
                if "opencl" in archive.manifest
                else {symbol: bytes(archive[_kernel_member(symbol)]) for symbol in symbols}
            )
            self.params = _fitting(view_params(archive[_PARAMS], _PARAMS), self.plan, copy)
        self.inputs = {entry.name: entry for entry in self.plan.inputs}
        self.outputs = {entry.name: entry for entry, _ in self.plan.outputs}
        self.state = {s.entry.name: self.plan.outputs[s.output].entry.name for s in self.plan.state}
        self._code: Code | None = None

    def executor(self, params: Any = None) -> GraphExecutor:
        """A new executor, which shares the package's params, and is given any other `params`."""
        self._code = self._code or self._loaded()
        executor = GraphExecutor(self.plan, self._code, self.params, self.path, self.identity)
        executor.load_params(params)
        return executor

    def _loaded(self) -> Code:
        if isinstance(self._kernels, PackagedPrograms):  # which need nothing of the CPU
            with opening(self.path):
                return self._kernels.loaded(self.plan).__getitem__
        self.requirements.check(str(self.path))
        with opening(self.path):
            return Library(self._kernels.values(), self._kernels).address

    def save(self, path: FilePath) -> None:
        """Copy the package's file to `path`."""
        with opening(self.path):
            if read_archive(self.path, "package").manifest != self._manifest:
                raise FormatError("another package has replaced this one since it was opened")
        warn_if_misnamed(path, "a package", ".tar")
        with open(self.path, "rb") as source, atomic_write(path) as file:
            shutil.copyfileobj(source, file)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_code": None}  # another process loads the code for itself

    def __repr__(self) -> str:
        return f"<Package {self.path}: {', '.join(self.inputs)} -> {', '.join(self.outputs)}>"


def _mapped(params: Mapping[str, Array]) -> set[str]:
    """The tensors that are worth using where they lie in the file. A copy is safer, but slower."""
    if sum(array.nbytes for array in params.values()) < _SMALLEST_MAPPED_PARAMS:
        return set()
    return {name for name, array in params.items() if array.nbytes >= _SMALLEST_MAPPED_TENSOR}


def _padded(params: Mapping[str, Array]) -> dict[str, Array]:
    """`params`, with a filler before each tensor that will be mapped, to put it on a cache line.

    The params format has no padding of its own, and a tar puts each member on a round offset.
    """
    padded, mapped = {}, _mapped(params)
    for name, array in params.items():
        if name in mapped:
            padded[f"{_FILLER}{name}"] = np.zeros(0, np.uint8)
        padded[name] = array
    position, filler = len(params_format.file_header([name.encode() for name in padded])), None
    for name, array in padded.items():
        position += len(params_format.tensor_header((0, 0), array.shape, 0))
        if filler:
            padded[filler] = np.zeros(-position % ALIGNMENT, np.uint8)
            position += padded[filler].size
        position, filler = position + array.nbytes, None if name in params else name
    return padded


def _fitting(stored: Mapping[str, Array], plan: Plan, copy: bool) -> dict[str, Array]:
    expected = {entry.name: (entry.dtype, entry.shape) for entry in plan.params}
    params = {name: array for name, array in stored.items() if not name.startswith(_FILLER)}
    mapped = () if copy else _mapped(params)
    for name, array in params.items():
        if expected.get(name) != (array.dtype.name, array.shape):
            raise FormatError(f"the tensor {name!r} in {_PARAMS} is not as the plan describes it")
        if name not in mapped or array.ctypes.data % ALIGNMENT:
            params[name] = private_copy(array)
        params[name].flags.writeable = False
    return params
