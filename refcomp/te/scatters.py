"""`te.scatter`: a tensor with updates applied at places that data may decide."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from refcomp.errors import ExprError
from refcomp.ir import dtypes
from refcomp.ir.nodes import TRUE, Const, Node, Var
from refcomp.ir.statements import Buffer
from refcomp.ir.traversal import redirect
from refcomp.te import typing_rules
from refcomp.te.computation import ComputeOp, axis_names, check_scope
from refcomp.te.expr import IterVar, as_condition, as_index, defining, operand
from refcomp.te.external import ExternOp
from refcomp.te.reducers import Reducer
from refcomp.te.scatter_loops import scatter_loops
from refcomp.te.tensor import PlaceholderOp, Tensor, as_extents
from refcomp.te.updates import Updates


class ScatterOp(ExternOp):
    """`base`, which is a tensor or one value for all of `extents`, after `updates`.

    Its loops follow from its definition, so the compiler takes it as it takes any extern. Only the
    oracle and the gradient look at the definition.
    """

    def __init__(
        self,
        name: str,
        extents: Sequence[Node],
        base: Tensor | Node,
        updates: Updates,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        given = [base] if isinstance(base, Tensor) else []
        inputs = {t: Buffer(t.name, t.extents, t.dtype) for t in (*given, *updates.sources)}
        result = Buffer(name, tuple(extents), base.dtype)
        body = scatter_loops(
            result,
            inputs[base] if isinstance(base, Tensor) else base,
            updates.rewritten(lambda node: redirect(node, inputs)),
            checks_first=any(type(tensor.op) is PlaceholderOp for tensor in given),
        )
        super().__init__(name, [*inputs], [*inputs.values()], [result], body, None, tag, attrs)
        self.base, self.updates = base, updates

    def reading(self, inputs: Sequence[Tensor]) -> ScatterOp:
        sources = dict(zip(self.input_tensors, inputs, strict=True))
        base = sources[self.base] if isinstance(self.base, Tensor) else self.base
        updates = self.updates.rewritten(lambda node: redirect(node, sources))
        op = ScatterOp(self.name, self.output(0).extents, base, updates, self.tag, self.attrs)
        op.origin = self.origin
        return op


def scattered(name: str, extents: Sequence[Node], base: Tensor | None, updates: Updates) -> Tensor:
    """The result of a scatter. Like a reduction, one of narrow floats rounds only at the end."""
    dtype, combiner = updates.value.dtype, updates.combiner
    if combiner and (wide := combiner.results[0].dtype) != dtype:
        widened = replace(updates, value=typing_rules.convert(updates.value, wide))
        return scattered(
            name, extents, None if base is None else base.astype(wide), widened
        ).astype(dtype)
    fill = combiner.identities[0] if combiner else Const(0, dtype)
    return ScatterOp(name, extents, fill if base is None else base, updates).output(0)


def scatter(
    base: Any,
    shape: Any,
    fupdate: Callable[..., Any],
    reducer: Reducer | None = None,
    where: Callable[..., Any] | None = None,
    name: str = "scatter",
) -> Tensor:
    """The tensor `base`, with one update for each point `(i, j, ...)` of `shape`.

    `fupdate(i, j, ...)` gives `(subscripts, value)`. A `reducer` such as `te.sum` combines the
    value with the element; without one it replaces the element, and the last update stays.
    `where(i, j, ...)` says which updates happen. In place of a tensor, `base` may be a shape,
    whose elements start as the reducer's identity, or as 0.
    """
    start = base if isinstance(base, Tensor) else None
    extents, domain = as_extents(base if start is None else start.shape), as_extents(shape)
    names = axis_names(fupdate, len(domain), None)
    axes = tuple(IterVar(n, "reduce", extent) for n, extent in zip(names, domain, strict=True))
    with defining():
        returned, condition = fupdate(*axes), as_condition(where(*axes)) if where else TRUE
    if not isinstance(returned, list | tuple) or len(returned) != 2:
        raise ExprError(
            f"the function of {name} must give (subscripts, value), such as ((ids[i], j), x[i, j])"
        )
    place = returned[0] if isinstance(returned[0], list | tuple) else returned[:1]
    if len(place) != len(extents):
        raise ExprError(
            f"{name} has {len(extents)} dimensions, but an update has {len(place)} subscripts"
        )
    partners = [] if start is None else [Var("", start.dtype)]
    value = typing_rules.unify([operand(returned[1]), *partners])[0]
    if start is not None and value.dtype != start.dtype:
        raise ExprError(f"cannot scatter {value.dtype} into {start}; use astype")
    if not isinstance(reducer, Reducer | None):
        raise ExprError(
            f"the reducer of {name} is te.sum, te.prod, te.max, te.min or one from "
            f"te.comm_reducer, not {reducer!r}. Leave it out to replace elements"
        )
    combiner = None
    if reducer:
        is_choice = reducer.kind in ("max", "min")  # which never rounds
        combiner = reducer.combiner([value.dtype if is_choice else dtypes.accumulator(value.dtype)])
    updates = Updates(axes, tuple(map(as_index, place)), value, condition, combiner)
    check_scope(ComputeOp(name, axes, updates.expressions))
    return scattered(name, extents, start, updates)
