"""The C header that declares the plain entry of an exported function or model."""

from refcomp.ir import dtypes
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Buffer, Function
from refcomp.lowering.codegen.c.text import c_type, comment, identifier
from refcomp.runtime.exports import HEADER_MARK
from refcomp.runtime.formats.descriptions import entry_parameters


def parameter_names(function: Function) -> dict[Buffer | Var, str]:
    names: dict[Buffer | Var, str] = {}
    for param in entry_parameters(function):
        names[param] = identifier(param.name, set(names.values()))
    return names


def prototype(function: Function) -> str:
    """The head of NAME_run, with a line for each parameter."""
    names = parameter_names(function)
    lines = [
        f"\n    {_declared_type(function, param)}{name}{',' * (number < len(names))}"
        f"  {comment(_explained(function, param))}"
        for number, (param, name) in enumerate(names.items(), 1)
    ]
    return f"int32_t {function.name}_run({''.join(lines) or 'void'}\n)"


def header(function: Function, declarations: str = "") -> str:
    """The whole header, with any other `declarations` at its end."""
    guard = f"REFCOMP_{function.name}_H"
    return f"""\
{HEADER_MARK}
#ifndef {guard}
#define {guard}

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Arrays are row-major, with no gaps. The result is 0, or a status to look up below. */
{prototype(function)};

/* What a status means. The text is never freed. */
const char *{function.name}_error(int32_t status);
{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""


def _declared_type(function: Function, param: Buffer | Var) -> str:
    if isinstance(param, Buffer):
        return f"{'' if param in function.outputs else 'const '}{c_type(param.dtype)} *"
    as_it_is = dtypes.is_float(param.dtype) or param.dtype == "uint64"
    return f"{c_type(param.dtype) if as_it_is else 'int64_t'} "


def _explained(function: Function, param: Buffer | Var) -> str:
    if isinstance(param, Var):
        return f"{param.name}: {'a size' if param in function.sizes else param.declared}"
    role = "output" if param in function.outputs else "input"
    return f"{role} {param.name}: {param.dtype}[{', '.join(map(repr, param.extents))}]"
