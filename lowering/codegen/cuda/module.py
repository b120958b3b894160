"""What `build` returns for the target "cuda"."""

import warnings
from collections.abc import Callable
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from refcomp.errors import UnsupportedError
from refcomp.ir.dtypes import to_numpy
from refcomp.ir.statements import Buffer, Function
from refcomp.lowering.codegen.cuda.arrays import DeviceArray, DeviceSignature
from refcomp.lowering.codegen.cuda.ptx import compile_ptx
from refcomp.lowering.codegen.cuda.source import CudaSource, generate
from refcomp.lowering.target import Target
from refcomp.runtime.arguments import Bound
from refcomp.runtime.files import atomic_write
from refcomp.runtime.kernel import raise_failure
from refcomp.runtime.module import Module

_ARCHITECTURE = "sm_90"  # of PTX, unless the target names another


class CudaModule(Module):
    """A function that runs on a GPU. Its source is "py", the default, or "ptx"."""

    def __init__(self, function: Function, source: CudaSource, ptx: Callable[[], str]) -> None:
        sources = {"py": lambda: source.text, "ptx": ptx}
        super().__init__(function, _Launcher(function, source).run, sources)
        self._bind = DeviceSignature(function).bind

    def save(self, file_name: Any, fmt: str = "") -> None:
        """Write the code as ".ptx" or ".py". `fmt` stands in for the suffix."""
        text = self.get_source(fmt or Path(file_name).suffix.removeprefix("."))
        with atomic_write(file_name) as file:
            file.write(text.encode())

    def export_library(self, file_name: Any, fcompile: Any = None, **options: Any) -> None:
        """A library holds only code for a CPU, so this is refused."""
        raise UnsupportedError('a module for a GPU cannot be exported; save("name.ptx") writes it')


def build_cuda(function: Function, target: Target, strict: bool, args: object = None) -> Module:
    """Generate the source. Numba compiles each kernel when it is first launched."""
    source = generate(function, strict)
    architecture = target.cpu if target.cpu.startswith("sm_") else _ARCHITECTURE
    ptx = cache(lambda: compile_ptx(source, architecture))
    module = CudaModule(function, source, ptx)
    module.import_module(CudaModule(function, source, ptx))  # where classic TVM keeps device code
    return module


def has_gpu() -> bool:
    """Whether a module for the target "cuda" can run here, on a GPU or on the simulator."""
    if find_spec("numba_cuda") is None:
        return False
    from refcomp.lowering.codegen.cuda.device import cuda

    return bool(cuda.is_available())


class _Launcher:
    def __init__(self, function: Function, source: CudaSource) -> None:
        self.function, self.source = function, source

    @cached_property
    def entry(self) -> Callable[..., int]:
        from refcomp.lowering.codegen.cuda.device import cuda

        if not cuda.is_available():
            raise UnsupportedError(
                f"there is no GPU to run {self.function.name} on. Build it for the target "
                '"interp", or start Python with NUMBA_ENABLE_CUDASIM=1 for the simulator'
            )
        return self.source.namespace()[self.source.entry]

    @cached_property
    def constants(self) -> list[Any]:
        return [_on_device(array, buffer) for buffer, array in self.source.function.constants]

    @cached_property
    def no_failure(self) -> Any:
        """The status of a function that has no way to fail, which all its calls can share."""
        return _new_status()

    def run(self, bound: Bound) -> None:
        from refcomp.lowering.codegen.cuda.device import cuda

        entry, stored = self.entry, self.source.function
        values = [
            _on_device(value, held) if isinstance(held, Buffer) else _scalar(value, given, held)
            for value, given, held in zip(
                bound.values, self.function.params, stored.params, strict=True
            )
        ]
        status = _new_status() if self.source.messages else self.no_failure
        with warnings.catch_warnings():
            # The simulator's NumPy warns of overflows, and Numba of launches that are small.
            warnings.simplefilter("ignore")
            failure = entry(status, *values, *self.constants, *bound.sizes.values())
        cuda.synchronize()
        if failure:
            raise_failure(int(failure), self.source.messages)
        for value, held, result in zip(bound.values, stored.params, values, strict=True):
            if held in stored.outputs and isinstance(value, np.ndarray) and value.size:
                result.copy_to_host(_flat(value, held.dtype))


def _new_status() -> Any:
    from refcomp.lowering.codegen.cuda.device import cuda

    return cuda.to_device(np.zeros(1, np.int32))


def _flat(array: Any, dtype: str) -> Any:
    return array.reshape(-1).view(to_numpy(dtype))


def _on_device(array: Any, buffer: Buffer) -> Any:
    from refcomp.lowering.codegen.cuda.device import cuda

    if isinstance(array, DeviceArray):
        return array.flat(to_numpy(buffer.dtype))
    return cuda.to_device(_flat(np.ascontiguousarray(array), buffer.dtype))


def _scalar(value: Any, given: Any, held: Any) -> Any:
    """A number as a kernel takes it: a narrow type travels as its bits."""
    return np.array(value, to_numpy(given.dtype)).view(to_numpy(held.dtype))[()]
