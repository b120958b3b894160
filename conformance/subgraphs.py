"""Cutting some nodes out of a case, with the oracle's values in place of the nodes around them."""

from collections.abc import Sequence

from refcomp.conformance.case import Case, assemble, single_calls
from refcomp.conformance.judging.reference import run_on_oracle
from refcomp.graph.ir import Node
from refcomp.graph.values import Value, tensors_in

_LONGEST_SHAPE = 16  # elements of an int64 tensor that may well describe a shape


class Dissection:
    """A case with every value in it. Raises a `RefcompError` if the oracle cannot run it."""

    def __init__(self, case: Case) -> None:
        self.case, calls = case, [call.operands for call in single_calls(case)]
        self.values, *self._later = calls
        self.constants = set(case.graph.initializers)
        for node in case.graph.nodes:
            for values in calls:
                values |= run_on_oracle(node, values)
            # Most back ends need a shape ahead of time, as they had it in the whole model.
            fixed = self.constants.issuperset(node.reads)
            made = filter(None, node.outputs)
            self.constants |= {name for name in made if _embeds([c[name] for c in calls], fixed)}

    def cut(self, nodes: Sequence[Node], keeping: Sequence[str] = ()) -> Case:
        """A case of `nodes`. Its outputs are what they leave unread, and any of `keeping`."""
        read = {name for node in nodes for name in node.reads}.difference(keeping)
        made = [name for node in nodes for name in node.outputs if name]
        operands = [name for node in nodes for name in node.reads if name not in self.constants]
        first = next(tensors_in(self.values[name] for name in (*operands, *made)), None)
        dtype = self.case.dtype if first is None else first.dtype.name
        outputs = [name for name in made if name not in read]
        return assemble(nodes, outputs, self.values, self.constants, dtype, self._later)


def _embeds(calls: Sequence[Value], fixed: bool) -> bool:
    value, *later = calls
    if not hasattr(value, "dtype"):
        return False
    is_shape = value.dtype == "int64" and value.ndim < 2 and value.size <= _LONGEST_SHAPE
    return fixed or (is_shape and all(other.tolist() == value.tolist() for other in later))
