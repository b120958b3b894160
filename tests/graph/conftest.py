import pytest

from refcomp import compiler


@pytest.fixture
def compiled(monkeypatch):
    """Each program that is compiled during the test."""
    programs, compile_program = [], compiler.compile_program

    def recording(*arguments, **options):
        programs.append(compile_program(*arguments, **options))
        return programs[-1]

    monkeypatch.setattr(compiler, "compile_program", recording)
    return programs
