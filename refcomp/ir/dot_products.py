"""The operations that add the products of the parts of two words to an int32.

    dot_bytes(c, a, b)  =  c + u8(a) * s8(b) + u8(a >> 8) * s8(b >> 8) + ...

A CPU does each in about one instruction. Only the graph pass `multiply_codes` makes them.
"""

from functools import partial, reduce

from refcomp.ir import dtypes
from refcomp.ir.nodes import Call, Cast, Const, Node
from refcomp.ir.traversal import rewrite

NOUGHT = Const(0, "int32")
# The dtypes of the parts of `a` and of `b`. Where `b` has two bytes, it is an int16.
DOT_PRODUCTS = {
    "dot_bytes": ("uint8", "int8"),
    "dot_signed_bytes": ("int8", "int8"),
    "dot_small_bytes": ("uint8", "int8"),  # which ignores the top bit of each byte of `a`
    "dot_halves": ("int16", "int16"),
    "dot_halves_by_bytes": ("int16", "int8"),
}
LOW_BITS = 0x7F7F7F7F


def is_dot_product(node: Node) -> bool:
    return isinstance(node, Call) and node.op in DOT_PRODUCTS


def parts_of(word: Node, part: str) -> list[Node]:
    """The numbers of the dtype `part` in a word, lowest first, each as an int32."""
    shifts = range(dtypes.bits(part), dtypes.bits(word.dtype), dtypes.bits(part))
    shifted = [word, *(Call("shr", word, Const(shift, word.dtype)) for shift in shifts)]
    return [Cast(Cast(bits, part), "int32") for bits in shifted]


def spelt_out(root: Node) -> Node:
    """`root` with plain arithmetic in place of each dot product."""

    def rule(node: Node) -> Node:
        if not isinstance(node, Call) or node.op not in DOT_PRODUCTS:
            return node
        total, a, b = node.args
        a = Call("and", a, Const(LOW_BITS, "int32")) if node.op == "dot_small_bytes" else a
        sides = map(parts_of, (a, b), DOT_PRODUCTS[node.op])
        products = [Call("mul", *pair) for pair in zip(*sides, strict=True)]
        return reduce(partial(Call, "add"), products if total is NOUGHT else [total, *products])

    return rewrite(root, rule, enter=lambda node: node.dtype != dtypes.INDEX)
