"""Object files for macOS and Windows, made here: what they say, and what they need."""

import struct
import tarfile
import warnings
from functools import cache

import pytest

import refcomp as rc
from refcomp.lowering.codegen.native import EXTERNAL_SYMBOLS
from refcomp.lowering.target import Target
from refcomp.runtime import host
from refcomp.runtime.formats import coff, object_files
from refcomp.runtime.formats.descriptions import descriptions_in
from tests.deploying import models
from tests.portability import programs

MACOS, WINDOWS = "arm64-apple-darwin24.1.0", "x86_64-pc-windows-msvc"
_ANYWHERE = EXTERNAL_SYMBOLS | {"getenv", "strtoll"}
_PTHREADS = "attr_init attr_setstacksize attr_destroy create detach mutex_init mutex_lock"
_PTHREADS += " mutex_unlock cond_init cond_wait cond_broadcast"
OFFERED = {
    MACOS: {
        *_ANYWHERE,
        *(f"pthread_{name}" for name in _PTHREADS.split()),
        *("sched_yield", "clock_gettime", "getpid", "sysconf", "dlsym", "bzero"),
    },
    WINDOWS: {
        *(_ANYWHERE - {"hypotf"}),
        *("_hypotf", "__chkstk", "_fltused", "CreateThread", "CloseHandle", "SwitchToThread"),
        *("AcquireSRWLockExclusive", "ReleaseSRWLockExclusive", "SleepConditionVariableSRW"),
        *("WakeAllConditionVariable", "QueryPerformanceCounter", "QueryPerformanceFrequency"),
        *("GetActiveProcessorCount", "GetModuleHandleA", "GetModuleHandleExA", "GetProcAddress"),
    },
}
on_both = pytest.mark.parametrize("triple", OFFERED)


@cache
def exported(triple):
    with warnings.catch_warnings(action="ignore"):  # that this machine may not run it
        module = rc.build(*programs.demanding(), f"llvm -mtriple={triple}", name="demanding")
    return module.exportable.forms["o"]()


def undefined_symbols(code):
    if object_files.system_of(code) == "windows":
        return {symbol.name for symbol in coff.symbols(code).values() if not symbol.section}
    place = 32
    while (command := struct.unpack_from("<6I", code, place))[0] != 2:  # LC_SYMTAB
        place += command[1]
    _, _, start, count, names, _ = command
    records = struct.iter_unpack("<IB11x", code[start : start + 16 * count])
    return {code[names + at + 1 :].split(b"\0")[0].decode() for at, kind in records if kind == 1}


@on_both
def test_an_exported_function_needs_only_what_its_system_has(triple):
    assert object_files.system_of(code := exported(triple)) == host.system_of(triple)
    assert {"malloc", "getenv"} <= undefined_symbols(code) <= OFFERED[triple]


@on_both
def test_its_description_is_read_anywhere_and_refuses_this_machine(triple, tmp_path):
    (description,) = descriptions_in(code := exported(triple))
    assert (description.function.name, description.requirements.triple) == ("demanding", triple)
    (tmp_path / "f.o").write_bytes(code)
    with pytest.raises(rc.UnsupportedError, match=f"compiled for {triple}"):
        rc.load_module(tmp_path / "f.o")


@on_both
def test_an_object_that_is_cut_is_refused(triple):
    for length in [*range(400), *range(400, len(code := exported(triple)), 97), len(code) - 1]:
        with pytest.raises(rc.FormatError):
            descriptions_in(exported(triple)[:length])


@on_both
def test_a_package_holds_its_systems_objects(triple):
    package = rc.compile(models.lookup(), f"llvm -mtriple={triple}")
    with tarfile.open(package.path) as tar:
        objects = [tar.extractfile(member).read() for member in tar if member.name.endswith(".o")]
    assert {object_files.system_of(code) for code in objects} == {host.system_of(triple)}
    assert set().union(*map(undefined_symbols, objects)) <= OFFERED[triple]
    with pytest.raises(rc.UnsupportedError, match=f"compiled for {triple}"):
        package.executor()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("x86_64-w64-mingw32", "x86_64-pc-windows-gnu"),
        ("x86_64-windows", "x86_64-pc-windows-msvc"),
        ("aarch64-macos", "aarch64-apple-macos"),
    ],
)
def test_a_triple_may_be_spelt_as_c_compilers_do(given, meant):
    assert Target.parse(f"interp -mtriple={given}").triple == meant
