"""Finds the sums of products of the parts of two words, which a CPU computes in one instruction.

    c + (u8(a) * s8(b) + u8(a >> 8) * s8(b >> 8) + ...)      becomes      dot_bytes(c, a, b)

`products` spells such a sum out in plain operations, so the oracle and every target can compute it.
"""

from dataclasses import replace
from functools import partial, reduce

from refcomp.ir import dtypes
from refcomp.ir.nodes import Call, Cast, Const, Node
from refcomp.ir.statements import Function, map_expressions
from refcomp.ir.traversal import rewrite

NOUGHT = Const(0, "int32")
# By the dtypes of the parts. The second word of `dot_halves` may be an int16 of two bytes.
_OPERATIONS = {
    ("uint8", "int8"): "dot_bytes",
    ("int8", "int8"): "dot_signed_bytes",
    ("int16", "int8"): "dot_halves",
    ("int16", "int16"): "dot_halves",
}
DOT_PRODUCTS = frozenset((*_OPERATIONS.values(), "dot_small_bytes"))
_SIGN_BITS = 0x80808080


def parts_of(word: Node, part: str) -> list[Node]:
    """The numbers of the dtype `part` in a word, lowest first, each as an int32."""
    shifts = range(dtypes.bits(part), dtypes.bits(word.dtype), dtypes.bits(part))
    shifted = [word, *(Call("shr", word, Const(shift, word.dtype)) for shift in shifts)]
    return [Cast(Cast(bits, part), "int32") for bits in shifted]


def products(a: Node, a_part: str, b: Node, b_part: str) -> Node:
    """The sum of the products of the parts of two words."""
    pairs = zip(parts_of(a, a_part), parts_of(b, b_part), strict=True)
    return reduce(partial(Call, "add"), (Call("mul", *pair) for pair in pairs))


def fuse_dot_products(function: Function) -> Function:
    return replace(function, body=map_expressions(function.body, with_dot_products))


def with_dot_products(root: Node) -> Node:
    """`root` with one operation for each sum that `products` spelt out."""

    def rule(node: Node) -> Node:
        match node:
            case Call("add", (c, Call(op, (start, a, b)))) if (
                op in DOT_PRODUCTS and start is NOUGHT
            ):
                return Call(op, c, a, b)
            case Call("add", (_, Call("mul", (Cast(Cast() as x), Cast(Cast() as y))))):
                return _fused(node, x, y) or node
        return node

    return rewrite(root, rule)


def _fused(node: Node, last_of_a: Cast, last_of_b: Cast) -> Node | None:
    parts = last_of_a.dtype, last_of_b.dtype
    match last_of_a.value, last_of_b.value:
        case Call("shr", (a, _)), Call("shr", (b, _)) if parts in _OPERATIONS:
            count = 32 // dtypes.bits(parts[0])
            if (a.dtype, b.dtype) != ("int32", f"int{count * dtypes.bits(parts[1])}"):
                return None
            if node is products(a, parts[0], b, parts[1]):
                is_small = count == 4 and _has_no_sign_bits(a)
                return Call("dot_small_bytes" if is_small else _OPERATIONS[parts], NOUGHT, a, b)
    return None


def _has_no_sign_bits(word: Node) -> bool:
    match word:
        case Call("and", (_, Const(mask))):
            return not mask & _SIGN_BITS
    return False
