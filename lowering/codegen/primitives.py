"""The types that Numba gives to generated source, and the table of what that source may call.

A primitive is a function from argument types to a result type and an emitter; the emitter takes
a builder and LLVM values, and writes the instructions. That is the shape of Numba's own
`@intrinsic`. Numba's numeric types are not used: they widen what the IR says must wrap.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir as ll
from numba.core import types
from numba.extending import models, register_model

from refcomp.ir import dtypes
from refcomp.lowering.target import Target

I1, I8, I32, I64 = (ll.IntType(bits) for bits in (1, 8, 32, 64))
POINTER, VOID = ll.PointerType(), ll.VoidType()
NOTHING = ll.Constant(I1, 0)  # the value of what exists only at compile time
_FLOATS = {"float16": ll.HalfType(), "float32": ll.FloatType(), "float64": ll.DoubleType()}

Value = Any  # one of llvmlite's
Emitter = Callable[..., Value]
Typed = tuple[Any, Emitter]
PRIMITIVES: dict[str, Callable[..., Typed]] = {}


def primitive(*names: str) -> Callable[[Callable[..., Typed]], Callable[..., Typed]]:
    """Enter a function in the table. One with several names is told which it was called by."""

    def enter(function: Callable[..., Typed]) -> Callable[..., Typed]:
        for name in names:
            PRIMITIVES[name] = function if len(names) == 1 else partial(function, name)
        return function

    return enter


class Type(types.Type):
    """A Numba type whose values are one LLVM value."""

    def __init__(self, name: str, llvm: Any) -> None:
        super().__init__(name)
        self.llvm = llvm

    def __init_subclass__(cls) -> None:
        register_model(cls)(lambda manager, own: models.PrimitiveModel(manager, own, own.llvm))


class Number(Type):
    """A scalar or a vector. `known` is the value of an integer literal, and otherwise 0."""

    def __init__(self, dtype: str, lanes: int = 1, known: int = 0) -> None:
        self.dtype, self.lanes, self.known = dtype, lanes, known
        element = _FLOATS.get(dtype) or ll.IntType(dtypes.bits(dtype))
        super().__init__(f"{dtype}x{lanes}={known}", shaped(element, lanes))


class BufferPointer(Type):
    """A flat buffer. A bool takes a byte in it."""

    def __init__(self, dtype: str) -> None:
        self.dtype, self.itemsize = dtype, dtypes.itemsize(dtype)
        self.element = I8 if dtype == "bool" else Number(dtype).llvm
        super().__init__(f"{dtype}*", POINTER)


class SubscriptSpan(Type):
    """Subscripts at constant distances from one that is held."""

    def __init__(self, offsets: Sequence[int]) -> None:
        self.lanes, self.offsets = len(offsets), list(offsets)
        super().__init__(f"span{self.offsets}", I64)


class Bundle(Type):
    """Several values as one."""

    def __init__(self, role: str, members: tuple[Type, ...]) -> None:
        self.role, self.members = role, members
        super().__init__(f"{role}{members}", ll.LiteralStructType([m.llvm for m in members]))


class Word(Type):
    """A string, or the name of a function: nothing at run time."""

    def __init__(self, text: str) -> None:
        self.text = text
        super().__init__(repr(text), I1)

    def get_call_type(self, context: Any, args: Sequence[Any], keywords: Any) -> Any:
        return context.resolve_function_type(self, args, keywords)


def parse_type(annotation: str) -> Type:
    """The type that an annotation in generated source names."""
    if annotation == "runtime":
        return BufferPointer("uint8")
    if annotation.endswith("*"):
        return BufferPointer(annotation[:-1])
    dtype, _, lanes = annotation.rpartition("x")
    return Number(dtype, int(lanes)) if lanes.isdigit() else Number(annotation)


def shaped(element: Any, lanes: int) -> Any:
    """The LLVM type of `lanes` elements."""
    return element if lanes == 1 else ll.VectorType(element, lanes)


class _Spelt(ll.FormattedConstant):
    """A vector constant given as text. llvmlite would take the text for one lane's value."""

    def __init__(self, llvm_type: Any, text: str) -> None:
        self.type, self.constant = llvm_type, text


