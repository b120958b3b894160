"""refcomp: a reference tensor compiler in pure Python.

Each name is imported on first use, so that `import refcomp` loads neither Numba nor onnx.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from refcomp.errors import (
    ArgumentError,
    ExprError,
    FormatError,
    MismatchError,
    RefcompError,
    ScheduleError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from refcomp import backend, ir, kernels, lowering, te
    from refcomp.checking.loop_passes import verify
    from refcomp.checking.schedules import check
    from refcomp.driver.model import Model, load
    from refcomp.driver.output_formats import compile
    from refcomp.explorer import explain
    from refcomp.functions import jit
    from refcomp.kernels.scheduling import auto_schedule
    from refcomp.lowering.entry_points import build, lower
    from refcomp.oracle import evaluate
    from refcomp.runtime.devices.opencl import opencl_queue
    from refcomp.runtime.formats.params import (
        load_param_dict,
        load_param_dict_from_file,
        save_param_dict,
        save_param_dict_to_file,
    )
    from refcomp.runtime.global_functions import get_global_func, register_func
    from refcomp.runtime.loaded_modules import load_module, system_lib
    from refcomp.runtime.model_run import Result, run
    from refcomp.runtime.package import Package
    from refcomp.runtime.toolchain import create_shared
    from refcomp.tuning.knobs import knob, tuned
    from refcomp.tuning.tuner import tune

__version__ = "0.2.0"

# Three subpackages are links to folders beside this one. On Windows, Git writes links as files.
if os.path.isfile(os.path.join(__path__[0], "kernels")):
    __path__.append(os.path.dirname(__path__[0]))

_SUBMODULES = ("backend", "ir", "kernels", "lowering", "te")
_HOMES = {
    "Model": "driver.model",
    "Package": "runtime.package",
    "Result": "runtime.model_run",
    "auto_schedule": "kernels.scheduling",
    "build": "lowering.entry_points",
    "check": "checking.schedules",
    "compile": "driver.output_formats",
    "create_shared": "runtime.toolchain",
    "evaluate": "oracle",
    "explain": "explorer",
    "get_global_func": "runtime.global_functions",
    "jit": "functions",
    "knob": "tuning.knobs",
    "load": "driver.model",
    "load_module": "runtime.loaded_modules",
    "load_param_dict": "runtime.formats.params",
    "load_param_dict_from_file": "runtime.formats.params",
    "lower": "lowering.entry_points",
    "opencl_queue": "runtime.devices.opencl",
    "register_func": "runtime.global_functions",
    "run": "runtime.model_run",
    "save_param_dict": "runtime.formats.params",
    "save_param_dict_to_file": "runtime.formats.params",
    "system_lib": "runtime.loaded_modules",
    "tune": "tuning.tuner",
    "tuned": "tuning.knobs",
    "verify": "checking.loop_passes",
}

__all__ = [
    "ArgumentError",
    "ExprError",
    "FormatError",
    "MismatchError",
    "Model",
    "Package",
    "RefcompError",
    "Result",
    "ScheduleError",
    "UnsupportedError",
    "auto_schedule",
    "backend",
    "build",
    "check",
    "compile",
    "create_shared",
    "evaluate",
    "explain",
    "get_global_func",
    "ir",
    "jit",
    "kernels",
    "knob",
    "load",
    "load_module",
    "load_param_dict",
    "load_param_dict_from_file",
    "lower",
    "lowering",
    "opencl_queue",
    "register_func",
    "run",
    "save_param_dict",
    "save_param_dict_to_file",
    "system_lib",
    "te",
    "tune",
    "tuned",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _SUBMODULES:
        raise AttributeError(f"module 'refcomp' has no attribute {name!r}")
    from refcomp.runtime.garbage_collector import collecting_seldom

    with collecting_seldom():
        if name in _SUBMODULES:
            return import_module(f"refcomp.{name}")
        value = globals()[name] = getattr(import_module(f"refcomp.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
