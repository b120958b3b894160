"""The main paths on Linux, as near to Windows as it can be made."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.peers

ROOT = Path(__file__).parents[2]
# Every process runs this as it starts, the workers too.
SITECUSTOMIZE = """
import concurrent.futures.thread, logging, mmap, os, random, shutil, signal, sys, time, warnings
import platformdirs  # which goes by sys.platform

sys.modules.update(dict.fromkeys("fcntl resource pwd grp termios".split()))
for module, names in {
    os: "fork register_at_fork sched_getaffinity sched_setaffinity killpg getpgrp getuid geteuid "
    "pread pwrite getloadavg nice setsid mkfifo",
    signal: "SIGKILL SIGALRM SIGHUP SIGIO alarm setitimer",
    time: "CLOCK_MONOTONIC clock_gettime",
    mmap: "MAP_SHARED MAP_PRIVATE PROT_READ PROT_WRITE",
}.items():
    for name in names.split():
        delattr(module, name)
warnings.filterwarnings("error", category=EncodingWarning, module=r"refcomp\\.")
"""


def windows_checkout(folder):
    """The tree as Git may write it there: a link is a file, and a line ends in CR LF."""
    ignored = shutil.ignore_patterns("__pycache__")
    for name in ("refcomp", "kernels", "lowering", "conformance", "tests", "docs"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignored)
    for link in filter(Path.is_symlink, [*(folder / "refcomp").iterdir()]):
        target = os.readlink(link)
        link.unlink()
        link.write_text(target)
    for path in folder.rglob("*"):
        if path.suffix in (".py", ".ll", ".h", ".in", ".js", ".css", ".html"):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))


def test_the_main_paths_work_without_posix_names_links_or_a_utf8_locale(tmp_path):
    windows_checkout(tree := tmp_path / "tree")
    (tree / "sitecustomize.py").write_text(SITECUSTOMIZE)
    settings = {
        "LC_ALL": "C",
        "PYTHONCOERCECLOCALE": "0",
        "PYTHONUTF8": "0",
        "PYTHONIOENCODING": "",
    }
    settings |= {"PYTHONPATH": str(tree), "PYTHONWARNDEFAULTENCODING": "1"}
    command = [sys.executable, "-m", "pytest", "--basetemp", tmp_path / "work", "--tb=short"]
    command += ["tests/portability/main_paths.py"]
    done = subprocess.run(command, cwd=tree, env=os.environ | settings, capture_output=True)
    printed = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0 and "skipped" not in printed, printed[-6000:]
