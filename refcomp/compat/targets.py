"""Targets and devices. All arrays live in the host's memory, so a device is only a label."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

from refcomp.compat.import_hook import Partial
from refcomp.errors import UnsupportedError
from refcomp.lowering import target as native
from refcomp.lowering.target_kinds import KINDS

_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4}  # DLPack's numbers
_DEVICES = {
    **dict.fromkeys((*KINDS, "llvm", "cpu", "stackvm"), "cpu"),
    **dict.fromkeys(("cuda", "gpu", "nvptx"), "cuda"),
    **dict.fromkeys(("opencl", "cl"), "opencl"),
}
_entered: ContextVar[tuple["Target", ...]] = ContextVar("targets", default=())


class Target(Partial):
    """A target as TVM writes it: a string, or a dict of its kind and options."""

    max_num_threads, thread_warp_size = 1024, 32

    def __init__(self, target: Any = "llvm", host: Any = None) -> None:
        if isinstance(target, Mapping):
            options = {k: v for k, v in target.items() if k not in ("kind", "host")}
            words = [
                f"-{k}={','.join(v) if isinstance(v, list) else v}" for k, v in options.items()
            ]
            target, host = " ".join([target["kind"], *words]), host or target.get("host")
        self._text, self.host = str(target), host and Target(host)
        self.target_name = _kind(self._text)
        self.kind = SimpleNamespace(name=self.target_name)
        self.keys = [_DEVICES.get(self.target_name, self.target_name)]

    @property
    def mcpu(self) -> str:
        return self.resolved().cpu

    def resolved(self) -> native.Target:
        """refcomp's target. One is refused only now: scripts name some that they never use."""
        if not enabled(self):
            raise UnsupportedError(
                f"the target {self.target_name} is not covered by refcomp.compat; "
                "the targets are llvm, c, cuda and opencl"
            )
        kind = {"stackvm": "llvm", "nvptx": "cuda"}.get(self.target_name, self.target_name)
        return native.Target.parse(self._text.replace(self.target_name, kind, 1))

    @staticmethod
    def current(allow_none: bool = True) -> "Target | None":
        """The target of the innermost `with`."""
        return (_entered.get() or (None,))[-1]

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return self._text


current_target = Target.current


def resolve(target: Any) -> native.Target:
    """refcomp's target for a script's argument, where None means the current one."""
    return Target(target or Target.current() or "llvm").resolved()


def cuda_target(model: str = "unknown", arch: str | None = None, options: Any = None) -> Target:
    return Target(f"cuda -arch={arch}" if arch else "cuda")


def _kind(target: Any) -> str:
    return (str(target).split() or [""])[0]


def enabled(target: Any) -> bool:
    """Whether a script can use the target. That of a GPU falls back on the CPU."""
    return _kind(target) in _DEVICES


@dataclass(frozen=True)
class Device(Partial):
    name: str = "cpu"
    device_id: int = 0

    @property
    def device_type(self) -> int:
        return _DEVICE_TYPES.get(self.name, 0)

    @property
    def exist(self) -> bool:
        return self.name in _DEVICE_TYPES

    def sync(self) -> None:
        """Every call has ended by the time that it returns."""

    def __repr__(self) -> str:
        return f"{self.name}({self.device_id})"


def device(dev_type: Any, dev_id: int = 0) -> Device:
    """`dev_type` is a name, DLPack's number, or a whole target."""
    if isinstance(dev_type, Device):
        return dev_type
    name = next((k for k, number in _DEVICE_TYPES.items() if number == dev_type), _kind(dev_type))
    return Device(_DEVICES.get(name, name), dev_id)


def cpu(dev_id: int = 0) -> Device:
    return Device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    return Device("cuda", dev_id)


def opencl(dev_id: int = 0) -> Device:
    return Device("opencl", dev_id)
