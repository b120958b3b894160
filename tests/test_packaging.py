"""What an installation holds, and that it works away from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ("refcomp", "lowering", "kernels", "conformance")


def installed_name(path):
    relative = path.relative_to(ROOT)
    return relative if relative.parts[0] == "refcomp" else "refcomp" / relative


def source_files():
    """Links are not followed, so each file comes once."""
    for folder, _, names in (entry for top in FOLDERS for entry in os.walk(ROOT / top)):
        if "__pycache__" not in folder:
            yield from (installed_name(Path(folder, name)) for name in names)


def test_the_list_of_packages_is_the_tree():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [".".join(path.parts[:-1]) for path in source_files() if path.name == "__init__.py"]
    assert sorted(listed) == sorted(found)


@pytest.mark.peers  # building fetches setuptools
def test_a_wheel_from_a_git_url_has_every_file_under_one_name_and_runs(tmp_path):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, **options)

    for folder in FOLDERS:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, tmp_path / "origin" / folder, symlinks=True, ignore=ignored)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "origin")
    git = ["git", "-C", "origin", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run(*git, *words)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{(tmp_path / 'origin').as_uri()}")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
        names = {Path(name) for name in wheel.namelist() if ".dist-info" not in name}
    assert names == set(source_files())

    script = "import refcomp.lowering as x, refcomp.cli.main as m; print(x.__file__); m.main()"
    words = [sys.executable, "-c", script, "check", ROOT / "examples" / "matmul.py"]
    printed = run(*words, env=os.environ | {"PYTHONPATH": str(site)}, text=True).stdout
    assert printed.startswith(str(site)) and "agrees with the oracle" in printed
