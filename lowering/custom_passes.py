"""Passes that users write: what each must leave behind, so that its faults carry its name.

The compiler's own passes trust the IR. A user's may leave a variable unbound or mix two dtypes,
which would otherwise surface much later, as an error inside Numba.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import wraps

from refcomp.errors import ArgumentError, ExprError
from refcomp.ir import operations
from refcomp.ir import statements as ir
from refcomp.ir.dtypes import INDEX, is_float
from refcomp.ir.nodes import Call, Load, Node, Select, Var
from refcomp.ir.printer import format_body
from refcomp.ir.traversal import walk
from refcomp.lowering.subscript_checks import check_subscripts

Pass = Callable[[ir.Function], ir.Function]


def pass_name(step: object) -> str:
    """The name of a function, of the function in a `partial`, or of a callable's class."""
    return getattr(getattr(step, "func", step), "__name__", type(step).__name__)


def vetted(passes: Sequence[Pass], trusted: Collection[Pass]) -> list[Pass]:
    """`passes`, with the result of each stranger inspected, and its subscripts kept in range."""
    if not isinstance(passes, Sequence) or not all(map(callable, passes)):
        raise ArgumentError(
            "passes is a list of functions from loop IR to loop IR, "
            "such as [*lowering.DEFAULT_PASSES, my_pass]"
        )
    if all(step in trusted for step in passes):
        return list(passes)
    return [*(step if step in trusted else _inspected(step) for step in passes), check_subscripts]


def _inspected(step: Pass) -> Pass:
    @wraps(step)
    def run(function: ir.Function) -> ir.Function:
        result = step(function)
        if problem := next(_problems(result, function), None):
            raise ExprError(f"the pass {run.__name__} {problem}")
        return result

    run.__name__ = pass_name(step)
    return run


def _problems(result: object, before: ir.Function) -> Iterator[str]:
    if not isinstance(result, ir.Function):
        yield f"returned {type(result).__name__}; return dataclasses.replace(function, body=...)"
    elif (result.params, result.outputs) != (before.params, before.outputs):
        yield "changed the function's parameters, which its callers rely on"
    else:
        given: set[object] = {
            *result.params,
            *result.sizes,
            *(buffer for buffer, _ in result.constants),
        }
        yield from _in_body(result.body, given, given - set(result.outputs))


def _in_body(body: ir.Body, outside: set[object], inputs: set[object]) -> Iterator[str]:
    """Only the first problem is meaningful: the search for the next assumes that there is none."""
    if not isinstance(body, tuple) or not all(isinstance(s, ir.Statement) for s in body):
        yield "left a body that is not a tuple of statements"
    known = set(outside)
    for statement in body:
        nodes = ir.expressions(statement)
        for stray in (node for node in nodes if not isinstance(node, Node)):
            yield f"left {stray!r} where a node must be; write a number as ir.Const(value, dtype)"
        for problem in _in_statement(statement, nodes, known, inputs):
            line = format_body((ir.with_bodies(statement, lambda _: ()),)).partition("\n")[0]
            yield f"left `{line}`, in which {problem}"
        match statement:
            case ir.Let(name) | ir.Allocate(name):
                known.add(name)
            case ir.For(var, body=inner):
                yield from _in_body(inner, known | {var}, inputs)
            case ir.While() | ir.If():
                for inner in (statement.body, getattr(statement, "orelse", ())):
                    yield from _in_body(inner, known, inputs)


def _in_statement(
    statement: ir.Statement, nodes: Sequence[Node], known: set[object], inputs: set[object]
) -> Iterator[str]:
    wanted: list[tuple[Node, str]] = []
    match statement:
        case ir.Store(buffer, indices, value, mask):
            nodes, wanted = [*nodes, Load(buffer, indices, mask)], [(value, buffer.dtype)]
            if buffer in inputs:
                yield f"the input {buffer.name} is written"
        case ir.For() | ir.Allocate():
            wanted = [(node, INDEX) for node in nodes]
        case ir.If(condition) | ir.While(condition) | ir.Assert(condition):
            wanted = [(condition, "bool")]
        case ir.Let(var, value):
            wanted = [(value, var.dtype)]
    if isinstance(statement, ir.For | ir.Let) and statement.var in known:
        yield f"{statement.var.name} is bound a second time; copy a body with lowering.renamed"
    for node in walk(*nodes):
        match node:
            case Var() if node not in known:
                yield f"no loop or Let gives {node.name} a value"
            case Load(source) if source not in known:
                yield f"{source.name} is not allocated"
            case Load(source, indices):
                if len(indices) != len(source.extents):
                    yield f"{source.name} needs {len(source.extents)} subscripts"
                wanted += [(index, INDEX) for index in indices]
            case Select(condition, if_true, if_false):
                wanted += [(condition, "bool"), (if_false, if_true.dtype)]
            case Call(op, (first, *others)):
                if op not in _operations_on(first.dtype):
                    yield f"{op!r} is not an operation on {first.dtype}"
                wanted += [(other, first.dtype) for other in others]
    yield from (f"{n} is {n.dtype}, not {dtype}" for n, dtype in wanted if n.dtype != dtype)


def _operations_on(dtype: str) -> frozenset[str]:
    if dtype == "bool":
        return operations.ON_BOOLS
    return operations.ON_FLOATS if is_float(dtype) else operations.ON_INTEGERS
