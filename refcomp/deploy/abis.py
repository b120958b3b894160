"""The ABIs that a library can be built for, and the C compiler that builds for each."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from refcomp.errors import UnsupportedError
from refcomp.lowering.codegen.c.object_code import FLAGS, cpu_flags
from refcomp.lowering.target import Target
from refcomp.runtime import host, toolchain


class Abi(NamedTuple):
    """`architecture` is QEMU's word for it. `static` and `dynamic` are targets of zig.

    A static program runs on any Linux, on Android and under QEMU, but cannot load OpenCL.
    """

    architecture: str
    static: str
    dynamic: str = ""
    ndk: str = ""  # its compiler in Android's NDK


ABIS = {
    "host": Abi(host.architecture(host.triple()), ""),
    "arm64-v8a": Abi("aarch64", "aarch64-linux-musl", ndk="aarch64-linux-android24-clang"),
    "armeabi-v7a": Abi("arm", "arm-linux-musleabihf", ndk="armv7a-linux-androideabi24-clang"),
    "arm64": Abi("aarch64", "aarch64-linux-musl", "aarch64-linux-gnu.2.17"),
    "armhf": Abi("arm", "arm-linux-musleabihf", "arm-linux-gnueabihf.2.17"),
    "x86_64": Abi("x86_64", "x86_64-linux-musl", "x86_64-linux-gnu.2.17"),
    "riscv64": Abi("riscv64", "riscv64-linux-musl", "riscv64-linux-gnu.2.27"),
    "hexagon": Abi("hexagon", "hexagon-linux-musl -mcpu=hexagonv67"),
}
ABI_NAMES = {name: name for name in ABIS} | {
    **dict.fromkeys(("aarch64", "aarch64_linux_gnu"), "arm64"),
    **dict.fromkeys(("armv7", "arm_linux_gnueabihf"), "armhf"),
    "x86-64": "x86_64",
}
_ZIG = (sys.executable, "-m", "ziglang")


@dataclass(frozen=True)
class Toolchain:
    """`cc` is a command, as the shell would split it. `identity` tells it from any other."""

    target: Target
    cc: str
    archiver: tuple[str, ...]
    is_static: bool
    identity: str

    def target_of(self, runtime: str) -> Target:
        return Target.parse("opencl") if runtime == "gpu" else self.target

    def compile(self, source: Path, *options: str) -> None:
        """Write the object file beside `source`."""
        flags = [*FLAGS, *cpu_flags(self.target), "-fPIC", "-g0", *options]
        result = source.with_suffix(".o").name
        toolchain.run_compiler([*flags, "-c", source.name, "-o", result], self.cc, source.parent)

    def link(self, result: Path, inputs: Sequence[Path], *options: str) -> None:
        paths = [path.absolute() for path in (result, *inputs)]
        libraries = ["-lm", "-static" if self.is_static else "-ldl"]
        toolchain.run_compiler(["-O3", *options, "-o", *paths, *libraries], self.cc)

    def archive(self, result: Path, objects: Sequence[Path]) -> None:
        paths = [str(path.absolute()) for path in (result, *objects)]
        toolchain.run_compiler(["qcs", *paths], shlex.join(self.archiver))


def toolchain_for(abi: str, cc: str | None, needs_opencl: bool, is_emulated: bool) -> Toolchain:
    """`cc` is the user's compiler for this ABI. Else it is the system's, the NDK's or zig's."""
    architecture, static, dynamic, in_ndk = ABIS[abi]
    target = Target.parse("c" if abi == "host" else f"c -mtriple={architecture}-linux-gnu")
    is_static = is_emulated and abi != "host"
    if not cc and abi == "host":
        cc = os.environ.get("CC") or ("cc" if shutil.which("cc") else None)
    if not (cc or is_emulated) and in_ndk and (ndk := os.environ.get("ANDROID_NDK_HOME")):
        cc = str(next(Path(ndk).glob(f"toolchains/llvm/prebuilt/*/bin/{in_ndk}"), ""))
    if cc:
        identity = toolchain.compiler_identity(cc)
        asked = [*toolchain.compiler_command(cc), "-print-prog-name=ar"]
        is_static |= "-static" in asked
        archiver = subprocess.run(asked, capture_output=True, encoding="locale").stdout.strip()
        found = next(filter(shutil.which, (archiver, "llvm-ar")), "ar")
        return Toolchain(target, cc, (found,), is_static, f"{identity} {target!r} {is_static}")
    if not (zig := find_spec("ziglang")):
        raise UnsupportedError(
            f"the ABI {abi} needs a C compiler: pip install 'refcomp[deploy]', "
            f"or name one with --cc {abi}=COMMAND"
        )
    chosen = dynamic if needs_opencl and dynamic and not is_emulated else static
    cc = shlex.join([*_ZIG, "cc", *(f"-target {chosen}".split() if chosen else ())])
    identity = f"{cc} {target!r} {os.stat(zig.origin or '').st_mtime_ns}"
    return Toolchain(target, cc, (*_ZIG, "ar"), bool(static) and chosen == static, identity)
