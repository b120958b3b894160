"""Trying a target in another process, since LLVM ends its own when it is given a bad one."""

import difflib
import re
import subprocess
import sys
from functools import cache

from refcomp.runtime import host

_TRIAL = """
import sys, llvmlite.binding as llvm
triple, cpu, features, code = sys.argv[1:]
llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features)
if code:
    machine.emit_object(llvm.parse_assembly(f'target triple = "{triple}" {code}'))
"""
_CODE = """
declare float @sinf(float)
define <4 x float> @f(<4 x float> %x, ptr %p) {
  %a = load float, ptr %p
  %b = call float @sinf(float %a)
  %c = insertelement <4 x float> %x, float %b, i64 0
  %d = fmul <4 x float> %c, %x
  ret <4 x float> %d
}
"""
_EMITTED = ("x86_64", "aarch64")  # Other architectures get C source.
_ARCHITECTURES = (*_EMITTED, "arm", "armv7l", "riscv32", "riscv64", "wasm32", "i686", "hexagon")
# LLVM takes these, but they change how floats and addresses are passed.
_OTHER_CONVENTIONS = {"+soft-float", "+16bit-mode", "+32bit-mode", "-64bit-mode", "-fp-armv8"}


@cache
def fault_of(triple: str, cpu: str, features: tuple[str, ...]) -> str:
    """Why LLVM cannot compile for a target, or "" if it can."""
    architecture = host.architecture(triple)
    is_emitted = architecture in _EMITTED
    done = _try(triple, cpu, ",".join(features), _CODE if is_emitted else "")
    if re.search("No available targets|unable to get target", done.stderr, re.IGNORECASE):
        near = _nearest(architecture, _ARCHITECTURES)
        return f"LLVM has no target {triple!r}{near or '; a triple looks like aarch64-linux-gnu'}"
    if unknown := re.search(r"'[+-]?(.*)' is not a recognized (processor|feature)", done.stderr):
        cpus, _, named = _try(triple, "help").stderr.partition("Available features")
        kind, listing = ("CPU", cpus) if unknown[2] == "processor" else ("feature", named)
        near = _nearest(unknown[1], tuple(re.findall(r"^  (\S+)", listing, re.MULTILINE)))
        return f"LLVM knows no {kind} {unknown[1]!r} for {architecture}{near}"
    if done.returncode:
        return f"LLVM cannot compile for it: {done.stderr.strip().rpartition(chr(10))[2]:.200}"
    if is_emitted and (other := _OTHER_CONVENTIONS.intersection(features)):
        return f"code with {min(other)} cannot call the C library"
    return ""


def _try(
    triple: str, cpu: str, features: str = "", code: str = ""
) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-P", "-c", _TRIAL, triple, cpu, features, code]
    return subprocess.run(command, capture_output=True, encoding="locale", errors="replace")


def _nearest(name: str, names: tuple[str, ...]) -> str:
    near = difflib.get_close_matches(name.lower(), names, n=1)
    return f"; did you mean {near[0]}?" if near else ""
