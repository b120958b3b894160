"""The `main` of a C project, which holds the model to results that the oracle gave."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.ir import dtypes
from refcomp.lowering.codegen.c.headers import member_names
from refcomp.lowering.codegen.c.project import LONG_STRINGS, long_string
from refcomp.lowering.codegen.c.text import c_type, filled, string
from refcomp.runtime.module_files import HEADER_MARK
from refcomp.runtime.plans import Plan

# Statements that return the value of `x`, which holds the bits of a float that C lacks.
_DECODERS = {
    "bfloat16": """const uint32_t bits = (uint32_t)x << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;""",
    "float16": """const int exponent = x >> 10 & 31, fraction = x & 1023;
    const double finite = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    return (x >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NAN : INFINITY);""",
}


def sources(
    plan: Plan,
    name: str,
    inputs: Sequence[NDArray[Any]],
    expected: Sequence[NDArray[Any]],
    allowed: Sequence[float],
    embedded: bool,
) -> dict[str, str]:
    """The text of `main.c`, and of the data that it includes."""
    entries, is_open = [entry for entry, _ in plan.outputs], not plan.has_fixed_shapes
    stored = {f"input{n}": array.tobytes() for n, array in enumerate(inputs)}
    stored |= {f"expected{n}": x.astype(np.float64).tobytes() for n, x in enumerate(expected)}
    data = [
        f"static _Alignas(64) const unsigned char {label}[] =\n{long_string(content)};\n"
        for label, content in stored.items()
    ]
    pointers = [f"(const void *)input{n}" for n in range(len(inputs))]
    arguments = [*pointers, *(f"output{n}" for n in range(len(expected)))]
    declarations = [_output(n, array, is_open) for n, array in enumerate(expected)]
    comparisons = [
        f"passed &= agrees({string(entry.name)}, value{n}, expected{n}, "
        f"{expected[n].size}, {_literal(allowed[n])});"
        for n, entry in enumerate(entries)
    ]
    if is_open:
        given = ", ".join(map(_member, pointers, inputs)) or "0"
        declarations.append(
            f"static const {name}_inputs inputs = {{{given}}};\nstatic {name}_outputs outputs;\n"
        )
        arguments, members = ["&inputs", "&outputs"], member_names(entries)
        comparisons = [
            line
            for n, member in enumerate(members)
            for line in _if_shaped(n, member, entries[n].name, expected[n].shape, comparisons[n])
        ]
        comparisons.append(f"{name}_release(&outputs);")
    main = filled(
        "main.c",
        name=name,
        outputs="\n".join(declarations),
        load=0 if embedded else f'{name}_load_weights("{name}_weights.bin")',
        arguments=", ".join(arguments),
        comparisons="\n".join(f"    {line}" for line in comparisons),
    )
    return {"main.c": main, "main_data.h": "\n".join([HEADER_MARK, LONG_STRINGS, *data])}


def _member(pointer: str, array: NDArray[Any]) -> str:
    shape = f", {{{', '.join(map(str, array.shape))}}}" if array.ndim else ""
    return f"{{{pointer}{shape}}}"


def _if_shaped(number: int, member: str, name: str, shape: Sequence[int], then: str) -> list[str]:
    """Lines that find an open output, and compare it if its shape is right."""
    tests = " || ".join(f"outputs.{member}.shape[{axis}] != {n}" for axis, n in enumerate(shape))
    complaint = string(f"{name}: its shape should be {list(shape)}")
    checked = [f"if ({tests}) passed = 0, puts({complaint});", f"else {then}"] if shape else [then]
    return [f"output{number} = outputs.{member}.data;", *checked]


def _output(number: int, like: NDArray[Any], is_open: bool) -> str:
    """An output's memory or pointer, and a function that reads an element of it as a double."""
    dtype = like.dtype.name
    decoder = _DECODERS.get(dtype, "return (double)x;")
    if c_type(dtype) == "uint8_t" and dtype not in ("uint8", "bool"):
        values = np.arange(256, dtype=np.uint8).view(dtypes.to_numpy(dtype)).astype(np.float64)
        table = ", ".join(map(_literal, values.tolist()))
        decoder = f"static const double values[] = {{{table}}};\n    return values[x];"
    memory = f"_Alignas(64) {c_type(dtype)} output{number}[{like.size or 1}]"
    return (
        f"static {f'const {c_type(dtype)} *output{number}' if is_open else memory};\n\n"
        f"static double value{number}(size_t at)\n{{\n"
        f"    const {c_type(dtype)} x = output{number}[at];\n    {decoder}\n}}\n"
    )


def _literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else str(value).upper().replace("INF", "INFINITY")
