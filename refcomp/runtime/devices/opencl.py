"""An OpenCL device, through pyopencl. Compiled programs are cached by device and driver."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

from numpy import int64
from numpy.typing import NDArray

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.runtime import cache as kernel_cache
from refcomp.runtime.devices.arrays import DeviceArray
from refcomp.runtime.devices.device import (
    EXACT_DIVISION,
    FLOAT64,
    INT64,
    SUBNORMALS,
    CompiledKernel,
    Device,
    Limits,
)
from refcomp.runtime.kernel import Kernel
from refcomp.runtime.storage import Pointer, bytes_in

_opening = threading.Lock()


def opencl_queue() -> Any:
    """The target opencl's `pyopencl.CommandQueue`. An array made with it is used where it lies."""
    return open_device().queue


def open_device() -> "OpenCL":
    """The device that PYOPENCL_CTX names, or else the first GPU, or else the first of any kind."""
    with _opening:
        device = _opened()
    device.check_process()
    return device


@cache
def _opened() -> "OpenCL":
    if find_spec("pyopencl") is None:
        raise UnsupportedError("the target opencl needs pyopencl: pip install 'refcomp[opencl]'")
    import pyopencl as cl

    found = []
    if chosen := os.environ.get("PYOPENCL_CTX"):
        try:
            return OpenCL(cl, cl.choose_devices(interactive=False)[0])
        except (cl.Error, RuntimeError) as error:
            raise ArgumentError(f"PYOPENCL_CTX={chosen} names no OpenCL device: {error}") from None
    with suppress(cl.Error):  # which is how the loader says that there is none
        found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    if not found:
        raise UnsupportedError(
            "there is no OpenCL device. Install your GPU's driver, or PoCL, which runs on the CPU"
        )
    return OpenCL(cl, max(found, key=lambda device: bool(device.type & cl.device_type.GPU)))


