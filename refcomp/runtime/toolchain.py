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
from refcomp.runtime.files import atomic_write
from refcomp.runtime.formats.archives import FilePath
from refcomp.runtime.formats.checksums import seal_for
from refcomp.runtime.overwrites import protect_inputs

# `nodelete`: a library's threads outlive a `dlclose`, so its code must too.
_LINKING = ("-Wl,-z,nodelete", "-Wl,-z,noexecstack", "-lm", "-lpthread", "-ldl")
_LONGEST_COMPLAINT = 2000

Options = str | Sequence[str] | None


@contextmanager
def workspace() -> Iterator[Path]:
    """A folder for intermediate files."""
    with tempfile.TemporaryDirectory(prefix="refcomp-") as folder:
        yield Path(folder)


def _command(cc: FilePath | None = None) -> list[str]:
    """`cc`, or else the command in the variable CC, or else "cc"."""
    chosen = os.fspath(cc or os.environ.get("CC") or "cc")
    command = [chosen] if os.path.isfile(chosen) else shlex.split(chosen)
    if not (command and shutil.which(command[0])):
        raise UnsupportedError(
            f"this needs a C compiler, and {chosen!r} was not found; install one, or name it in CC"
        )
    return command


def compiler_identity() -> str:
    """What tells the default compiler from any other: its command, its files and its version."""
    command = _command()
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
    command = _command(cc)
    done = subprocess.run(
        [*command, *arguments], cwd=cwd, capture_output=True, text=True, errors="replace"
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
    extra = shlex.split(options) if isinstance(options, str) else options or ()
    protect_inputs(destination := Path(cwd or "", output), inputs)
    with workspace() as folder:
        linked = folder / "library.so"
        run_compiler(["-shared", "-fPIC", "-o", linked, *inputs, *extra, *_LINKING], cc, cwd)
        image = linked.read_bytes()
    with atomic_write(destination) as file:
        file.writelines([image, seal_for(image)])
