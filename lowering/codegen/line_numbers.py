"""Debug information that ties each machine instruction to its line of the generated Python.

It changes no instruction. The assembly then has a `.loc FILE LINE` before each run of them.
"""

from typing import Any

from llvmlite import ir as ll


class LineNumbers:
    """Declares line tables in `module`, and gives the tag for each line of its functions."""

    def __init__(self, module: Any) -> None:
        self._module, self._scopes = module, dict[str, Any]()
        self._file = module.add_debug_info("DIFile", {"filename": "kernel.py", "directory": ""})
        self._type = module.add_debug_info("DISubroutineType", {"types": []})
        unit = {
            "language": ll.DIToken("DW_LANG_Python"),
            "file": self._file,
            "emissionKind": ll.DIToken("LineTablesOnly"),
        }
        self._unit = module.add_debug_info("DICompileUnit", unit, is_distinct=True)
        module.add_named_metadata("llvm.dbg.cu", self._unit)
        number = ll.IntType(32)
        module.add_named_metadata("llvm.module.flags", [number(2), "Debug Info Version", number(3)])

    def tag(self, function: Any, line: int) -> Any:
        """What a builder's `debug_metadata` is while it writes `line` in `function`."""
        if function.name not in self._scopes:
            fields = {"name": function.name, "file": self._file, "type": self._type}
            fields |= {"unit": self._unit, "isDefinition": True}
            scope = self._module.add_debug_info("DISubprogram", fields, is_distinct=True)
            function.set_metadata("dbg", self._scopes.setdefault(function.name, scope))
        place = {"line": line, "scope": self._scopes[function.name]}
        return self._module.add_debug_info("DILocation", place)
