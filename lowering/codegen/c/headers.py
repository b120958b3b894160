"""The C header that declares the plain entry of an exported function or model."""

from collections.abc import Iterable, Sequence

from refcomp.ir import dtypes
from refcomp.ir.nodes import Var
from refcomp.ir.statements import Buffer, Function
from refcomp.lowering.codegen.c.text import c_type, comment, identifiers
from refcomp.lowering.codegen.exports.routines import signature
from refcomp.runtime.formats.descriptions import entry_parameters
from refcomp.runtime.module_files import HEADER_MARK
from refcomp.runtime.plans import Entry, Plan

_CONVENTIONS = comment(
    "Arrays are row-major, with no gaps. The result is 0, or a status to look up below."
)


def parameter_names(function: Function) -> dict[Buffer | Var, str]:
    params = entry_parameters(function)
    return dict(zip(params, identifiers(param.name for param in params), strict=True))


def prototype(function: Function) -> str:
    """The head of NAME_run, with a line for each parameter."""
    names = parameter_names(function)
    lines = [
        f"\n    {_declared_type(function, param)}{name}{',' * (number < len(names))}"
        f"  {comment(_explained(function, param))}"
        for number, (param, name) in enumerate(names.items(), 1)
    ]
    return f"int32_t {function.name}_run({''.join(lines) or 'void'}\n)"


def open_prototype(name: str) -> str:
    return f"int32_t {name}_run(const {name}_inputs *inputs, {name}_outputs *outputs)"


def header(function: Function, declarations: str = "") -> str:
    """The whole header, with any other `declarations` at its end."""
    entry = f"{_CONVENTIONS}\n{prototype(function)};"
    return _header(function.name, entry, declarations)


def model_header(plan: Plan, name: str, declarations: str = "") -> str:
    """A model with open shapes takes and gives structures, in which each array has its shape."""
    if plan.has_fixed_shapes:
        return header(signature(plan, name), declarations)
    entries = f"""\
typedef struct {{
{_members(plan.inputs, "const ") or "    char none;"}
}} {name}_inputs;

typedef struct {{
{_members([entry for entry, _ in plan.outputs], "")}
}} {name}_outputs;

{_CONVENTIONS}
/* This fills `outputs`, whose arrays last until they are released. A failure leaves it empty. */
{open_prototype(name)};

/* Takes the very structure that a run was given, and empties it. It may be empty already. */
void {name}_release({name}_outputs *outputs);"""
    return _header(name, entries, declarations)


def member_names(entries: Iterable[Entry]) -> list[str]:
    """Those in the structure of a model's inputs, or of its outputs."""
    return identifiers(entry.name for entry in entries)


def _members(entries: Sequence[Entry], qualifier: str) -> str:
    lines = []
    for entry, name in zip(entries, member_names(entries), strict=True):
        shape = f" int64_t shape[{len(entry.shape)}];" if entry.shape else ""
        declared = f"struct {{ {qualifier}{c_type(entry.dtype)} *data;{shape} }} {name};"
        lines.append(f"    {declared}  {comment(f'{entry.name}: {entry}')}")
    return "\n".join(lines)


def _header(name: str, entries: str, declarations: str) -> str:
    guard = f"REFCOMP_{name}_H"
    return f"""\
{HEADER_MARK}
#ifndef {guard}
#define {guard}

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{entries}

/* What a status means. The text is never freed. */
const char *{name}_error(int32_t status);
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
