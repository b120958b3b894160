"""Generated source to unoptimised LLVM IR, through Numba.

Numba reads the bytecode, infers the types and lowers each function. It does so for a target of
our own, whose whole library is the table in `primitives`: there are no registries to load, no
overloads to search, no wrappers and no reference counts, which is what makes it quick.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from types import FunctionType, SimpleNamespace
from typing import Any, Self

from llvmlite import ir as ll
from numba.core import bytecode, funcdesc, interpreter, ir, lowering, typeinfer, typing
from numba.core.base import BaseContext
from numba.core.compiler import Flags
from numba.core.errors import NumbaWarning, WarningsFixer  # type: ignore[attr-defined]
from numba.core.targetconfig import ConfigStack
from numba.core.typeconv import Conversion

from refcomp.ir.dtypes import INDEX
from refcomp.lowering.codegen import arithmetic, control, dot_instructions, memory  # noqa: F401
from refcomp.lowering.codegen.line_numbers import LineNumbers
from refcomp.lowering.codegen.primitives import (
    I64,
    NOTHING,
    POINTER,
    PRIMITIVES,
    Builder,
    KernelModule,
    Number,
    Type,
    Typed,
    Value,
    Word,
    parse_type,
)
from refcomp.lowering.codegen.source import PythonSource
from refcomp.lowering.target import Target


def to_llvm(source: PythonSource, symbol: str, target: Target, with_lines: bool = False) -> str:
    """The LLVM module for `source`, whose one external function is `symbol`."""
    module = KernelModule(target)
    entry, lines = source.entry(), LineNumbers(module) if with_lines else None
    with ConfigStack().enter(Flags()):
        for function in entry.__globals__.values():  # a callee is defined before its caller
            if isinstance(function, FunctionType) and function.__globals__ is entry.__globals__:
                name = "kernel.entry" if function is entry else ""
                lowered = _lower(function, module, name, lines)
    control.define_entry(lowered, symbol)
    return str(module)


def _lower(function: Any, module: Any, name: str, lines: LineNumbers | None) -> Any:
    context = _target_context()
    identity = bytecode.FunctionIdentity.from_function(function)
    code = _Interpreter(identity).interpret(_instructions(identity))
    parameters = {key: parse_type(text) for key, text in function.__annotations__.items()}

    inference = _Inference(context.typing_context, code, WarningsFixer(NumbaWarning))
    for position, (parameter, its_type) in enumerate(parameters.items()):
        inference.seed_argument(parameter, position, its_type)
    inference.seed_return(control.STATUS)
    inference.build_constraint()
    inference.propagate()
    variables, result, calls = inference.unify()

    description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
        code, variables, result, calls, mangler=None, inline=False, noalias=True, abi_tags=()
    )
    description.mangled_name = name or function.__name__
    library = SimpleNamespace(create_ir_module=lambda _: module)
    lower = _Lower(context, library, description, code)
    lower.lines = lines
    lower.lower_normal_function(description)
    lower.finish()
    return lower.function


def _instructions(identity: Any) -> Any:
    """A function's bytecode without the padding for inline caches, which is most of it."""
    code = bytecode.ByteCode(identity)
    real = [instruction for instruction in code if instruction.opname != "CACHE"]
    for instruction, following in pairwise(real):
        if not instruction.is_jump:  # a jump counts from its own end, and has no padding
            instruction.next = following.offset
    code.table, code.labels = {each.offset: each for each in real}, set(code.labels)
    return code


class _Interpreter(interpreter.Interpreter):
    def post_process(self, peepholes: Any, code: Any) -> Any:
        """The source has none of what they rewrite: no `with`, list, dict or `*arguments`."""
        return code


@lru_cache(4096, typed=True)
def _type_of(value: Any) -> Type:
    match value:
        case bool():
            return Number("bool")
        case int():
            return Number(INDEX, known=value)
        case float():
            return Number("float64")
    return Word(getattr(value, "__name__", str(value)))


@lru_cache(4096)
def _resolve(function: Any, arguments: tuple[Any, ...]) -> Typed:
    word: Any = function if isinstance(function, Word) else _type_of(function)
    return PRIMITIVES[word.text](*arguments)


class _Inference(typeinfer.TypeInferer):
    def propagate(self) -> None:
        """One round is enough, since the source gives each variable its value before any use."""
        for constraint in self.constraints.constraints:
            constraint(self)

    def typeof_const(self, inst: Any, target: Any, const: Any) -> None:
        self.add_type(target.name, _type_of(const), loc=inst.loc)

    def typeof_global(self, inst: Any, target: Any, gvar: Any) -> None:
        self.typeof_const(inst, target, gvar.name if callable(gvar.value) else gvar.value)


