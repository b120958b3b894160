"""The modules that stand in for TVM's. They exist only in this process, and only once asked for."""

import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from refcomp.compat import tvm_names
from refcomp.errors import RefcompError, UnsupportedError
from refcomp.te.schedule import Schedule, Stage


class NotCoveredError(UnsupportedError, AttributeError):
    """A name of TVM's that has no counterpart. As an AttributeError, it lets `hasattr` ask."""


def not_covered(name: str) -> str:
    advice = next((f": {text}" for start, text in tvm_names.ADVICE.items() if start in name), "")
    return f"{name} is not covered by refcomp.compat{advice}"


class Partial:
    """A class that has only some of the members of TVM's, and says so of the others."""

    def __getattr__(self, name: str) -> Any:
        raise NotCoveredError(not_covered(f"{type(self).__name__}.{name}"))


@cache
def _members(module: str) -> dict[str, tuple[str, str]]:
    """For each name in one of TVM's modules, the module of refcomp that has it, and as what."""
    members = {}
    for home, words in tvm_names.MODULES[module].items():
        for word in words.split():
            spelling, _, own = word.partition("=")
            members[spelling] = f"refcomp.{home}".rstrip("."), own or spelling
    return members


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        full, members = f"{self.__name__}.{name}", _members(_meant(self.__name__))
        if name == "__all__":
            return list(members)
        if name in members:
            home, own = members[name]
            value = getattr(import_module(home), own)
        elif _meant(full) in tvm_names.MODULES:
            value = import_module(full)
        else:
            raise NotCoveredError(not_covered(full))
        setattr(self, name, value)
        return value

    def __dir__(self) -> list[str]:
        return sorted(self.__all__)


def _meant(module: str) -> str:
    """The name under which `tvm_names.MODULES` lists a module, which may have moved."""
    parent, _, last = module.rpartition(".")
    full = f"{_meant(parent)}.{last}" if parent else last
    return tvm_names.MOVED.get(full, full)


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] not in tvm_names.ROOTS:
            return None
        if _meant(fullname) not in tvm_names.MODULES:
            # `from tvm import x` would put its own message in place of a ModuleNotFoundError's.
            raise ImportError(not_covered(fullname), name=fullname)
        return ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Each name is looked up on first use, so a script that has no model never loads onnx."""


_FINDER = _Finder()


def install() -> None:
    """Make `import tvm`, and the old `import topi`, mean refcomp for the rest of this process."""
    if not isinstance(sys.modules.get("tvm"), _Module | None):
        raise RefcompError(
            "another tvm is imported already; restart, and call refcomp.compat.install() first"
        )
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    for shared in (Schedule, Stage):  # Scripts get refcomp's own.
        shared.__getattr__ = Partial.__getattr__  # type: ignore[union-attr]
