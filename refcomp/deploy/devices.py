"""Where a library's runner runs: on this machine, under QEMU, or over ssh or adb.

A remote device needs only a POSIX shell. Each word of a command is quoted for it.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from refcomp.deploy.abis import ABIS
from refcomp.deploy.downloads import sha256_of
from refcomp.deploy.linking import RUNNER
from refcomp.deploy.model_code import ModelCode
from refcomp.errors import ArgumentError, RefcompError, UnsupportedError
from refcomp.ir.dtypes import to_numpy
from refcomp.oracle.scalars import Array
from refcomp.runtime.system import split_command

_MARK = b"refcomp results:"
_CONNECT_SECONDS = 10
# By what `uname -m` says, or Android's list of ABIs.
_ARCHITECTURES = {"arm64": "aarch64", "amd64": "x86_64", "armv7l": "arm", "armv8l": "arm"}
_ARCHITECTURES |= {name: abi.architecture for name, abi in ABIS.items()}


class Unreachable(RefcompError):
    """The fault is the connection's, and no model's."""


class Results(NamedTuple):
    """The outputs of each model, and a row of their seconds for each round."""

    outputs: list[list[Array]]
    seconds: Array


class RunnerDevice(ABC):
    """`timeout` is the most seconds of one command."""

    def __init__(self, name: str, timeout: int) -> None:
        self.name, self.timeout = name, timeout

    @abstractmethod
    def runs(self, abi: str) -> bool: ...

    def emulates(self, abi: str) -> bool:
        return False

    def name_for(self, abi: str) -> str:
        """What tells the processor that runs this ABI from any other."""
        return self.name.replace("://", "-").replace("@", "-").replace(":", "-")

    @abstractmethod
    def install(self, place: str, files: Mapping[str, Path]) -> str:
        """Copy the files that differ to a folder of the device, and return that.

        They all lie in one folder here. `place` is a safe relative path that stands for it.
        """

    @abstractmethod
    def execute(self, abi: str, words: Sequence[str], given: bytes) -> bytes:
        """What a program prints, when it reads `given`."""

    def run(
        self,
        abi: str,
        folder: str,
        models: Sequence[ModelCode],
        inputs: Sequence[Array],
        rounds: int = 0,
        milliseconds: float = 0,
    ) -> Results:
        """By the runner that was installed in `folder`: see c/runner.c."""
        settings = map(str, (self.timeout, rounds, milliseconds, models[0].runtime))
        words = [f"{folder}/{RUNNER}", folder, *settings, *(model.name for model in models)]
        printed = self.execute(abi, words, b"".join(array.tobytes() for array in inputs))
        data, at = printed.partition(_MARK)[2], 0
        if len(data) < sum(t.size for m in models for t in m.outputs) + 8 * rounds * len(models):
            raise ArgumentError(f"the results from {self.name} were cut")
        outputs: list[list[Array]] = [[] for _ in models]
        for model, own in zip(models, outputs, strict=True):
            for tensor in model.outputs:
                flat = np.frombuffer(data[at : (at := at + tensor.size)], to_numpy(tensor.dtype))
                own.append(flat.reshape(tensor.shape))
        seconds = np.frombuffer(data, "<f8", rounds * len(models), at)
        return Results(outputs, seconds.reshape(rounds, len(models)))

    def _finished(
        self, command: Sequence[str], given: bytes | IO[bytes] = b""
    ) -> subprocess.CompletedProcess[bytes]:
        source: Any = {"input": given} if isinstance(given, bytes) else {"stdin": given}
        try:
            seconds = self.timeout + _CONNECT_SECONDS
            return subprocess.run(command, capture_output=True, timeout=seconds, **source)
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{self.name} gave no answer in {seconds} seconds") from None

    def _printed(self, done: subprocess.CompletedProcess[bytes]) -> bytes:
        if not done.returncode:
            return done.stdout
        number = -done.returncode if done.returncode < 0 else done.returncode - 128
        names = {each.value: each.name for each in signal.Signals}
        if names.get(number) == "SIGALRM":
            raise ArgumentError(f"it ran for over {self.timeout} seconds; raise --timeout")
        cause = f"it was ended by {names[number]}" if number in names else _complaint(done)
        raise ArgumentError(f"on {self.name}, {cause}")


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    words = " ".join(done.stderr.decode(errors="replace").split())[-1000:]
    return "".join(filter(str.isprintable, words)) or f"the exit status was {done.returncode}"


class LocalDevice(RunnerDevice):
    """This machine. With QEMU it runs the ABIs of other architectures too."""

    def __init__(self, has_qemu: bool, timeout: int) -> None:
        super().__init__("qemu" if has_qemu else "host", timeout)
        self._has_qemu = has_qemu

    def runs(self, abi: str) -> bool:
        return self._has_qemu or ABIS[abi].architecture == ABIS["host"].architecture

    def emulates(self, abi: str) -> bool:
        return self._has_qemu and ABIS[abi].architecture != ABIS["host"].architecture

    def name_for(self, abi: str) -> str:
        return "qemu" if self.emulates(abi) else "host"

    def install(self, place: str, files: Mapping[str, Path]) -> str:
        return str(files[RUNNER].parent.absolute())

    def execute(self, abi: str, words: Sequence[str], given: bytes) -> bytes:
        if self.emulates(abi):
            name = f"qemu-{ABIS[abi].architecture}"
            if not (emulator := shutil.which(name) or shutil.which(f"{name}-static")):
                raise UnsupportedError(f"{name} was not found; on Debian, install qemu-user")
            words = [emulator, *words]
        return self._printed(self._finished(words, given))


class RemoteDevice(RunnerDevice):
    """`shell` is the command that takes a line for the device's shell. `root` is a folder there."""

    ARCHITECTURES = "uname -m"

    def __init__(self, name: str, timeout: int, shell: Sequence[str], root: str) -> None:
        super().__init__(name, timeout)
        self._shell, self._root = shell, root

    @abstractmethod
    def _is_lost(self, done: subprocess.CompletedProcess[bytes]) -> bool:
        """Whether the failure is the connection's."""

    def _script(self, line: str, given: bytes | IO[bytes] = b"") -> bytes:
        if not shutil.which(self._shell[0]):
            raise Unreachable(f"cannot reach {self.name}: {self._shell[0]} was not found")
        # The shell then outlives the command, and reports a signal as a status.
        done = self._finished([*self._shell, f"{line}; exit $?"], given)
        if done.returncode and self._is_lost(done):
            raise Unreachable(f"cannot reach {self.name}: {_complaint(done)}")
        return self._printed(done)

    @cached_property
    def _architectures(self) -> set[str]:
        words = re.split(r"[\s,]+", self._script(self.ARCHITECTURES).decode(errors="replace"))
        return {_ARCHITECTURES.get(word, word) for word in words if word != "host"}

    def runs(self, abi: str) -> bool:
        return ABIS[abi].architecture in self._architectures

    def install(self, place: str, files: Mapping[str, Path]) -> str:
        folder = f"{self._root}/{place}"
        there = shlex.quote(folder)
        listing = self._script(f"mkdir -p {there} && cd {there} && (sha256sum ./* || true)")
        present = {tuple(line.split()) for line in listing.decode(errors="replace").splitlines()}
        for name, path in files.items():
            if (sha256_of(path), f"./{name}") not in present:
                final, partial = (shlex.quote(f"{folder}/{name}{end}") for end in ("", ".partial"))
                is_whole = f"test $(wc -c < {partial}) -eq {path.stat().st_size}"
                steps = (
                    f"cat > {partial}",
                    is_whole,
                    f"chmod 755 {partial}",
                    f"mv {partial} {final}",
                )
                with path.open("rb") as file:
                    self._script(" && ".join(steps), file)
        return folder

    def execute(self, abi: str, words: Sequence[str], given: bytes) -> bytes:
        return self._script(shlex.join(words), given)


