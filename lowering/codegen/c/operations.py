"""The operations that C leaves undefined, or defines otherwise, as small inline functions.

Only those that a source uses are written into it.
"""

from collections.abc import Iterable
from importlib.resources import files
from string import Template

from refcomp.ir import dtypes
from refcomp.lowering.codegen.c.text import c_type

# T is the type, and U an unsigned type at least as wide as both T and int, in which T wraps.
_ON_INTEGERS = {
    "add": "return ($T)(($U)a + ($U)b);",
    "sub": "return ($T)(($U)a - ($U)b);",
    "mul": "return ($T)(($U)a * ($U)b);",
    "neg": "return ($T)(0 - ($U)a);",
    "min": "return a < b ? a : b;",
    "max": "return a > b ? a : b;",
    "shl": "return ($U)b < $bits ? ($T)(($U)a << b) : 0;",
    "popcount": "$T count = 0;\n"
    "for (uint${bits}_t rest = (uint${bits}_t)a; rest; rest &= rest - 1) count++;\n"
    "return count;",
}
_ON_UNSIGNED = {
    "abs": "return a;",
    "shr": "return b < $bits ? a >> b : 0;",
    **dict.fromkeys(("floordiv", "truncdiv"), "return b ? a / b : 0;"),
    **dict.fromkeys(("floormod", "truncmod"), "return b ? a % b : 0;"),
}
_TRIVIAL_DIVISOR = "if (b == 0 || b == -1) return "  # either may trap
_ON_SIGNED = {
    "abs": "return a < 0 ? ($T)(0 - ($U)a) : a;",
    "shr": "return a >> (($U)b < $bits ? b : $bits - 1);",
    "truncdiv": _TRIVIAL_DIVISOR + "($T)(($U)a * ($U)b);\nreturn a / b;",
    "truncmod": _TRIVIAL_DIVISOR + "0;\nreturn a % b;",
    "floordiv": _TRIVIAL_DIVISOR + "($T)(($U)a * ($U)b);\n"
    "return a / b - (a % b != 0 && (a < 0) != (b < 0));",
    "floormod": _TRIVIAL_DIVISOR + "0;\nreturn a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);",
    # For a positive divisor. A branch would keep the loop around it from being vectorised.
    "quotient": "const $T sign = a >> ($bits - 1);\nreturn ((a ^ sign) / b) ^ sign;",
    "remainder": "const $T rest = a % b;\nreturn rest + (b & (rest >> ($bits - 1)));",
}
_ON_FLOATS = {
    "min": "return a < b || isnan(a) ? a : b;",
    "max": "return a > b || isnan(a) ? a : b;",
    "fma": "#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)\nreturn fma$f(a, b, c);\n"
    "#else\nreturn a * b + c;\n#endif",
}
_UNARY = ("neg", "abs", "popcount")
_ALLOCATE = """\
/* Memory that starts on a cache line, or NULL. Windows has no aligned_alloc, so the byte before
   it says how far it lies from the start of malloc's block. */
static inline void *rc_allocate(size_t itemsize, int64_t count)
{
    unsigned char *const block = malloc(itemsize * (size_t)(count > 0 ? count : 0) + 64);
    if (!block) return NULL;
    const unsigned char gap = (unsigned char)(64 - (uintptr_t)block % 64);
    block[gap - 1] = gap;
    return block + gap;
}

static inline void rc_free(void *start)
{
    if (start) free((unsigned char *)start - ((unsigned char *)start)[-1]);
}
"""


def short_name(dtype: str) -> str:
    """Such as "f32": the end of a function's name, and a member of `rc_slot`."""
    names = {"index": "i64", "bool": "boolean"}
    return names.get(dtype) or f"{dtype[0]}{dtypes.bits(dtype)}"


class Helpers:
    """Collects definitions. Each method returns the name of the function that it has defined."""

    def __init__(self) -> None:
        self._definitions: dict[str, str] = {}

    def operation(self, op: str, dtype: str) -> str:
        table = _ON_INTEGERS | (_ON_UNSIGNED if dtypes.is_unsigned(dtype) else _ON_SIGNED)
        own, bits = c_type(dtype), dtypes.bits(dtype)
        body = Template((_ON_FLOATS if dtypes.is_float(dtype) else table)[op]).substitute(
            T=own, U=f"uint{max(bits, 32)}_t", bits=bits, f="f" * (dtype == "float32")
        )
        letters = "a" if op in _UNARY else "abc" if op == "fma" else "ab"
        parameters = [f"{own} {letter}" for letter in letters]
        return self._define(f"rc_{op}_{short_name(dtype)}", own, parameters, body)

    def saturation(self, source: str, target: str) -> str:
        least, greatest = dtypes.integer_range(target)
        limits = c_type(target).removesuffix("_t").upper()
        body = (
            f"if (isnan(a)) return 0;\n"
            f"if (a <= {least}.0f) return {f'{limits}_MIN' if least else 0};\n"
            f"return a >= {greatest + 1}.0f ? {limits}_MAX : ({c_type(target)})a;"
        )
        name = f"rc_{short_name(source)}_to_{short_name(target)}"
        return self._define(name, c_type(target), [f"{c_type(source)} a"], body)

    def reinterpretation(self, source: str, target: str) -> str:
        body = f"{c_type(target)} b;\nmemcpy(&b, &a, sizeof b);\nreturn b;"
        name = f"rc_{short_name(source)}_as_{short_name(target)}"
        return self._define(name, c_type(target), [f"{c_type(source)} a"], body)

    def allocation(self) -> str:
        self._definitions["rc_allocate"] = _ALLOCATE
        return "rc_allocate"

    def _define(self, name: str, result: str, parameters: Iterable[str], body: str) -> str:
        lines = [line if line[0] == "#" else f"    {line}" for line in body.splitlines()]
        head = f"static inline {result} {name}({', '.join(parameters)})"
        self._definitions[name] = "\n".join([head, "{", *lines, "}\n"])
        return name

    def __str__(self) -> str:
        return "\n".join(text for _, text in sorted(self._definitions.items()))


def prelude() -> str:
    """The includes, macros and types that every kernel needs."""
    return files(__package__).joinpath("prelude.h").read_text("utf-8")
