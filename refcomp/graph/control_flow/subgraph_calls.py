"""What branches and loops share: calling a subgraph, and handing its values on."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from refcomp import te
from refcomp.compiler.trace import Assign, Compute, Fill
from refcomp.errors import FormatError, RefcompError
from refcomp.graph.ir import Graph, Node
from refcomp.graph.operator_lookup import place_of
from refcomp.graph.values import Value, tensors_in
from refcomp.ir.nodes import ZERO, Call, Var
from refcomp.ir.nodes import Node as Index
from refcomp.kernels import static
from refcomp.kernels.size_lists import elements_of
from refcomp.te import Expr, Tensor
from refcomp.te.expr import as_index, from_index
from refcomp.te.sizes import NoExample, OpenSizes

if TYPE_CHECKING:
    from refcomp.graph.tracing import Frame, Tracer

_LIKELY_SIZE = 64  # of one that control flow decides
_ODD = 0x2545F4914F6CDD1D  # spreads an outer loop's draws apart


@dataclass(frozen=True)
class TracedNode:
    """A node that is being traced."""

    tracer: Tracer
    node: Node
    frame: Frame

    @property
    def sizes(self) -> OpenSizes:
        return self.tracer.sizes

    def call(self, name: str, operands: list[Value], turn: Index | None = None) -> list[Value]:
        """The outputs of one of the node's graphs."""
        graph: Graph = self.node.attributes[name]
        if not len(graph.required_inputs) <= len(operands) <= len(graph.inputs):
            raise FormatError(f"its body has {len(graph.inputs)} inputs, but gets {len(operands)}")
        frame = self.frame if turn is None else replace(self.frame, draw=self._draw(turn))
        return self.tracer.subgraph(graph, self.node, frame, self.tracer.adopted(operands))

    def _draw(self, turn: Index) -> Tensor:
        """A number for each turn, from the node's place and any outer turn."""
        digest = hashlib.sha256(place_of([*self.frame.callers, self.node])).digest()
        first, outer = te.const(int.from_bytes(digest[:7], "little"), "int64"), self.frame.draw
        first += 0 if outer is None else outer() * te.const(_ODD, "int64")
        return te.compute((), lambda: first + from_index(turn), "draw")  # type: ignore[no-any-return]

    def in_plan(self, operands: list[Value], trace: Callable[[], list[Value] | None]) -> Any:
        """What `trace` gives, or None and no events if the node cannot run inside the plan."""
        sizes, label = self.sizes, self.frame.label(self.node)
        if sizes.is_eager or any(doubt.startswith(f"{label} > ") for doubt in self.tracer.doubted):
            return None
        # What is read from outside is computed outside, and so only once.
        read = tensors_in([*operands, *(self.frame.values[name] for name in self.node.reads)])
        outside = tuple(tensor for tensor in read if self.tracer.varies_with_data(tensor))
        before, results = len(sizes.events), None
        sizes.events.append(Compute(outside))
        with suppress(RefcompError, NoExample):
            results = trace()
        if results is None:
            del sizes.events[before:]
        sizes.label = label
        return results

    def variable(self, name: str) -> Var:
        return self.sizes.new_changing(name, _LIKELY_SIZE)


def count_in(tensor: Tensor, count: Callable[[Expr], Expr]) -> Index:
    """What `count` makes of a tensor's one element, as a size."""
    is_single = static.same_shape(tensor.shape, [1] * tensor.ndim)
    static.require(
        is_single, f"{tensor.name} must hold one value, but has the shape {tensor.shape}"
    )
    (element,) = elements_of(tensor) or [tensor(*[0] * tensor.ndim).node]
    return as_index(static.size_from(count(Expr(element))))


def truth(condition: Tensor) -> Index:
    """A tensor of one bool, as a condition on sizes."""
    return Call("lt", ZERO, count_in(condition, lambda holds: holds.astype("int64")))


def are_alike(a: Value, b: Value) -> bool:
    are_tensors = isinstance(a, Tensor) and isinstance(b, Tensor)
    return are_tensors and (a.dtype, a.ndim) == (b.dtype, b.ndim)


def holder(like: Tensor, extents: Sequence[Index], name: str) -> Tensor:
    return te.placeholder([*map(from_index, extents)], like.dtype, name)


def handing_over(sources: Sequence[Tensor], holders: Sequence[Tensor], own: set[Var]) -> list[Any]:
    """The events that fill `holders`, and give those of their extents that are `own` a value."""
    pairs = list(zip(sources, holders, strict=True))
    values = [pair for a, b in pairs for pair in zip(b.extents, a.extents, strict=True)]
    changed = tuple((var, value) for var, value in values if var in own and var is not value)
    return [*(Fill(a, b) for a, b in pairs if a is not b), Assign(changed)]  # type: ignore[arg-type]
