"""Object code: what it needs from outside, and compiling in the face of Ctrl-C and of threads."""

import gc
import inspect
import signal
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import refcomp as rc
from refcomp import te
from refcomp.ir import operations
from refcomp.lowering.codegen import native
from refcomp.lowering.codegen.kernel_compiler import source_of
from refcomp.lowering.target import Target
from refcomp.runtime.formats import elf
from refcomp.te.expr import call
from tests.runtime.small_kernels import (
    adder,
    adds_correctly,
    output_of,
    resident_bytes,
    start_python,
)


def undefined_symbols(code):
    names = elf.section(code, ".strtab")
    symbols = struct.iter_unpack("<I2xH16x", elf.section(code, ".symtab"))
    return {names[at:].split(b"\0")[0].decode() for at, section in symbols if at and not section}


def everything():
    """A parallel, vectorised function with every float operation, and a buffer on the heap."""

    def formula(x, y):
        unary = (*operations.UNARY_MATH, *operations.ROUNDINGS)
        terms = [call(op, x) for op in unary] + [call(op, x, y) for op in operations.BINARY_MATH]
        quotient = x.astype("uint64") // y.astype("uint64")
        return sum(terms) + x * y + quotient + x.astype("float16")

    n = te.var("n")
    a = te.placeholder((n,), "float64")
    b = te.compute((n,), lambda i: a[i].astype("float32"))
    c = te.compute((n,), lambda i: formula(a[i], a[0]) + formula(b[i], b[0]))
    schedule = te.create_schedule(c.op)
    outer, inner = schedule[c].split(c.op.axis[0], factor=4)
    schedule[c].parallel(outer)
    schedule[c].vectorize(inner)
    return rc.lower(schedule, [a, c])


@pytest.mark.parametrize(
    "cpu", ["-mcpu=x86-64", "-mcpu=skylake-avx512", "-mtriple=aarch64-linux-gnu"]
)
def test_object_code_needs_only_the_c_library(cpu):
    target = Target.parse(f"llvm -mtriple=x86_64-linux-gnu {cpu}")
    needed = undefined_symbols(native.emit(source_of(everything(), target), "entry", target))
    assert {"malloc", "sinf", "pow"} <= needed <= native.EXTERNAL_SYMBOLS


@pytest.fixture
def interruptible():
    """Ctrl-C raises even in a background job, and no collection runs a finaliser to swallow it."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()
    yield
    gc.enable()
    signal.signal(signal.SIGINT, handler)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_anywhere_in_a_build_leaves_the_compiler_working(tmp_path, monkeypatch):
    monkeypatch.setenv("REFCOMP_CACHE_DIR", str(tmp_path))

    built = []

    def build(size, interrupt_at=None):
        """The number of Python calls that were made. Ctrl-C may come at one of them."""
        calls = 0

        def count(frame, event, argument):
            nonlocal calls
            code = frame.f_code
            if "weakref" in code.co_filename or code.co_flags & inspect.CO_GENERATOR:
                return  # these may be running as finalisers, whose exceptions Python drops
            calls += 1
            if calls == interrupt_at:
                signal.raise_signal(signal.SIGINT)

        tracer = sys.gettrace()
        sys.settrace(count)
        with suppress(KeyboardInterrupt):
            built.append(adder(size))
        sys.settrace(tracer)
        return calls

    total = min(build(100), build(101))
    for size, moment in enumerate(range(total // 25, total * 24 // 25, total // 25), 102):
        finished = len(built)
        build(size, moment)
        assert len(built) == finished
        # Another thread would wait for any lock that was left held.
        other = threading.Thread(target=build, args=[size], daemon=True)
        other.start()
        other.join(timeout=60)
        assert not other.is_alive() and adds_correctly(built[-1], size)


def test_compiling_again_and_again_uses_little_more_memory():
    target = Target.parse("numba")
    source = source_of(adder(4).function, target)
    for _ in range(2):
        before = resident_bytes()
        for _ in range(50):
            native.emit(source, "entry", target)
    assert resident_bytes() - before < 2 << 20


def test_a_child_forked_while_another_thread_compiles_can_compile(tmp_path):
    script = """
        import itertools, signal, threading
        adder(1)
        done = threading.Event()
        sizes = itertools.takewhile(lambda _: not done.is_set(), itertools.count(10))
        threading.Thread(target=lambda: all(map(adder, sizes))).start()
        for size in range(2, 8):
            if not os.fork():
                signal.alarm(60)
                os._exit(not adds_correctly(adder(size), size))
            print(os.wait()[1], end="")
        done.set()
    """
    assert output_of(start_python(script, REFCOMP_CACHE_DIR=str(tmp_path))) == "000000"


def test_a_target_without_the_baseline_is_refused():
    with pytest.raises(rc.ArgumentError, match="all x86-64 code needs"):
        adder(target="llvm -mattr=-sse2")


def test_threads_build_at_once():
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda size: adds_correctly(adder(size), size), range(200, 212)))