class _TypingContext(typing.BaseContext):
    def refresh(self) -> None:
        """There are no registries to load."""

    def resolve_value_type(self, value: Any) -> Type:
        return _type_of(value)

    def resolve_function_type(self, function: Any, args: Sequence[Any], keywords: Any) -> Any:
        return typing.signature(_resolve(function, tuple(args))[0], *args)

    def resolve_static_getitem(self, *args: Any, **keywords: Any) -> None:
        """A constant subscript is like any other."""

    def can_convert(self, source: Type, destination: Type) -> Any:
        return Conversion.exact if source.llvm == destination.llvm else None


class _Convention:
    """Arguments are passed as they are, and every return goes through one last block."""

    def decode_arguments(self, builder: Builder, types: Any, function: Any) -> Any:
        return function.args

    def return_value(self, builder: Builder, status: Value) -> None:
        builder.returns.append((status, builder.block))


class _TargetContext(BaseContext):
    call_conv = _Convention()

    def subtarget(self, **options: Any) -> Self:
        return self

    def refresh(self) -> None:
        """There are no registries to load."""

    def get_function(self, function: Any, signature: Any) -> Callable[..., Value]:
        _, emit = _resolve(function, tuple(signature.args))
        return lambda builder, args, loc=None: emit(builder, *args)

    def get_constant_generic(self, builder: Builder, its_type: Type, value: Any) -> Value:
        return NOTHING if isinstance(its_type, Word) else ll.Constant(its_type.llvm, value)

    def cast(self, builder: Builder, value: Value, source: Type, destination: Type) -> Value:
        return value  # the source spells out every conversion

    def pair_first(self, builder: Builder, pair: Value, its_type: Any) -> Value:
        return pair[0]

    def pair_second(self, builder: Builder, pair: Value, its_type: Any) -> Value:
        return pair[1]


@cache
def _target_context() -> _TargetContext:
    return _TargetContext(_TypingContext(), "cpu")


class _Lower(lowering.Lower):
    lines: LineNumbers | None

    def setup_function(self, description: Any) -> None:
        signature = ll.FunctionType(I64, [its_type.llvm for its_type in description.argtypes])
        self.function = ll.Function(self.module, signature, description.mangled_name)
        self.function.linkage = "internal"
        # Inlined, a function would be optimised twice, and its `noalias` would be weakened.
        for attribute in ("noinline", "nounwind"):
            self.function.attributes.add(attribute)
        for parameter in self.function.args:
            if parameter.type == POINTER:
                parameter.add_attribute("noalias")
        self.entry_block = self.function.append_basic_block("entry")
        self.builder = Builder(self.entry_block)

    def lower_block(self, block: Any) -> None:
        for instruction in block.body:
            self.loc = instruction.loc
            if self.lines:
                self.builder.debug_metadata = self.lines.tag(self.function, self.loc.line)
            if isinstance(instruction, ir.Assign):  # `lower_inst` would first turn it into text
                name = instruction.target.name
                self.storevar(self.lower_assign(self.typeof(name), instruction), name)
            else:
                self.lower_inst(instruction)

    def _find_singly_assigned_variable(self) -> None:
        """`storevar` has a simpler rule."""

    def storevar(self, value: Value, name: str, argidx: int | None = None) -> None:
        """Source is block-scoped, so a variable assigned only once needs no cell."""
        if len(self.func_ir._definitions[name]) == 1:
            self.varmap[name] = value
            return
        if name not in self.varmap:
            self.varmap[name] = self.builder.local(value.type)
        self.builder.store(value, self.varmap[name])

    def loadvar(self, name: str) -> Value:
        held = self.varmap[name]
        if len(self.func_ir._definitions[name]) == 1:
            return held
        return self.builder.load(held, typ=held.allocated_type)

    def lower_binop(self, result: Type, expression: Any, operator: Any) -> Value:
        _, emit = _resolve(operator, self.fndesc.calltypes[expression].args)
        return emit(self.builder, *(self.loadvar(v.name) for v in (expression.lhs, expression.rhs)))

    def lower_call(self, result: Type, call: Any) -> Value:
        _, emit = _resolve(self.typeof(call.func.name), self.fndesc.calltypes[call].args)
        return emit(self.builder, *[self.loadvar(argument.name) for argument in call.args])

    def finish(self) -> None:
        """Write the block that frees the heap and returns."""
        builder, last = self.builder, self.function.append_basic_block("return")
        builder.position_at_end(last)
        status = builder.phi(I64)
        for value, block in builder.returns:
            status.add_incoming(value, block)
            ll.IRBuilder(block).branch(last)
        for owner in builder.heap_cells:
            memory.free(builder, owner)
        builder.ret(status)
        control.mark_unrolled_loops(builder)
