"""The public surface, read from the code. `python -m tests.surface` writes its two records."""

import dataclasses
import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import typer

from refcomp.cli.main import app

ROOT = Path(__file__).parent.parent
REFERENCE, SNAPSHOT = ROOT / "docs" / "api.md", ROOT / "tests" / "stored" / "surface.json"
MODULES = (
    *("refcomp", "refcomp.te", "refcomp.te.loops", "refcomp.te.schedule", "refcomp.kernels"),
    *("refcomp.backend", "refcomp.conformance", "refcomp.compat", "refcomp.graph"),
    *("refcomp.ir", "refcomp.lowering"),
)
# Users get these from public functions, and never construct them.
RESULTS = {
    "refcomp.runtime.module": ["Module", "NativeModule"],
    "refcomp.runtime.loaded_modules": ["LoadedModule"],
    "refcomp.runtime.graph_executor": ["GraphExecutor"],
    "refcomp.explorer": ["Explanation"],
    "refcomp.functions": ["JitFunction"],
}
CONSTRUCTED = re.compile(r"refcomp\.ir\..*|.*\.(Package|Case)")
_INTERNAL = "# What follows serves"
# Members that other modules of refcomp use, and users do not.
INTERNAL_MEMBERS = re.compile(
    r".*\.(Stage.scheme|Expr.node|Buffer.tensor|Function.updated"
    r"|ComputeOp.(rewritten|only_if)|(Operation|\w+Op).(expressions|variables|reading)|ScanOp.\w+"
    r"|Model.(network|backends|tuning_records|files)|Result._files|Case.(graph|operands|published)"
    r"|Outcome.(symptom|fingerprint|evidence)"
    r"|Report.(title|finding_of|blamed|others|extent|is_known|known)"
    r"|Node.(subgraphs|reads|overload|module)"
    r"|\w+(?<!Node).with_args)"
)


def members_of(kind):
    """The methods and properties of a class, up to its mark for internal ones."""
    source = inspect.getsource(kind).partition(_INTERNAL)[0]
    for name in re.findall(r"^    def ([a-z]\w*)", source, re.MULTILINE):
        yield name, inspect.getattr_static(kind, name)


def entries():
    """Each public name in full, with its object, under its heading."""
    seen = set()
    listed = [(name, name, import_module(name).__all__) for name in MODULES]
    listed += [("What they return", home, names) for home, names in RESULTS.items()]
    for heading, home, names in listed:
        for name in sorted(names):
            value = getattr(import_module(home), name)
            full = f"{home}.{name}" if heading == home else name
            if not inspect.ismodule(value):
                yield heading, full, value
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                members = ((heading, f"{full}.{own}", x) for own, x in members_of(value))
                yield from (entry for entry in members if not INTERNAL_MEMBERS.fullmatch(entry[1]))


def parameters(name, value):
    """As they are written, without annotations. None for what is not called."""
    value = getattr(value, "__func__", value)
    if not callable(value) or (inspect.isclass(value) and not CONSTRUCTED.fullmatch(name)):
        return None
    listed = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(value).parameters.values()
        if p.name not in ("self", "cls") and f"{name}.{p.name}" != "refcomp.ir.Function.updated"
    ]
    text = re.sub(r"<[^=]*?>+(?=[,)])", "...", str(inspect.Signature(listed)))
    return re.split(r", (?=[\w*/]+(?:=|,|$))", text[1:-1]) if listed else []


def commands(command=None, path="refcomp"):
    command = command or typer.main.get_command(app)
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def snapshot():
    found = {name: parameters(name, value) for _, name, value in entries()}
    for _, name, value in entries():
        if inspect.isclass(value) and dataclasses.is_dataclass(value):
            fields = (f"{name}.{field.name}" for field in dataclasses.fields(value))
            found |= dict.fromkeys(x for x in fields if not INTERNAL_MEMBERS.fullmatch(x))
    for path, command in commands():
        flags = (flag for p in command.params for flag in (*p.opts, *p.secondary_opts))
        found |= dict.fromkeys([path, *(f"{path} {flag}" for flag in flags if flag[0] == "-")])
    return found


def description(value):
    return inspect.cleandoc(value.__doc__ or "") if not isinstance(value, tuple) else "A tuple."


def reference():
    lines = ["# Reference", "", "`python -m tests.surface` writes this page from the docstrings."]
    last = None
    for heading, name, value in entries():
        lines += ["", f"## {heading}"] * (heading != last)
        listed, last = parameters(name, value), heading
        call = "" if listed is None else f"({', '.join(listed)})"
        text = description(value).replace("\n", "\n  ").replace("\n  \n", "\n\n")
        lines += ["", f"- **`{name.removeprefix(heading + '.')}{call}`**", f"  {text}"]
    lines += ["", "## Commands", "", "`--help` describes each flag.", ""]
    for path, command in commands():
        words = [
            max(p.opts, key=len) if p.opts[0][0] == "-" else p.name.upper() for p in command.params
        ]
        lines += [f"- **`{path}`** {command.help}"] + [f"  `{' '.join(words)}`"] * bool(words)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(reference(), encoding="utf-8")
    rows = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in snapshot().items())
    SNAPSHOT.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")
