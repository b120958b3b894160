"""Code for macOS and Windows, linked by their toolchains, and run here as far as that can be."""

import ctypes
import mmap
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import refcomp as rc
from refcomp.lowering.codegen import native
from refcomp.lowering.codegen.kernel_compiler import source_of
from refcomp.lowering.target import Target
from refcomp.runtime import host, object_loader, system
from refcomp.runtime.formats import object_files
from refcomp.runtime.formats.descriptions import descriptions_in
from tests.deploying import models
from tests.lowering.codegen.test_native import everything
from tests.portability import programs
from tests.portability.test_objects import MACOS, WINDOWS, exported, undefined_symbols
from tests.runtime.small_kernels import output_of, start_python

pytestmark = pytest.mark.peers

COMPILERS = {  # zig has the list of what macOS offers. Its own libraries are slow to build.
    MACOS: f"{sys.executable} -m ziglang cc -target aarch64-macos -O1 -nostdlib -lSystem",
    WINDOWS: "x86_64-w64-mingw32-gcc",
}
on_both = pytest.mark.parametrize("triple", COMPILERS)
on_x86 = pytest.mark.skipif(host.architecture(host.triple()) != "x86_64", reason="runs x86 code")


def kept(thing):
    """`thing`, which not even shutdown frees, since a pool's threads still run its code."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def assert_computes(call):
    found = np.zeros_like(programs.X)
    pointers = (ctypes.c_void_p(array.ctypes.data) for array in (programs.X, found))
    assert call(*pointers, ctypes.c_int64(len(found))) == 0
    np.testing.assert_allclose(found, programs.EXPECTED, rtol=1e-5)


@on_both
def test_every_math_function_and_two_pools_link_against_the_systems_libraries(triple, tmp_path):
    target = Target.parse(f"llvm -mtriple={triple}")
    (tmp_path / "math.o").write_bytes(native.emit(source_of(everything(), target), "f", target))
    (tmp_path / "first.o").write_bytes(exported(triple))
    with pytest.warns(UserWarning, match="may not run"):
        rc.build(*programs.demanding(), target, name="second").save(tmp_path / "second.o")
    rc.create_shared("all", ["math.o", "first.o", "second.o"], cc=COMPILERS[triple], cwd=tmp_path)
    found = descriptions_in(image := (tmp_path / "all").read_bytes())
    assert [description.function.name for description in found] == ["demanding", "second"]
    assert object_files.is_shared_library(image)
    with pytest.raises(rc.FormatError, match="cut"):
        descriptions_in(image[: len(image) // 2])


@on_both
def test_a_model_links_as_a_library_and_as_a_c_project(triple, tmp_path):
    target, cc = f"llvm -mtriple={triple}", COMPILERS[triple]
    path = tmp_path / ("net.dll" if triple == WINDOWS else "net.dylib")
    image = rc.compile(models.rows(), target, package_path=path, cross=cc).read_bytes()
    assert descriptions_in(image)[0].has_open_shapes
    folder = tmp_path / "net"
    rc.compile(models.perceptron(), target, package_path=folder, output_format="c", cross=cc)
    subprocess.run(["make", "CFLAGS=-Wall -Wextra -Werror -O1"], cwd=folder, check=True)
    program = folder / ("main.exe" if triple == WINDOWS else "main")
    assert object_files.system_of(program.read_bytes()) == host.system_of(triple)


@pytest.fixture
def windows(tmp_path, monkeypatch):
    source, library = Path(__file__).with_name("windows_shim.c"), tmp_path / "shim.so"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
    shim, libc = ctypes.CDLL(library), ctypes.CDLL(None)

    def function(name):
        found = getattr(shim, f"on_{name}", shim.returns_null)
        return name != "missing" and ctypes.cast(found, ctypes.c_void_p).value

    def make_executable(address, size):
        libc.mprotect(ctypes.c_void_p(address), size, mmap.PROT_READ | mmap.PROT_EXEC)

    monkeypatch.setattr(system, "windows_function", function)
    monkeypatch.setattr(system, "windows_pages", lambda size: memoryview(mmap.mmap(-1, size)))
    monkeypatch.setattr(system, "make_executable", make_executable)
    return shim


@on_x86
def test_an_object_for_windows_is_loaded_and_runs_on_its_pool(windows):
    library = kept(object_loader.Library([exported(WINDOWS)], ["demanding_run"]))
    entry = ctypes.c_void_p(library.address("demanding_run"))
    assert_computes(lambda *arguments: windows.call(entry, *arguments))
    assert ctypes.c_int.in_dll(windows, "threads_started").value == 2


@on_x86
def test_objects_of_a_c_compiler_for_windows_find_each_other(windows, tmp_path):
    def compiled(text):
        command = [COMPILERS[WINDOWS], "-O2", "-c", "-xc", "-", "-o", tmp_path / "f.o"]
        subprocess.run(command, input=text, text=True, check=True)
        return (tmp_path / "f.o").read_bytes()

    callee = compiled(
        "int calls; int table[] = {5, 7}; int g(int n) { return table[n] + ++calls; }"
    )
    caller = compiled("extern int calls; int g(int); int f() { calls = 40; return g(1) + 1; }")
    library = object_loader.Library([caller, callee], ["f"])
    assert windows.call(ctypes.c_void_p(library.address("f")), None, None, 0) == 49
    with pytest.raises(rc.FormatError, match="nothing defines missing"):
        object_loader.Library([compiled("int missing(); int f() { return missing(); }")], ["f"])


def loaded_for_macos(triple):
    """The address of the entry, by the loader of macOS. There each name starts with "_"."""
    code, builder = exported(triple), llvm.JITLibraryBuilder()
    for name in undefined_symbols(code):
        function = ctypes.CDLL("libm.so.6")[name]
        builder.import_symbol(f"_{name}", ctypes.cast(function, ctypes.c_void_p).value)
    machine = object_loader.target_machine(host.triple())
    linker = kept(llvm.create_lljit_compiler(machine, use_jit_link=True))
    loaded = builder.add_object_img(code).export_symbol("_demanding_run").link(linker, "f")
    return kept(loaded)["_demanding_run"]


@on_x86
def test_objects_for_macos_are_loaded_and_that_for_x86_runs_on_its_pool(monkeypatch):
    monkeypatch.setenv("REFCOMP_NUM_THREADS", "3")
    assert loaded_for_macos(MACOS)
    assert_computes(ctypes.CFUNCTYPE(ctypes.c_int32)(loaded_for_macos("x86_64-apple-macos")))


def test_workers_have_stack_enough_where_the_default_is_small_as_on_musl(monkeypatch):
    monkeypatch.setenv("REFCOMP_NUM_THREADS", "3")
    script = """
        import ctypes, numpy as np, refcomp as rc
        from tests.portability import programs
        module, x = rc.build(*programs.demanding()), np.tile(programs.X, (20, 1))
        libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(128)
        libc.pthread_attr_init(attributes), libc.pthread_attr_setstacksize(attributes, 32 << 10)
        libc.pthread_attr_setguardsize(attributes, 1 << 20)
        assert libc.pthread_setattr_default_np(attributes) == 0
        module(x, y := np.zeros_like(x))
        print(np.allclose(y[-6:], programs.EXPECTED))
    """
    assert output_of(start_python(script)) == "True"