def constant(llvm_type: Any, value: float) -> Value:
    """A scalar constant, or a vector with that constant in every lane."""
    if isinstance(llvm_type, ll.VectorType):
        return _Spelt(llvm_type, f"splat ({ll.Constant(llvm_type.element, value)})")
    return ll.Constant(llvm_type, value)


def integers(element: Any, values: Sequence[int]) -> Value:
    """A constant vector of integers."""
    text = ", ".join(f"{element} {value}" for value in values)
    return _Spelt(ll.VectorType(element, len(values)), f"<{text}>")


def _mangle(llvm_type: Any) -> str:
    if isinstance(llvm_type, ll.VectorType):
        return f"v{llvm_type.count}{_mangle(llvm_type.element)}"
    return str(llvm_type.intrinsic_name)


class KernelModule(ll.Module):
    """An LLVM module that knows its CPU, for the few instructions that are asked for by name."""

    def __init__(self, target: Target) -> None:
        super().__init__("kernel")
        self.target = target


class Builder(ll.IRBuilder):
    """Writes one LLVM function, and remembers what must be finished at its end."""

    def __init__(self, block: Any) -> None:
        super().__init__(block)
        self.heap_cells: list[Value] = []  # each holds null, or memory to free on return
        self.returns: list[tuple[Value, Any]] = []  # each status, and the block that gives it
        self.loop_entries: list[Any] = []  # the blocks that jump into a loop to be unrolled

    def external(
        self, name: str, result: Any, *args: Value, attributes: Sequence[str] = ()
    ) -> Value:
        """Call a function of the C library, or of LLVM's."""
        function = self.module.globals.get(name)
        if function is None:
            signature = ll.FunctionType(result, [arg.type for arg in args])
            function = ll.Function(self.module, signature, name)
            for attribute in ("nounwind", *attributes):
                function.attributes.add(attribute)
        return self.call(function, args)

    def intrinsic(
        self, name: str, *args: Value, result: Any = None, of: Sequence[Any] = ()
    ) -> Value:
        """Call `llvm.<name>` for the types `of`. These and `result` default to the first's type."""
        suffix = ".".join(map(_mangle, of or [args[0].type]))
        return self.external(f"llvm.{name}.{suffix}", result or args[0].type, *args)

    def local(self, llvm_type: Any, initial: Value = None) -> Value:
        """Room on the stack, reserved once however often this point is reached."""
        entry = ll.IRBuilder(self.function.entry_basic_block)
        entry.position_at_start(entry.block)
        cell = entry.alloca(llvm_type)
        cell.type = POINTER
        if initial is not None:
            entry.store(initial, cell)
        self.position_at_end(self.block)
        return cell

    def element(self, base: Value, llvm_type: Any, at: Value) -> Value:
        """The address of `base[at]`."""
        return self.gep(base, [I64(at) if isinstance(at, int) else at], source_etype=llvm_type)

    def splat(self, value: Value, lanes: int) -> Value:
        """`value` in every lane. A vector is left as it is."""
        if lanes == 1 or isinstance(value.type, ll.VectorType):
            return value
        empty = ll.Constant(ll.VectorType(value.type, lanes), ll.Undefined)
        first = self.insert_element(empty, value, I32(0))
        return self.shuffle(first, empty, [0] * lanes)

    def shuffle(self, first: Value, second: Value, picks: Sequence[int]) -> Value:
        """Lanes picked from two vectors laid end to end."""
        mask = integers(I32, picks)
        instruction = ll.Instruction(
            self.block,
            shaped(first.type.element, len(picks)),
            "shufflevector",
            [first, second, mask],
        )
        instruction.descr = lambda text: text.append(f"shufflevector {_typed(first, second, mask)}")
        self._insert(instruction)
        return instruction

    def record(self, values: Sequence[Value]) -> Value:
        """`values` as one structure."""
        result = ll.Constant(ll.LiteralStructType([value.type for value in values]), ll.Undefined)
        for position, value in enumerate(values):
            result = self.insert_value(result, value, position)
        return result


def _typed(*values: Value) -> str:
    return ", ".join(f"{value.type} {value.get_reference()}" for value in values)
