"""What an exported function says about itself: its parameters, and the CPU that it needs.

The description is JSON, in a section of the object file. A linker joins the sections of several
objects, so a library lists all its functions, and that can be read before anything is loaded.
"""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

from refcomp.ir import dtypes
from refcomp.ir.nodes import Call, Cast, Const, Node, Select, Var
from refcomp.ir.statements import Buffer, Function
from refcomp.runtime.formats.cpu_requirements import Requirements
from refcomp.runtime.formats.documents import check_version, listed, reading, typed
from refcomp.runtime.formats.object_files import own_section

_NEWEST_VERSION = 2


@dataclass(frozen=True)
class Description:
    """`function` need have no body. For a model, `graph` is its plan, as `plan_text` has it.

    The `version` is that of the plan. A model with open shapes has a function of no parameters.
    """

    function: Function
    requirements: Requirements
    graph: str = ""
    version: int = 1

    @property
    def has_open_shapes(self) -> bool:
        return self.version > 1 and not self.function.params

    def to_bytes(self) -> bytes:
        """JSON, ended by a zero byte."""
        function, params = self.function, self.function.params
        variables = entry_variables(function)
        document = {
            "version": self.version,
            "name": function.name,
            "variables": [[var.name, var.dtype, var.declared] for var in variables],
            "params": [
                [p.name, p.dtype, [_encode(extent, variables) for extent in p.extents]]
                if isinstance(p, Buffer)
                else variables.index(p)
                for p in params
            ],
            "outputs": [params.index(output) for output in function.outputs],
            "in_place": [[params.index(a), params.index(b)] for a, b in function.in_place],
            "updated": [[params.index(a), params.index(b)] for a, b in function.updated],
            "requirements": asdict(self.requirements),
            "graph": self.graph,
        }
        return json.dumps(document).encode() + b"\0"

    @classmethod
    def from_bytes(cls, text: bytes) -> Self:
        """The inverse of `to_bytes`, without the zero byte."""
        with reading("the description of a function"):
            document = json.loads(text)
            check_version(document, _NEWEST_VERSION, "this library")
            variables = [
                Var(typed(name, str), _dtype(dtype), declared=_dtype(declared))
                for name, dtype, declared in document["variables"]
            ]
            params: list[Any] = [
                variables[p]
                if isinstance(p, int)
                else Buffer(p[0], tuple(_decode(e, variables) for e in p[2]), _dtype(p[1]))
                for p in document["params"]
            ]
            function = Function(
                typed(document["name"], str),
                tuple(params),
                tuple(params[n] for n in listed(document["outputs"], int)),
                (),
                tuple((params[a], params[b]) for a, b in document["in_place"]),
                updated=tuple((params[a], params[b]) for a, b in document.get("updated", ())),
            )
            requirements = Requirements.from_document(document["requirements"])
            return cls(function, requirements, typed(document["graph"], str), document["version"])


def descriptions_in(image: bytes) -> list[Description]:
    """The functions that an object file or a shared library exports."""
    return [Description.from_bytes(t) for t in own_section(image).split(b"\0") if t]


def entry_parameters(function: Function) -> list[Buffer | Var]:
    """What the plain C entry takes: the parameters, and then the other sizes."""
    return [*function.params, *(size for size in function.sizes if size not in function.params)]


def entry_variables(function: Function) -> list[Var]:
    """The scalars and sizes, oldest first, so that copies made in this order sort alike."""
    variables = [p for p in entry_parameters(function) if isinstance(p, Var)]
    return sorted(variables, key=lambda var: var.serial)


def _dtype(name: str) -> str:
    return name if name == dtypes.INDEX else dtypes.canonical(name)


def _encode(node: Node, variables: list[Var]) -> list[Any]:
    if isinstance(node, Var):
        return ["variable", variables.index(node)]
    if isinstance(node, Const):
        return ["constant", node.value, node.dtype]
    args = [_encode(arg, variables) for arg in node.args]
    if isinstance(node, Cast):
        return ["cast", *args, node.dtype]
    return [node.op if isinstance(node, Call) else "select", *args]


def _decode(form: list[Any], variables: list[Var]) -> Node:
    match form:
        case ["variable", position]:
            return variables[position]
        case ["constant", value, dtype]:
            return Const(value, _dtype(dtype))
        case ["cast", value, dtype]:
            return Cast(_decode(value, variables), _dtype(dtype))
    op, *args = form
    nodes = [_decode(arg, variables) for arg in args]
    return Select(*nodes) if op == "select" else Call(op, *nodes)
