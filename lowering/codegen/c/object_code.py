"""C source to object code, through the system's compiler."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from refcomp.errors import UnsupportedError
from refcomp.lowering.codegen.c.source import ENTRY_MACRO
from refcomp.lowering.codegen.compile_queue import CompileJob, Deliver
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
    if flags and host.system_of(target.triple) == "windows":
        # There GCC may spill a wider vector to a misaligned place, and crash: its bug 54412.
        return [*flags, "-mprefer-vector-width=128"]
    return flags + ["-mprefer-vector-width=512"] * target.has("avx512f")


def settings() -> str:
    """What else decides the code of a source."""
    return toolchain.compiler_identity()


def compile_all(jobs: Iterable[CompileJob], deliver: Deliver) -> None:
    """Give `deliver` each job with its object code."""
    with ThreadPoolExecutor(host.thread_count()) as threads:
        for job, code in threads.map(_compiled, jobs):
            deliver(job, code)


def _compiled(job: CompileJob) -> tuple[CompileJob, bytes]:
    if host.platform_of(job.target.triple) != host.platform_of(host.triple()):
        raise UnsupportedError(
            f"the target c makes objects only for this machine; for {job.target.triple}, write a "
            "C project, or use the target llvm"
        )
    with toolchain.workspace() as folder:
        (folder / "kernel.c").write_bytes(job.source.text.encode())
        flags = [*FLAGS, *cpu_flags(job.target), "-fPIC", f"-D{ENTRY_MACRO}={job.symbol}"]
        if host.system_of(job.target.triple) == "windows":  # whose C library lacks `sincos`
            flags += ["-fno-builtin-sin", "-fno-builtin-sinf"]
        toolchain.run_compiler([*flags, "-c", "kernel.c", "-o", "kernel.o"], cwd=folder)
        return job, (folder / "kernel.o").read_bytes()
