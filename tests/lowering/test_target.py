"""A target that LLVM cannot compile for is an error, and never the end of the process."""

import pytest

import refcomp as rc
from refcomp.lowering.target import Target
from tests.deploying import models

X86, ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (f"{X86} -mcpu=haswel", "no CPU 'haswel' for x86_64; did you mean haswell"),
        (f"{ARM} -mcpu=neoverse_n1", "did you mean neoverse-n1"),
        (f"{X86} -mattr=+avx512", "no feature 'avx512' for x86_64; did you mean avx512"),
        (f"{X86} -mcpu=pentium4", "64-bit"),
        (f"{X86} -mattr=+soft-float", "cannot call the C library"),
        (f"{X86} -mcpu=cortex-a53", "no CPU 'cortex-a53' for x86_64"),
        (f"{ARM} -mattr=+avx2", "no feature 'avx2' for aarch64"),
        ("llvm -mtriple=aarch46-linux-gnu", "did you mean aarch64"),
    ],
)
def test_a_bad_target_is_an_argument_error(target, message):
    with pytest.raises(rc.ArgumentError, match=message):
        rc.compile(models.lookup(), target)


def test_any_name_that_llvm_knows_is_taken():
    assert Target.parse(f"{X86} -mcpu=btver2 -mattr=-movbe").cpu == "btver2"
    assert Target.parse("llvm -mtriple=armv7l-linux-gnueabihf -mattr=+neon").has("neon")


def test_c_source_is_written_for_any_cpu():
    with pytest.warns(UserWarning, match="no target 'unheard-of'"):
        assert Target.parse("c -mtriple=unheard-of -mcpu=special").cpu == "special"
