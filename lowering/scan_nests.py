"""The statements of a `te.scan`: its first rows, and then a loop over time.

S[0] = init[0]
for t in range(1, n):
    S[t] = ...                  the stages of one step, which read the earlier rows of S
"""

from collections.abc import Callable, Mapping

from refcomp.ir.algebra import polynomial
from refcomp.ir.nodes import ZERO, Call, Const, Node, Var
from refcomp.ir.statements import Body, For, If, Store
from refcomp.ir.traversal import substitute
from refcomp.lowering.buffer_map import BufferMap
from refcomp.lowering.nest_pieces import nest, store
from refcomp.lowering.skeleton import Skeleton
from refcomp.te import ScanOp, Tensor
from refcomp.te.recurrence import with_item


def scan_nest(skeleton: Skeleton, op: ScanOp, storage: BufferMap, step: Body) -> Body:
    """`step` is the statements of the stages that compute one row."""

    def sweep(
        like: Tensor, fixed: Mapping[int, Node], write: Callable[[list[Node]], Store]
    ) -> Body:
        counters = {d: Var(f"i{d}") for d in range(like.ndim) if d not in fixed}
        body: Body = (write([fixed.get(d) or counters[d] for d in range(like.ndim)]),)
        for d, counter in reversed(counters.items()):
            body = (For(counter, ZERO, like.extents[d], body),)
        return body

    def copy(source: Tensor, state: Tensor, fixed: Mapping[int, Node], first: Node = ZERO) -> Body:
        def write(at: list[Node]) -> Store:
            time = op.time[state.op]
            place = with_item(at, time, (polynomial(at[time]) + first).node())
            return store(storage.element(state, place), storage.element(source, at))

        return sweep(source, fixed, write)

    def cleared(output: Tensor) -> Body:
        zero = Const(0, output.dtype)
        return sweep(output, {}, lambda at: store(storage.element(output, at), zero))

    outer = {d: skeleton.values[axis.symbol] for d, axis in enumerate(op.axis)}
    before: Body = ()
    for n, state in enumerate(op.state_placeholder):
        if window := op.order.windows[n]:  # an output is written in full
            before += (If(Call("lt", op.rows, Const(window)), cleared(op.output(n))),)
        before += copy(op.init[n], state, {}, op.first_given)
        if storage.buffers[op.update[n]] is not storage.buffers[state]:
            now = {op.time[state.op]: substitute(op.now, skeleton.values)}
            step += copy(op.update[n], state, outer | now)
    return before + nest(skeleton.loops, [*skeleton.split_guards.values()], step)
