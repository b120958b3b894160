"""The system's C compiler, which is needed only to link a library and for the `c` target."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from refcomp.errors import ArgumentError, UnsupportedError
from refcomp.runtime import host, system
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats import coff, object_files
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.formats.checksums import seal_for
from refcomp.runtime.overwrites import protect_inputs

# `nodelete`: a library's threads outlive a `dlclose`, so its code must too.
_LINKING_ON_LINUX = ("-Wl,-z,nodelete", "-Wl,-z,noexecstack", "-lm", "-lpthread", "-ldl")
# Code for Microsoft's toolchain probes a large stack frame under a name that MinGW may lack.
_STACK_PROBE = b".text\n.globl __chkstk\n__chkstk: jmp ___chkstk_ms\n"
_LONGEST_COMPLAINT = 2000

Options = str | Sequence[str] | None


@contextmanager
def workspace() -> Iterator[Path]:
    """A folder for intermediate files. Windows cannot delete a library that is loaded from it."""
    with tempfile.TemporaryDirectory(prefix="refcomp-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def compiler_command(cc: FilePath | None = None) -> list[str]:
    """`cc`, or else the command in the variable CC, or else "cc"."""
    chosen = os.fspath(cc or os.environ.get("CC") or "cc")
    command = [chosen] if os.path.isfile(chosen) else system.split_command(chosen)
    if not (command and shutil.which(command[0])):
        raise UnsupportedError(
            f"this needs a C compiler, and {chosen!r} was not found; install one, or name it in CC"
        )
    return command


def compiler_identity(cc: FilePath | None = None) -> str:
    """What tells a compiler from any other: its command, its files and its version."""
    command = compiler_command(cc)
    files = [os.stat(path) for path in map(shutil.which, command) if path]
    return _identity(tuple(command), tuple((file.st_size, file.st_mtime_ns) for file in files))


@cache
def _identity(command: tuple[str, ...], files: tuple[tuple[int, int], ...]) -> str:
    version = subprocess.run([*command, "--version"], capture_output=True).stdout
    return ascii((command, files, version))


def run_compiler(
    arguments: Sequence[FilePath], cc: FilePath | None = None, cwd: FilePath | None = None
) -> None:
    """Run `cc`, or else the default compiler."""
    command = compiler_command(cc)
    done = subprocess.run(
        [*command, *arguments], cwd=cwd, capture_output=True, encoding="locale", errors="replace"
    )
    if done.returncode:
        complaint = done.stderr.strip()[:_LONGEST_COMPLAINT]
        raise ArgumentError(f"{shlex.join(command)} failed:\n{complaint}")


def create_shared(
    output: FilePath,
    objects: FilePath | Sequence[FilePath],
    options: Options = None,
    cc: FilePath | None = None,
    cwd: FilePath | None = None,
) -> None:
    """Link object files, or anything else that the C compiler takes, into one shared library.

    `cc` names the compiler, which may be a cross-compiler, and `options` are passed on to it.
    Relative paths start from `cwd`.
    """
    given = [objects] if isinstance(objects, str | os.PathLike) else objects
    inputs = [Path(cwd or "", name).absolute() for name in given]
    extra = system.split_command(options) if isinstance(options, str) else options or ()
    protect_inputs(destination := Path(cwd or "", output), inputs)
    with workspace() as folder:
        linked = folder / (destination.name if destination.suffix else "library.so")
        needed = _linking_options(inputs, destination.name, folder)
        run_compiler(["-shared", "-fPIC", "-o", linked, *inputs, *extra, *needed], cc, cwd)
        image = linked.read_bytes()
    with atomic_write(destination) as file:
        file.writelines([image, seal_for(image)])


def _linking_options(inputs: Sequence[Path], name: str, scratch: Path) -> Sequence[FilePath]:
    """For the system of the object files among `inputs`, or else for this one."""
    heads = []
    for path in filter(Path.is_file, inputs):
        with open(path, "rb") as file:
            heads.append(file.read(16))
    systems = filter(None, map(object_files.system_of, heads))
    match next(systems, host.system_of(host.triple())):
        case "macos":
            return ["-install_name", f"@rpath/{name}"]
        case "windows" if any(head[:2] == coff.X86_64 for head in heads):
            (probe := scratch / "stack_probe.s").write_bytes(_STACK_PROBE)
            return [probe]
        case "windows":
            return []
    return _LINKING_ON_LINUX