class OpenCL(Device):
    """`cl` is the module pyopencl. `identity` has all that decides whether a binary fits."""

    def __init__(self, cl: Any, device: Any) -> None:
        self._cl, self._device, self._process = cl, device, os.getpid()
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self._lock = threading.Lock()
        self._offered: dict[str, bytes] = {}
        self.name = device.name.strip()
        self.identity = f"{self.name}; {device.platform.version}; driver {device.driver_version}"
        sizes = tuple(device.max_work_item_sizes[:3])
        self.limits = Limits(
            self.name,
            device.max_work_group_size,
            (*((2**device.address_bits - 1) // size for size in sizes), *sizes),
            device.local_mem_size,
            device.max_parameter_size,
            pointer_bytes=16,  # with its offset
        )
        extensions, floats = device.extensions.split(), device.single_fp_config
        has = {
            FLOAT64: "cl_khr_fp64" in extensions,
            INT64: device.profile == "FULL_PROFILE" or "cles_khr_int64" in extensions,
            SUBNORMALS: floats & cl.device_fp_config.DENORM,
            EXACT_DIVISION: floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
        }
        self.lacks = frozenset(feature for feature, is_there in has.items() if not is_there)
        self._options = ["-w"] + ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(
            has[EXACT_DIVISION]
        )

    def check_process(self) -> None:
        """A driver's threads do not survive a fork, so the child would wait for ever."""
        if os.getpid() != self._process:
            raise UnsupportedError(
                'OpenCL does not work after a fork; use the start method "spawn"'
            )

    def allocate(self, size: int) -> Pointer:
        if size > (most := self._device.max_mem_alloc_size):
            raise MemoryError(f"a buffer needs {size:,} bytes, and {self.name} allows {most:,}")
        with self._driver("allocate memory"):
            flags = self._cl.mem_flags.READ_WRITE
            return Pointer(self._cl.Buffer(self.context, flags, max(size, 8)))  # none may be empty

    def upload(self, target: Pointer, array: NDArray[Any]) -> None:
        if array.size:
            self._enqueue_copy(target.buffer, bytes_in(array), dst_offset=target.offset)

    def download(self, array: NDArray[Any], source: Pointer) -> None:
        if array.size:
            self._enqueue_copy(bytes_in(array), source.buffer, src_offset=source.offset)

    def copy(self, target: Pointer, source: Pointer, size: int) -> None:
        if size and target != source:
            offsets = {"src_offset": source.offset, "dst_offset": target.offset}
            self._enqueue_copy(target.buffer, source.buffer, byte_count=size, **offsets)

    def _enqueue_copy(self, target: Any, source: Any, **options: int) -> None:
        with self._driver("copy"):
            self._cl.enqueue_copy(self.queue, target, source, **options)

    def finish(self) -> None:
        with self._driver("finish its work"):
            self.queue.finish()

    def adopt(self, value: Any) -> DeviceArray | None:
        arrays: Any = sys.modules.get("pyopencl.array")  # whoever has one has imported it
        if arrays is None or not isinstance(value, arrays.Array):
            return None
        if value.context != self.context:
            raise ArgumentError("an array of pyopencl must be made with refcomp.opencl_queue()")
        value.finish()
        pointer = Pointer(value.base_data, value.offset) if value.size else self.allocate(0)
        address = (pointer.buffer.int_ptr << 64) + pointer.offset  # a range for each buffer
        return DeviceArray(self, pointer, address, value.dtype, value.shape, value.strides)

    def compile(self, text: str, kernels: Mapping[str, Sequence[str]]) -> dict[str, CompiledKernel]:
        if not kernels:
            return {}
        with self._driver("compile a program"):
            program = self._from_cache(text) or self._from_source(text)
            info = self._cl.kernel_work_group_info.WORK_GROUP_SIZE
            found = {name: self._cl.Kernel(program, name) for name in kernels}
            sizes = {n: k.get_work_group_info(info, self._device) for n, k in found.items()}
        return {
            name: CompiledKernel(partial(self._launch, found[name]), sizes[name])
            for name in kernels
        }

    def binary(self, text: str) -> bytes:
        """What the driver compiles `text` to."""
        with self._driver("compile a program"):
            stored = kernel_cache.get(self._key(text))
            return stored.code if stored else bytes(self._from_source(text).binaries[0])

    def offer(self, text: str, binary: bytes) -> None:
        """Use `binary` for `text`. It must come from a device of the same `identity`."""
        self._offered[self._key(text)] = binary

    def _key(self, text: str) -> str:
        return hashlib.sha256(ascii((self.identity, self._options, text)).encode()).hexdigest()

    def _from_cache(self, text: str) -> Any:
        stored = kernel_cache.get(key := self._key(text))
        if binary := self._offered.pop(key, stored and stored.code):
            with suppress(self._cl.Error):  # the source is there to fall back on
                return self._cl.Program(self.context, [self._device], [binary]).build(self._options)
        return None

    def _from_source(self, text: str) -> Any:
        program = self._cl.Program(self.context, text).build(self._options, cache_dir=False)
        kernel_cache.put(self._key(text), Kernel(bytes(program.binaries[0]), "", (), ()))
        return program

    @contextmanager
    def _driver(self, action: str) -> Iterator[None]:
        """Stands around calls of the driver, which take turns: a kernel holds its arguments."""
        self.check_process()
        try:
            with self._lock:
                yield
        except self._cl.MemoryError as error:
            raise MemoryError(f"{self.name} has no memory left to {action}: {error}") from None
        except self._cl.Error as error:
            raise UnsupportedError(f"{self.name} could not {action}: {error!s:.2000}") from None

    def _launch(self, kernel: Any, extents: Sequence[int], arguments: Sequence[Any]) -> None:
        """A pointer is two arguments, since a part of a buffer can start only at coarse steps."""
        flat = []
        for each in arguments:
            flat += [each.buffer, int64(each.offset)] if isinstance(each, Pointer) else [each]
        blocks, threads = extents[:3], tuple(extents[3:])
        whole = tuple(count * each for count, each in zip(blocks, threads, strict=True))
        with self._driver("launch a kernel"):
            for position, argument in enumerate(flat):
                kernel.set_arg(position, argument)
            self._cl.enqueue_nd_range_kernel(self.queue, kernel, whole, threads)
