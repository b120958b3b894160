"""C source to object code, through the system's compiler."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from refcomp.errors import UnsupportedError
from refcomp.lowering.codegen.c.source import ENTRY_MACRO
from refcomp.lowering.codegen.source import Source
from refcomp.lowering.target import Target
from refcomp.runtime import host, toolchain

# None of these changes a result. The source says itself where a multiply and an add may fuse.
FLAGS = (
    *("-std=c11", "-O3", "-ffp-contract=off"),
    *("-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"),
)
_X86_FEATURES = ("sse4.2", "avx", "avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl")


def cpu_flags(target: Target) -> list[str]:
    """Features and not the CPU's name, which a compiler older than the CPU would refuse."""
    flags = [f"-m{feature}" for feature in _X86_FEATURES if target.has(feature)]
    return flags + ["-mprefer-vector-width=512"] * target.has("avx512f")


def compile_all(jobs: Mapping[str, Source], target: Target) -> Iterator[tuple[str, bytes]]:
    """Each symbol in `jobs` with its object code."""
    if target.architecture != host.architecture(host.triple()):
        raise UnsupportedError(
            f"the target c makes objects only for this machine; for {target.triple}, write a "
            "C project, or use the target llvm"
        )

    def compiled(symbol: str) -> tuple[str, bytes]:
        with toolchain.workspace() as folder:
            (folder / "kernel.c").write_text(jobs[symbol].text)
            flags = [*FLAGS, *cpu_flags(target), "-fPIC", f"-D{ENTRY_MACRO}={symbol}"]
            toolchain.run_compiler([*flags, "-c", "kernel.c"], cwd=folder)
            return symbol, (folder / "kernel.o").read_bytes()

    with ThreadPoolExecutor(host.thread_count()) as threads:
        yield from threads.map(compiled, jobs)
