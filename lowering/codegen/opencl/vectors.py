"""A vectorized loop of float arithmetic, in OpenCL's vector types.

    for i in vectorized(4):         const float4 t1 = vload4(0, A + k);
        B[i] = A[k + i] * x         vstore4(t1 * (float4)(x), 0, B + 0);

A load that is not along the loop is made a lane at a time. Any other loop is only unrolled.
"""

from typing import TypeGuard

from refcomp.ir import statements as ir
from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.nodes import TRUE, Call, Const, Load, Node, Var
from refcomp.ir.traversal import substitute, walk
from refcomp.lowering.codegen.c.text import c_type
from refcomp.lowering.codegen.statements import StatementWriter

_LANES = (2, 4, 8, 16)
_FORMS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "fma": "{} * {} + {}",  # under a pragma that lets them fuse
}


def write_vectors(writer: StatementWriter, loop: ir.For) -> bool:
    """Write `loop`, if it is of this form."""
    match loop:
        case ir.For(var, Const(0), Const(lanes), (ir.Store(buffer, (at,), value, mask),)):
            found = walk(value, enter=lambda node: var in node.vars and _is_arithmetic(node))
            nodes = [node for node in found if isinstance(node, Call)]
        case _:
            return False
    leaves = [
        *dict.fromkeys(x for x in (value, *(a for n in nodes for a in n.args)) if x not in nodes)
    ]
    if not (
        lanes in _LANES
        and mask is TRUE
        and buffer.dtype in ("float32", "float64")
        and not (at.checks or value.checks)
        and _is_along(at, var)
        and all(isinstance(leaf, Load) or var not in leaf.vars for leaf in leaves)
    ):
        return False

    def in_lane(node: Node, lane: int) -> Node:
        return simplify(substitute(node, {var: Const(lane)}), Facts())

    parts: dict[Node, list[Node]] = {}  # the scalars that each leaf is spelt from
    for leaf in leaves:
        if var not in leaf.vars:
            parts[leaf] = [leaf]
        elif _is_whole(leaf, var):
            parts[leaf] = [in_lane(leaf.args[0], 0)]
        else:
            parts[leaf] = [substitute(leaf, {var: Const(lane)}) for lane in range(lanes)]
    vector, texts = f"{c_type(buffer.dtype)}{lanes}", {}
    with writer.block(""):
        if any(node.op == "fma" for node in nodes):
            writer.line("#pragma OPENCL FP_CONTRACT ON")
        writer.evaluate(start := in_lane(at, 0), *(x for each in parts.values() for x in each))
        for leaf, scalars in parts.items():
            listed = ", ".join(writer.text_of(scalar).text for scalar in scalars)
            texts[leaf] = f"({vector})({listed})"
            if _is_whole(leaf, var):
                texts[leaf] = f"vload{lanes}(0, &{writer.names[leaf.source]}[{listed}])"
        for node in nodes:
            text, texts[node] = (
                _FORMS[node.op].format(*map(texts.get, node.args)),
                writer.temporary(),
            )
            writer.line(f"const {vector} {texts[node]} = {text};")
        place = f"&{writer.names[buffer]}[{writer.text_of(start)}]"
        writer.line(f"vstore{lanes}({texts[value]}, 0, {place});")
    return True


def _is_arithmetic(node: Node) -> bool:
    return isinstance(node, Call) and node.op in _FORMS


def _is_whole(node: Node, var: Var) -> TypeGuard[Load]:
    return isinstance(node, Load) and node.mask is TRUE and _is_along(node.indices[0], var)


def _is_along(at: Node, var: Var) -> bool:
    """Whether each lane is at the element after that of the last."""
    return var in at.vars and var not in (polynomial(at) - var).node().vars
