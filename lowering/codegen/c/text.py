"""Users' names and words in C source, where they must stay names and words."""

import re
from collections.abc import Container, Iterable
from importlib.resources import files
from string import Template

from refcomp.ir import operations

_MATH = (*operations.UNARY_MATH, *operations.BINARY_MATH, *operations.ROUNDINGS, "rint", "fabs")
# A header may be included from C++, so its keywords count too.
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast requires restrict return short signed sizeof
    static static_assert static_cast struct switch template this thread_local throw true try typedef
    typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
_MACROS = "I errno i386 isinf isnan linux math_errhandling stderr stdin stdout unix"
_OUR_OWN = "free memcpy runtime slots start status stop"
_RESERVED = frozenset(
    (*f"{_KEYWORDS} {_MACROS} {_OUR_OWN}".split(), *_MATH, *(f"{name}f" for name in _MATH))
)
# The standard headers' macros and types, and our prelude's names.
_LOOKS_RESERVED = re.compile(r"[A-Z][A-Z0-9_]{2,}|(M|rc)_.*|.*_t")
_ESCAPES = tuple(
    chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"
    for byte in range(256)
)


class _Template(Template):
    delimiter = "@"  # since a Makefile is full of "$"


def filled(template: str, **fields: object) -> str:
    """A file in `templates`, with its fields filled in."""
    text = files(__package__).joinpath("templates", f"{template}.in").read_text("utf-8")
    return _Template(text).substitute(fields)


def identifier(wanted: str, taken: Container[str]) -> str:
    """A C name like `wanted` that is not among `taken`."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", wanted)[:40].strip("_")
    stem = stem if stem[:1].isalpha() else f"v{stem}"
    if stem in _RESERVED or _LOOKS_RESERVED.fullmatch(stem):
        stem = f"the_{stem}_"
    name, number = stem, 0
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def identifiers(wanted: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Distinct C names, one for each."""
    names, seen = [], set(taken)
    for name in wanted:
        names.append(identifier(name, seen))
        seen.add(names[-1])
    return names


def string(data: str | bytes) -> str:
    """A string literal."""
    data = data.encode(errors="replace") if isinstance(data, str) else data
    return f'"{data.decode("latin-1").translate(_ESCAPES)}"'


def comment(words: str) -> str:
    """A comment of one line."""
    safe = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", ascii(words)[1:-1])
    return "/* " + safe.replace("\\'", "'") + " */"


def c_type(dtype: str) -> str:
    """The type of an element in memory. A narrow float or integer is held as its bits."""
    if dtype in ("float32", "float64"):
        return "float" if dtype == "float32" else "double"
    if re.fullmatch("u?int(8|16|32|64)", dtype):
        return f"{dtype}_t"
    return {"index": "int64_t", "float16": "uint16_t", "bfloat16": "uint16_t"}.get(dtype, "uint8_t")
