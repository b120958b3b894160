"""Plants a fault in the running compiler, by changing the code of one function. No file changes."""

import ast
import importlib
import inspect
import pkgutil
from contextlib import contextmanager
from functools import cache
from operator import attrgetter

PACKAGES = (
    "compiler",
    "kernels.scheduling",
    "lowering.passes",
    "lowering.approximations",
    "lowering.gpu",
)


@cache
def _functions():
    """The module, the qualified name and the source of each function and method."""
    found = []
    for package in (importlib.import_module(f"refcomp.{name}") for name in PACKAGES):
        for info in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            module = importlib.import_module(info.name)
            for top in ast.parse(inspect.getsource(module)).body:
                is_class = isinstance(top, ast.ClassDef)
                for node in top.body if is_class else [top]:
                    if isinstance(node, ast.FunctionDef):
                        name = f"{top.name}.{node.name}" if is_class else node.name
                        found.append((module, name, ast.unparse(node)))
    return found


@contextmanager
def planted(fault):
    """Gives the name of the faulty module. Raises LookupError if the fault no longer applies."""
    places = [place for place in _functions() for _ in range(place[2].count(fault.old))]
    if len(places) != 1:
        raise LookupError(
            f"the fault in {fault.site}, that {fault.description}, no longer applies: "
            f"{fault.old!r} occurs {len(places)} times. Write it again in faults.py"
        )
    ((module, name, source),) = places
    function = inspect.unwrap(attrgetter(name)(module))
    right = function.__code__
    compiled = compile(source.replace(fault.old, fault.new), f"<faulty {name}>", "exec")
    (function.__code__,) = (
        code for code in compiled.co_consts if getattr(code, "co_name", "") == right.co_name
    )
    try:
        yield module.__name__
    finally:
        function.__code__ = right
