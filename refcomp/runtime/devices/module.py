"""What `build` returns for a GPU."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from refcomp.errors import UnsupportedError
from refcomp.ir.dtypes import to_numpy
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Function
from refcomp.runtime.arguments import Bound, Signature
from refcomp.runtime.devices.arrays import DeviceArray
from refcomp.runtime.devices.device import Device
from refcomp.runtime.devices.programs import DeviceFunction
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.kernel import raise_failure
from refcomp.runtime.module import Module, Sources
from refcomp.runtime.storage import Pointer


class DeviceModule(Module):
    """A function that runs on a device. The first of `sources` is its program.

    `open_device` is called only when the program must be compiled.
    """

    def __init__(
        self, function: Function, sources: Sources, open_device: Callable[[], Device]
    ) -> None:
        super().__init__(function, self._launch, sources)
        self._open_device, self._bind = open_device, _DeviceSignature(function, open_device).bind

    @cached_property
    def compiled(self) -> DeviceFunction:
        return DeviceFunction(self.get_source(), self._open_device())

    def save(self, file_name: FilePath, fmt: str = "") -> None:
        """Write a form of its source, such as ".cl" or ".ptx". `fmt` stands in for the suffix."""
        text = self.get_source(fmt or Path(file_name).suffix.removeprefix("."))
        with atomic_write(file_name) as file:
            file.write(text.encode())

    def export_library(self, file_name: Any, fcompile: Any = None, **options: Any) -> None:
        """A library holds only code for a CPU, so this is refused."""
        raise UnsupportedError("a module for a GPU cannot be exported; `save` writes its source")

    @cached_property
    def _constants(self) -> list[Pointer]:
        return [
            self.compiled.device.holding(np.require(array, to_numpy(buffer.dtype), "C"))
            for buffer, array in self.function.constants
        ]

    def _launch(self, bound: Bound) -> None:
        function, device, program = self.function, self.compiled.device, self.compiled.program
        arguments = []
        for param, slot, value in zip(function.params, program.signature, bound.values):  # noqa: B905
            if isinstance(param, Var):  # a narrow type travels as its bits
                held = np.array(value, to_numpy(param.dtype)).view(to_numpy(slot))
                arguments.append(held.item())
            else:
                is_there = isinstance(value, DeviceArray)
                arguments.append(value.pointer if is_there else device.holding(value))
        failure = self.compiled([*arguments, *self._constants, *bound.sizes.values()])
        device.finish()
        if failure:
            raise_failure(failure, program.messages)
        for param, value, pointer in zip(function.params, bound.values, arguments, strict=True):
            if param in function.outputs and isinstance(value, np.ndarray):
                device.download(value, pointer)


class _DeviceSignature(Signature):
    """Takes the device's own arrays, besides those of the host."""

    def __init__(self, function: Function, open_device: Callable[[], Device]) -> None:
        super().__init__(function)
        self._open_device = open_device

    def adopt(self, value: Any, position: int) -> Any:
        return self._open_device().adopt(value) or super().adopt(value, position)
