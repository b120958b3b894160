"""The names that generated source imports: dtypes, and the functions of NVIDIA's libdevice.

Numba's simulator has no libdevice, so there each function is its NumPy twin.
"""

import operator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from refcomp.errors import UnsupportedError
from refcomp.lowering.codegen import numpy_intrinsics
from refcomp.lowering.codegen.cuda.expressions import LIBRARY

if find_spec("numba_cuda") is None:
    raise UnsupportedError(
        "running or compiling for the target cuda needs numba-cuda: pip install 'refcomp[cuda]'. "
        'The target "interp" runs a GPU schedule without it'
    )

from numba import config, cuda

SIMULATED = bool(config.ENABLE_CUDASIM)
_OPERATIONS = {name: key for key, name in LIBRARY.items()}

boolean = np.bool_
__all__ = ["SIMULATED", "boolean", "cuda"]


def __getattr__(name: str) -> Any:
    if name not in _OPERATIONS:
        if name == "inf" or name in np.sctypeDict:
            return getattr(np, name)
        raise AttributeError(name)
    if not SIMULATED:
        from numba.cuda import libdevice

        return getattr(libdevice, name)
    op, dtype = _OPERATIONS[name]
    if op == "reinterpret":
        return partial(numpy_intrinsics.reinterpret, dtype=dtype)
    return operator.mul if op == "mul" else getattr(numpy_intrinsics, op)
