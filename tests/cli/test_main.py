"""What all the commands share."""

import os
import resource
import subprocess
import sys
from functools import partial

import pytest
from typer.testing import CliRunner

import refcomp as rc
from refcomp.cli.main import app
from tests.surface import ROOT, commands


def python(folder, *words, **options):
    command, environment = [sys.executable, *words], {"PYTHONPATH": str(ROOT)}
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, **options
    )


def test_the_version_is_printed():
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"refcomp {rc.__version__}\n")


@pytest.mark.parametrize("path", [path for path, _ in commands()])
def test_help_gives_no_type_to_a_flag(path):
    result = CliRunner().invoke(app, [*path.split()[1:], "--help"])
    assert (result.exit_code, "--help" in result.output) == (0, True)
    assert "<bool>" not in result.output and "BOOLEAN" not in result.output


def test_conform_leaves_only_what_was_asked_for(tmp_path):
    done = python(
        tmp_path,
        *[
            "-m",
            "refcomp",
            "conform",
            "--export",
            "out",
            "--ops",
            "Add",
            "--sources",
            "nodes",
            "--cases",
            "2",
        ],
    )
    assert (done.returncode, os.listdir(tmp_path)) == (0, ["out"]), done.stderr


def test_records_that_the_disk_takes_only_in_part_are_an_error(tmp_path):
    script = (
        "from refcomp.kernels.scheduling.records import append_lines\n"
        "for _ in range(3): append_lines('records', [{'version': 'x' * 400}])"
    )
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1000, 1000))
    done = python(tmp_path, "-B", "-c", script, preexec_fn=limit)
    assert "File too large: 'records'" in done.stderr
    assert [len(line) for line in (tmp_path / "records").read_text().split("\n")] == [415, 415, 0]
