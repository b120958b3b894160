"""Puts the expression of each inlined stage in place of the reads of it.

    P[i] = 2 * A[i]  (inlined),  Q[i] = P[i] + P[i + 1]     gives     Q[i] = 2 * A[i] + 2 * A[i + 1]

It works from the reader back, and expands each distinct element once, so a long chain takes time
in proportion to its length.
"""

from refcomp.errors import ScheduleError
from refcomp.ir.algebra import Facts, simplify
from refcomp.ir.nodes import ZERO, Call, Load, Node, Select
from refcomp.ir.traversal import substitute, walk
from refcomp.te import ComputeOp, Operation
from refcomp.te.schedule.schemes import Scheme, Schemes

GROWTH_LIMIT = 50_000  # the nodes that inlining may add to a stage, beyond one copy of each body


class Inliner:
    """Expands the reads of the operations in `bodies`, each kept under the tensors' own."""

    def __init__(self, bodies: dict[Operation, ComputeOp]) -> None:
        self._bodies = bodies
        self._facts = Facts()
        self._done: dict[Node, Node] = {}
        self._elements: dict[Node, Node] = {}
        self._sizes: dict[Node, int] = {}
        self.growth = 0

    def expand(self, root: Node) -> Node | None:
        """`root` with no read of an inlined tensor, or None if that passes the limit."""
        done, stack = self._done, [root]
        while stack and self.growth <= GROWTH_LIMIT:
            node = stack.pop()
            if node in done or not node.reads:
                continue
            if pending := [arg for arg in node.args if arg.reads and arg not in done]:
                stack += [node, *pending]
                continue
            new = node.with_args([done.get(arg, arg) for arg in node.args])
            if isinstance(new, Load) and new.source.op in self._bodies:
                new = self._element(new)
                if new.reads and new not in done:
                    stack += [node, new]
                    continue
                new = done.get(new, new)
            done[node] = done[new] = new
        return None if stack else done.get(root, root)

    def _element(self, load: Load) -> Node:
        if load not in self._elements:
            op = self._bodies[load.source.op]
            body = op.values[load.source.value_index]
            indices = [simplify(index, self._facts) for index in load.indices]
            if indices != list(load.indices):  # `i + 1 + 1` and `i + 2` are one element
                return self._elements.setdefault(load, Load(load.source, indices))
            values = {axis.symbol: i for axis, i in zip(op.axis, indices, strict=True)}
            element = substitute(body, values)
            for var, index in values.items():
                if index.checks and var not in body.vars:  # bad data stays an error
                    element = Select(Call("le", ZERO, index), element, element)
            self._elements[load] = element
            self.growth += self._sizes.get(body, 0)
            if body not in self._sizes:
                self._sizes[body] = sum(1 for _ in walk(body))
        return self._elements[load]


def inline_stages(schemes: Schemes) -> dict[Operation, Scheme]:
    """The schemes that are not inlined, with the inlined ones expanded in them."""
    bodies = {k: p.op for k, p in schemes.items() if p.inlined and isinstance(p.op, ComputeOp)}
    result = {key: scheme for key, scheme in schemes.items() if key not in bodies}
    for key, scheme in result.items():
        if not (inlined := [t.op for t in scheme.op.input_tensors if t.op in bodies]):
            continue
        inliner = Inliner(bodies)

        def expand(node: Node, inliner: Inliner = inliner, reader: str = key.name) -> Node:
            if (expanded := inliner.expand(node)) is None:
                raise ScheduleError(
                    f"{schemes[inlined[0]].inlined}: inlining {inlined[0].name} and its producers "
                    f"would add more than {GROWTH_LIMIT} operations to {reader}, since each is "
                    "computed again for every read. Use compute_root or compute_at on some of them"
                )
            return expanded

        result[key] = scheme.rewritten(expand)
    return result
