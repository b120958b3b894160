"""What compiled code needs of a CPU, so that it can be refused before it meets the wrong one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from refcomp.errors import UnsupportedError
from refcomp.runtime import host
from refcomp.runtime.cpus import CPUS
from refcomp.runtime.formats.documents import listed, typed


@dataclass(frozen=True)
class Requirements:
    """The triple and the CPU that code was compiled for, and the features that it may use."""

    triple: str
    cpu: str
    features: tuple[str, ...]

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        names = (typed(document[key], str) for key in ("triple", "cpu"))
        return cls(*names, listed(document["features"], str))  # type: ignore[call-arg, arg-type]

    def check(self, what: str) -> None:
        """Raise UnsupportedError unless this machine can run the code."""
        if host.platform_of(self.triple) != host.platform_of(host.triple()):
            raise UnsupportedError(
                f"{what} was compiled for {self.triple}, and this machine is {host.triple()}"
            )
        # Not every feature can be detected. For those, the model of the CPU is the evidence.
        present = dict.fromkeys(("neon", *CPUS.get(host.cpu(), ())), True)  # any aarch64 has neon
        present |= {feature[1:]: feature[0] == "+" for feature in host.features()}
        same_model = self.cpu == host.cpu()
        if lacking := [name for name in self.features if not present.get(name, same_model)]:
            raise UnsupportedError(
                f"{what} was compiled for the CPU {self.cpu}, and this one ({host.cpu()}) lacks "
                f"{', '.join(lacking)}; compile it here, or for the target "
                f"'llvm -mcpu=generic'"
            )
