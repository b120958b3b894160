"""What lets a finding's folder run on another machine: a script, and the user's back end."""

import ast
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from refcomp.conformance.backends import Adapter
from refcomp.conformance.findings import Finding

SCRIPT = "reproduce.py"
_OWN = "backend"  # the folder of the user's files
_LARGEST_PROGRAM = 2**24  # bytes; a larger one is sought on the PATH
# Python reads an encoding from a comment on the first two lines, so those are ours.
_HEADING = """\
# Runs the case in this folder, which report.md describes. The exit status is
# 0 if the result is right, 1 while the fault remains, and 2 if the script could not tell.
import sys


def _broken(*error):
    sys.__excepthook__(*error)
    print("This is not the fault that was reported: the script is broken.", file=sys.stderr)
    sys.exit(2)


sys.excepthook = _broken

"""


def reproducer(adapter: Adapter, finding: Finding, timeout: float) -> dict[str, bytes | Path]:
    """The script, and the files to copy beside it, by their names in the folder."""
    source, files = adapter.source("replay"), dict[str, bytes | Path]()
    for given in adapter.paths:
        path, place = Path(given), f"{_OWN}/{Path(given).name}"
        if path.is_dir():
            place = _OWN
            files |= {
                f"{_OWN}/{file.relative_to(path)}": file for file in _imported(adapter.module, path)
            }
        elif path.samefile(sys.executable):
            source = source.replace(repr(given), "sys.executable")
        elif _is_installed(path) or path.stat().st_size > _LARGEST_PROGRAM:
            source = source.replace(repr(given), repr(path.name))
        else:
            files[place] = path
            if path.suffix == ".py":
                files |= {
                    f"{_OWN}/{file.relative_to(path.parent)}": file
                    for file in _imported(path.stem, path.parent)
                }
        source = source.replace(repr(given), f"str(Path(__file__).resolve().parent / {place!r})")
    outcome, arguments = finding.outcome, ""
    if outcome.verdict == "timeout":
        arguments = f", seconds={timeout!r}"
    elif outcome.verdict != "mismatch":
        named = re.match(r"(\w+):", outcome.message)
        arguments = f", raises={named[1] if named else 'Exception'!r}"
    main = f'if __name__ == "__main__":\n    replay(Path(__file__).parent, prepare{arguments})\n'
    return files | {SCRIPT: f"{_HEADING}{source}\n\n{main}".encode()}


def _is_installed(program: Path) -> bool:
    return (found := shutil.which(program.name)) is not None and program.samefile(found)


def _imported(module: str, folder: Path) -> set[Path]:
    """The files in a folder that importing a module may read. What is installed stays out."""
    if folder.name in ("site-packages", "dist-packages"):
        return set()
    found, pending = set[Path](), [module.split(".")]
    for parts in pending:
        for depth in range(len(parts) * (parts[:1] != ["refcomp"])):
            stem = folder.joinpath(*parts[: depth + 1])
            files = [
                stem / "__init__.py",
                stem.with_suffix(".py"),
                *stem.parent.glob(f"{stem.name}.*so"),
            ]
            for file in filter(Path.is_file, set(files) - found):
                found.add(file)
                if file.suffix == ".py":
                    pending += _imports(file, file.relative_to(folder).parts[:-1])
    return found


def _imports(file: Path, package: tuple[str, ...]) -> Iterator[list[str]]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # in a module that the back end never came to import
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            for alias in node.names:
                yield [*start, *re.findall(r"\w+", f"{node.module or ''}.{alias.name}")]
