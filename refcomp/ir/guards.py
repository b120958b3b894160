"""A guard: a condition on open sizes, under which a model was traced and compiled."""

from dataclasses import dataclass

from refcomp.ir.nodes import Node


@dataclass(frozen=True)
class Guard:
    """What follows is right only if `condition` holds. `label` names the node that assumed it."""

    condition: Node
    label: str
    reason: str = ""  # why it did
