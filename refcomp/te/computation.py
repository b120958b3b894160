"""`te.compute`: a tensor defined element by element."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir.nodes import TRUE, Const, Node, Select, conjunction
from refcomp.ir.traversal import loads, substitute
from refcomp.te.expr import AxisVar, Expr, IterVar, as_node, defining
from refcomp.te.reduction import ReduceExpr, Reduction
from refcomp.te.tensor import Operation, Tensor, as_extents

_scoped_tag: ContextVar[str] = ContextVar("tag", default="")


class ComputeOp(Operation):
    """Tensors of one shape. At each point of `axis`, output `n` is `values[n]`.

    With a `reduction`, `values` are its terms, and its results are rounded to the outputs' dtypes.
    """

    def __init__(
        self,
        name: str,
        axis: Sequence[IterVar],
        values: Sequence[Node],
        reduction: Reduction | None = None,
        dtypes: Sequence[str] | None = None,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        extents = tuple(a.extent for a in axis)
        dtypes = dtypes or [value.dtype for value in values]
        super().__init__(name, [(extents, dtype) for dtype in dtypes], tag, attrs)
        self.axis, self.values, self.reduction = tuple(axis), tuple(values), reduction
        self.reduce_axis = reduction.axes if reduction else ()
        self.input_tensors = tuple(dict.fromkeys(load.source for load in loads(*self.expressions)))

    @property
    def expressions(self) -> tuple[Node, ...]:
        """Every node that the definition evaluates."""
        if self.reduction is None:
            return self.values
        bounds = [node for axis in self.reduce_axis for node in (axis.start, axis.extent)]
        return (*self.values, self.reduction.where, *self.reduction.init, *bounds)

    @property
    def body(self) -> tuple[Expr, ...]:
        """The expression of each output."""
        if self.reduction is None:
            return tuple(map(Expr, self.values))
        results = tuple(tensor.dtype for tensor in self.outputs)
        return tuple(
            ReduceExpr(self.reduction, self.values, results, i) for i in range(len(results))
        )

    def rewritten(
        self,
        change: Callable[[Node], Node],
        name: str | None = None,
        axis: Sequence[IterVar] | None = None,
    ) -> ComputeOp:
        """A new operation with `change` applied to each expression of this one.

        A reduce axis is kept, as the same object, unless its range changes.
        """
        renewed: dict[Any, Node] = {}

        def changed(node: Node) -> Node:
            return substitute(change(node), renewed) if renewed else change(node)

        reduction = self.reduction
        if reduction:
            axes = []
            for old in reduction.axes:
                start, extent = changed(old.start), changed(old.extent)
                same = start is old.start and extent is old.extent
                axes.append(old if same else IterVar(old.name, "reduce", extent, start))
                if not same:
                    renewed[old.symbol] = axes[-1].symbol
            init = tuple(map(changed, reduction.init))
            reduction = Reduction(reduction.combiner, tuple(axes), changed(reduction.where), init)
        op = ComputeOp(
            self.name if name is None else name,
            self.axis if axis is None else axis,
            [changed(value) for value in self.values],
            reduction,
            [tensor.dtype for tensor in self.outputs],
            self.tag,
            self.attrs,
        )
        op.origin = self.origin
        return op

    def only_if(self, condition: Node) -> ComputeOp:
        """The same where `condition` holds. Elsewhere it reads nothing, and means nothing."""
        if condition is TRUE:
            return self
        values, reduction = self.values, self.reduction
        if reduction:
            init = tuple(guarded(condition, value) for value in reduction.init)
            where = conjunction(condition, guarded(condition, reduction.where))
            reduction = replace(reduction, where=where, init=init)
        else:
            values = tuple(guarded(condition, value) for value in values)
        dtypes = [tensor.dtype for tensor in self.outputs]
        op = ComputeOp(self.name, self.axis, values, reduction, dtypes, self.tag, self.attrs)
        op.origin = self.origin
        return op


def guarded(condition: Node, node: Node) -> Node:
    """`node`, reading nothing unless `condition` holds."""
    is_lazy = node.reads and condition is not TRUE
    return Select(condition, node, Const(0, node.dtype)) if is_lazy else node


def compute_nodes(extents: Sequence[Node], element: Callable[..., Node], name: str) -> Tensor:
    """`compute` for the compiler's own use: `element` takes and gives bare nodes."""
    axes = [IterVar(f"i{n}", "spatial", extent) for n, extent in enumerate(extents)]
    return ComputeOp(name, axes, [element(*(axis.symbol for axis in axes))]).output(0)


def axis_names(fcompute: Callable[..., Any], rank: int, extra: Sequence[str] | None) -> list[str]:
    """A name for each of `rank` axes, from the parameters of the function that takes them."""
    parameters = inspect.signature(fcompute).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    names = [p.name for p in positional if p.default is p.empty]
    if len(names) > rank or (len(names) < rank and not variadic):
        raise ExprError(
            f"the shape has {rank} dimensions, but the function takes {len(names)} axes. "
            "Give it one parameter for each dimension, or *indices"
        )
    rest = list(extra or [])[: rank - len(names)]
    return [*names, *rest, *(f"i{n}" for n in range(len(names) + len(rest), rank))]


def check_scope(op: ComputeOp) -> None:
    """Every axis in the definition is one of its own, and a range uses only earlier axes."""
    bound = {axis.symbol for axis in op.axis}

    def check(*nodes: Node) -> None:
        for var in (v for node in nodes for v in node.vars if isinstance(v, AxisVar)):
            if var not in bound:
                raise ExprError(
                    f"{op.name} uses the axis {var.name}, which is not one of its own. "
                    f"A reduce axis must be listed in the reduction: te.sum(..., axis={var.name})"
                )

    for axis in op.reduce_axis:
        check(axis.start, axis.extent)
        bound.add(axis.symbol)
    check(*op.expressions)
    for source in op.input_tensors:
        if not isinstance(source, Tensor):
            raise ExprError(f"{op.name} reads the buffer {source.name}; a compute reads tensors")


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at `(i, j, ...)` is `fcompute(i, j, ...)`.

    The axes are named after the function's parameters. If it returns a tuple, so does this.
    """
    extents = as_extents(shape)
    names = axis_names(fcompute, len(extents), varargs_names)
    axes = [IterVar(n, "spatial", extent) for n, extent in zip(names, extents, strict=True)]
    with defining():
        returned = fcompute(*axes)
    results = list(returned) if isinstance(returned, list | tuple) else [returned]
    tag = tag or _scoped_tag.get()
    if not results:
        raise ExprError(f"the body of {name} is empty")
    if isinstance(first := results[0], ReduceExpr):
        if any(getattr(result, "reduction", None) is not first.reduction for result in results):
            raise ExprError(
                f"the results of {name} must come from one reduction. "
                "Use te.comm_reducer on a tuple, or a compute for each"
            )
        op = ComputeOp(name, axes, first.terms, first.reduction, first.result_dtypes, tag, attrs)
        tensors = tuple(op.output(result.position) for result in results)
    else:
        op = ComputeOp(name, axes, [as_node(result) for result in results], tag=tag, attrs=attrs)
        tensors = op.outputs
    check_scope(op)
    return tensors if len(tensors) > 1 else tensors[0]


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Gives `tag` to each compute defined within. It also works as a decorator."""
    token = _scoped_tag.set(tag)
    try:
        yield
    finally:
        _scoped_tag.reset(token)