class SshDevice(RemoteDevice):
    def _is_lost(self, done: subprocess.CompletedProcess[bytes]) -> bool:
        return done.returncode == 255


class AdbDevice(RemoteDevice):
    ARCHITECTURES = "getprop ro.product.cpu.abilist"

    def _is_lost(self, done: subprocess.CompletedProcess[bytes]) -> bool:
        return bool(re.search(rb"^(adb|error): ", done.stderr, re.MULTILINE))


def device_at(address: str, timeout: int) -> RunnerDevice:
    """What --device names. Nothing is contacted yet."""
    if address in ("host", "qemu"):
        return LocalDevice(address == "qemu", timeout)
    if serial := re.fullmatch(r"adb://(\w[\w.:-]*)", address):
        shell = ["adb", "-s", serial[1], "shell", "-T"]
        return AdbDevice(address, timeout, shell, "/data/local/tmp/refcomp")
    login = r"(\w[\w.-]*@)?(\w[\w.-]*|\[[0-9a-fA-F:]+\])(?::([0-9]{1,5}))?"
    if not (found := re.fullmatch(f"ssh://{login}(/.*)?", address)):
        raise ArgumentError(
            f"cannot read the device {address!r}; it is host, qemu, "
            "ssh://[USER@]HOST[:PORT][/FOLDER] or adb://SERIAL"
        )
    user, machine, port, folder = found.groups("")
    shell = split_command(os.environ.get("REFCOMP_SSH", "")) or ["ssh"]
    shell += ["-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={_CONNECT_SECONDS}"]
    shell += [*(["-p", port] if port else []), "--", user + machine.strip("[]")]
    root = unquote(folder).rstrip("/") or "./.cache/refcomp/deploy"
    return SshDevice(address.removesuffix(folder), timeout, shell, root)
