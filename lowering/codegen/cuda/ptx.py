"""Compiles the kernels of a source to one PTX module, which needs no GPU."""

import re
from typing import Any

from refcomp.errors import UnsupportedError
from refcomp.ir.dtypes import to_numpy
from refcomp.runtime.devices.programs import DeviceProgram

# A directive at the top level starts a line, and runs up to the next that does.
_DIRECTIVE = re.compile(
    r"^(?=\.(?:version|target|address_size|visible|func|global|common|extern))", re.M
)
_DECLARED = re.compile(r"\.(?:func|entry)\s+(?:\([^)]*\)\s*)?([\w$]+)")


def kernels_in(source: str) -> dict[str, Any]:
    """The functions of a source, by name. This needs numba-cuda."""
    namespace: dict[str, Any] = {"__name__": "kernels"}
    try:
        exec(compile(source, "<cuda>", "exec"), namespace)
    except SyntaxError as error:
        raise UnsupportedError(f"{error.msg} in a kernel; fuse some of its loops") from None
    return namespace


def compile_ptx(source: str, architecture: str) -> str:
    """PTX for an architecture such as "sm_90". An entry's name holds that of its kernel."""
    from refcomp.lowering.codegen.cuda.names import SIMULATED, cuda

    if SIMULATED:
        raise UnsupportedError("the simulator compiles nothing; unset NUMBA_ENABLE_CUDASIM for PTX")
    if not (found := re.fullmatch(r"sm_(\d+)(\d)", architecture)):
        raise UnsupportedError(f"an architecture is written like sm_90, not {architecture!r}")
    namespace, directives = kernels_in(source), dict[object, str]()
    for name, (parameters, _) in DeviceProgram.of(source).kernels.items():
        text, _ = cuda.compile_ptx(
            namespace[name].py_func,
            tuple(map(numba_type, parameters)),
            cc=(int(found[1]), int(found[2])),
        )
        # Each kernel brings the header again, and its own copy of any library function.
        for part in _DIRECTIVE.split(re.sub(r"//.*", "", text))[1:]:
            declared = _DECLARED.search(part)
            directives.setdefault((declared[1], "{" in part) if declared else part.strip(), part)
    return "".join(directives.values())


def numba_type(annotation: str) -> object:
    from numba import from_dtype

    element = from_dtype(to_numpy(annotation.removesuffix("*")))
    return element[::1] if annotation.endswith("*") else element
