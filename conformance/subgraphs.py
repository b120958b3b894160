"""Cutting some nodes out of a case, with the oracle's values in place of the nodes around them."""

from collections.abc import Sequence

from refcomp.conformance.case import Case, assemble
from refcomp.conformance.judging.reference import run_on_oracle
from refcomp.graph.ir import Node
from refcomp.graph.values import Value, tensors_in

_LONGEST_SHAPE = 16  # elements of an int64 tensor that may well describe a shape


class Dissection:
    """A case with every value in it. Raises a `RefcompError` if the oracle cannot run it."""

    def __init__(self, case: Case) -> None:
        self.case, self.values = case, case.operands
        self._constants = set(case.graph.initializers)
        for node in case.graph.nodes:
            made = run_on_oracle(node, self.values)
            self.values |= made
            # Most back ends need a shape ahead of time, as they had it in the whole model.
            fixed = self._constants.issuperset(node.reads)
            self._constants |= {name for name, x in made.items() if _embeds(x, fixed)}

    def cut(self, nodes: Sequence[Node], keeping: Sequence[str] = ()) -> Case:
        """A case of `nodes`. Its outputs are what they leave unread, and any of `keeping`."""
        read = {name for node in nodes for name in node.reads}.difference(keeping)
        made = [name for node in nodes for name in node.outputs if name]
        operands = [name for node in nodes for name in node.reads if name not in self._constants]
        first = next(tensors_in(self.values[name] for name in (*operands, *made)), None)
        dtype = self.case.dtype if first is None else first.dtype.name
        outputs = [name for name in made if name not in read]
        return assemble(nodes, outputs, self.values, self._constants, dtype)


def _embeds(value: Value, fixed: bool) -> bool:
    if not hasattr(value, "dtype"):
        return False
    return fixed or (value.dtype == "int64" and value.ndim < 2 and value.size <= _LONGEST_SHAPE)
