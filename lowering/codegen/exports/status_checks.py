"""Writing an LLVM function that returns a status as soon as something is wrong."""

from collections.abc import Mapping, Sequence
from typing import Any

from llvmlite import ir as ll

from refcomp.ir import traversal
from refcomp.ir.nodes import Call, Cast, Const, Node, Var
from refcomp.ir.statements import Function
from refcomp.lowering.codegen import arithmetic  # noqa: F401  (fills PRIMITIVES)
from refcomp.lowering.codegen.primitives import I8, I32, POINTER, PRIMITIVES, Builder, Number, Value

_PRIMITIVE_NAMES = {"and": "and_", "or": "or_", "not": "invert", "div": "truediv"}


class Checker(Builder):
    """Defines `name` in `module`. All the functions of one export share `messages`."""

    def __init__(
        self, module: Any, name: str, parameters: Sequence[Any], messages: list[str]
    ) -> None:
        function = ll.Function(module, ll.FunctionType(I32, parameters), name)
        function.attributes.add("nounwind")
        super().__init__(function.append_basic_block("entry"))
        self.messages = messages

    def fail_if(self, condition: Value, message: str) -> None:
        self.messages.append(message)
        with self.if_then(condition, likely=False):
            self.ret(I32(len(self.messages)))

    def is_null(self, pointer: Value) -> Value:
        return self.icmp_unsigned("==", pointer, ll.Constant(POINTER, None))

    def field(self, base: Value, offset: int, llvm_type: Any) -> Value:
        """The value that lies `offset` bytes into a structure."""
        return self.load(self.element(base, I8, offset), typ=llvm_type)

    def extent(self, root: Node, sizes: Mapping[Any, Value]) -> Value:
        """The length of a dimension, which is 0 where its formula is negative."""
        values = dict(sizes)
        for node in traversal.walk(root):
            if isinstance(node, Const):
                values[node] = ll.Constant(Number(node.dtype).llvm, node.value)
            elif not isinstance(node, Var):
                name = "boolean" if node.dtype == "bool" else node.dtype
                if not isinstance(node, Cast):
                    name = node.op if isinstance(node, Call) else "select"
                primitive = PRIMITIVES[_PRIMITIVE_NAMES.get(name, name)]
                _, emit = primitive(*(Number(arg.dtype) for arg in node.args))
                values[node] = emit(self, *(values[arg] for arg in node.args))
        return self.intrinsic("smax", values[root], values[root].type(0))


def describe(function: Function, position: int) -> str:
    return f"argument {position + 1} of {function.name} ({function.params[position].name})"


def constant_data(module: Any, name: str, value: Any) -> Value:
    """A private global that holds an LLVM constant or some bytes."""
    if isinstance(value, bytes):
        value = ll.Constant(ll.ArrayType(I8, len(value)), bytearray(value))
    data = ll.GlobalVariable(module, value.type, module.get_unique_name(name))
    data.linkage, data.global_constant, data.initializer = "private", True, value
    data.type = POINTER
    return data


def constant_array(module: Any, name: str, element: Any, values: Sequence[Any]) -> Value:
    return constant_data(module, name, ll.Constant(ll.ArrayType(element, len(values)), values))


def constant_text(module: Any, text: str) -> Value:
    return constant_data(module, "text", text.encode(errors="replace") + b"\0")
