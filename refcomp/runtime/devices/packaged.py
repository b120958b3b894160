"""A model's OpenCL programs in a package: their source, and binaries for one device."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from refcomp.runtime.devices.device import Device
from refcomp.runtime.devices.opencl import OpenCL, open_device
from refcomp.runtime.devices.programs import DeviceFunction, functions_of
from refcomp.runtime.formats.archives import Archive
from refcomp.runtime.formats.documents import reading, typed
from refcomp.runtime.plans import Plan


@dataclass(frozen=True)
class PackagedPrograms:
    """Both are by symbol. `identity` is that of the device, or "" if there are no binaries."""

    sources: Mapping[str, str]
    binaries: Mapping[str, bytes]
    identity: str

    @classmethod
    def compiled(cls, plan: Plan, kernels: Mapping[str, bytes], device: Device | None) -> Self:
        """`device` is the one here, or None."""
        sources = {symbol: code.decode() for symbol, code in kernels.items()}
        if not isinstance(device, OpenCL):
            return cls(sources, {}, "")
        functions = functions_of(plan, sources, device)  # which says what the device lacks
        binaries = {s: device.binary(sources[s]) for s, f in functions.items() if f.program.kernels}
        return cls(sources, binaries, device.identity)

    def members(self) -> dict[str, bytes]:
        return {
            **{f"kernels/{symbol}.cl": text.encode() for symbol, text in self.sources.items()},
            **{f"kernels/{symbol}.bin": binary for symbol, binary in self.binaries.items()},
        }

    @classmethod
    def from_archive(cls, archive: Archive, symbols: Iterable[str]) -> Self:
        with reading("the package"):
            sources = {s: bytes(archive[f"kernels/{s}.cl"]).decode() for s in symbols}
            stored = {s: archive.members.get(f"kernels/{s}.bin") for s in sources}
            binaries = {symbol: bytes(data) for symbol, data in stored.items() if data is not None}
            return cls(sources, binaries, typed(archive.manifest["opencl"], str))

    def loaded(self, plan: Plan) -> dict[str, DeviceFunction]:
        """Any other device, or the same with another driver, compiles the source."""
        device = open_device()
        for symbol in self.binaries if self.identity == device.identity else ():
            device.offer(self.sources[symbol], self.binaries[symbol])
        return functions_of(plan, self.sources, device)
