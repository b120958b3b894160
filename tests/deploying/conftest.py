import sys

import pytest

import refcomp as rc
from refcomp.cli.main import main
from tests.deploying import models


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """The perceptron, compiled."""
    return rc.compile(models.perceptron(), package_path=tmp_path_factory.mktemp("it") / "net.tar")


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command line in `tmp_path`, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["refcomp", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, "".join(capsys.readouterr())

    return run
