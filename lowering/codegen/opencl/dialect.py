"""Where OpenCL C spells things otherwise than C."""

import re

from refcomp.ir.dtypes import integer_range
from refcomp.lowering.codegen.c.expressions import CSpeller
from refcomp.lowering.codegen.c.operations import Helpers, short_name
from refcomp.lowering.codegen.c.text import c_type

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_TYPES = {f"{u}int{bits}": f"{u}{name}" for u in ("", "u") for bits, name in _INTEGERS.items()}
# The names of <stdint.h>. They are macros, since some drivers have typedefs of their own.
_MACROS = {
    **{f"{dtype}_t": name for dtype, name in _TYPES.items()},
    **{f"{t.upper()}_MAX": f"{integer_range(t)[1]}{'U' * (t[0] == 'u')}L" for t in _TYPES},
    **{f"INT{bits}_MIN": f"(-INT{bits}_MAX - 1)" for bits in _INTEGERS},
    "RC_PRAGMA(text)": "_Pragma(#text)",
    "RC_UNROLL(count)": "RC_PRAGMA(unroll count)",
    "INT64_C(n)": "n##L",
    "UINT64_C(n)": "n##UL",
}
# Its keywords, types and macros beyond C's, and the built-in functions that we call.
RESERVED = re.compile(
    r"(u?(char|short|int|long)|float|double|half|quad|bool)\d*(x\d+)?|(as|cl|convert|get|vec)_.*"
    r"|atomic_.*|v(load|store).*|barrier|complex|constant|generic|global|imaginary|kernel(_exec)?|local|pipe|printf|uniform"
    r"|(read|write)_only|read_write"
)


def prelude(text: str, has_float64: bool) -> str:
    """What must come before `text`. The source says itself where a multiply and an add may fuse."""
    lines = ["#pragma OPENCL FP_CONTRACT OFF"]
    lines += ["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] * has_float64
    words = set(re.findall(r"\w+", text))
    words |= {word.replace("_MIN", "_MAX").replace("_UNROLL", "_PRAGMA") for word in words}
    lines += [f"#define {k} {v}" for k, v in _MACROS.items() if k.partition("(")[0] in words]
    return "\n".join(lines) + "\n"


class DeviceHelpers(Helpers):
    def operation(self, op: str, dtype: str) -> str:
        if op != "fma":
            return super().operation(op, dtype)
        body, own = "#pragma OPENCL FP_CONTRACT ON\nreturn a * b + c;", c_type(dtype)
        return self._define(f"rc_fma_{short_name(dtype)}", own, [f"{own} {x}" for x in "abc"], body)

    def reinterpretation(self, source: str, target: str) -> str:
        body = f"return as_{_TYPES.get(target) or c_type(target)}(a);"
        name = f"rc_{short_name(source)}_as_{short_name(target)}"
        return self._define(name, c_type(target), [f"{c_type(source)} a"], body)


class OpenCLSpeller(CSpeller):
    FLOAT32_SUFFIX = ""  # its math functions are overloaded
