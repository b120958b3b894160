"""The `main` of a C project, which holds the model to results that the oracle gave."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refcomp.ir import dtypes
from refcomp.ir.statements import Function
from refcomp.lowering.codegen.c.project import LONG_STRINGS, filled, long_string
from refcomp.lowering.codegen.c.text import c_type, string
from refcomp.runtime.exports import HEADER_MARK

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
    function: Function,
    inputs: Sequence[NDArray[Any]],
    expected: Sequence[NDArray[Any]],
    allowed: Sequence[float],
    embedded: bool,
) -> dict[str, str]:
    """The text of `main.c`, and of the data that it includes."""
    name = function.name
    stored = {f"input{n}": array.tobytes() for n, array in enumerate(inputs)}
    stored |= {f"expected{n}": x.astype(np.float64).tobytes() for n, x in enumerate(expected)}
    data = [
        f"static _Alignas(64) const unsigned char {label}[] =\n{long_string(content)};\n"
        for label, content in stored.items()
    ]
    arguments = [f"(const void *)input{n}" for n in range(len(inputs))]
    arguments += [f"output{n}" for n in range(len(expected))]
    comparisons = [
        f"    passed &= agrees({string(output.name)}, value{n}, expected{n}, "
        f"{expected[n].size}, {_literal(allowed[n])});"
        for n, output in enumerate(function.outputs)
    ]
    main = filled(
        "main.c",
        name=name,
        outputs="\n".join(_output(n, array) for n, array in enumerate(expected)),
        load=0 if embedded else f'{name}_load_weights("{name}_weights.bin")',
        arguments=", ".join(arguments),
        comparisons="\n".join(comparisons),
    )
    return {"main.c": main, "main_data.h": "\n".join([HEADER_MARK, LONG_STRINGS, *data])}


def _output(number: int, like: NDArray[Any]) -> str:
    """Memory for an output, and a function that reads an element of it as a double."""
    dtype = like.dtype.name
    decoder = _DECODERS.get(dtype, "return (double)x;")
    if c_type(dtype) == "uint8_t" and dtype not in ("uint8", "bool"):
        values = np.arange(256, dtype=np.uint8).view(dtypes.to_numpy(dtype)).astype(np.float64)
        table = ", ".join(map(_literal, values.tolist()))
        decoder = f"static const double values[] = {{{table}}};\n    return values[x];"
    return (
        f"static _Alignas(64) {c_type(dtype)} output{number}[{like.size or 1}];\n\n"
        f"static double value{number}(size_t at)\n{{\n"
        f"    const {c_type(dtype)} x = output{number}[at];\n    {decoder}\n}}\n"
    )


def _literal(value: float) -> str:
    return repr(value) if math.isfinite(value) else str(value).upper().replace("INF", "INFINITY")
