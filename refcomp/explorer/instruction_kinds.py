"""What a run of x86-64 or AArch64 instructions does: work on vectors, or on single numbers.

Both machines keep single floats in their vector registers too, and copy, mask or clear those with
vector instructions. So only arithmetic on all lanes, or a whole vector moved to or from memory,
shows that code is vector code.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

_X86_BITS = {"x": 128, "y": 256, "z": 512}
_ARM_BITS = {"b": 8, "h": 16, "s": 32, "d": 64}
_X86_ARITHMETIC = re.compile(
    r"v?((add|sub|mul|div|min|max|sqrt|round|rndscale|cmp\w*|fn?m(add|sub)\d+)p[sdh]"
    r"|p(add|sub|mul|madd|min|max|abs|avg|dp|cmp|sll|sr[al]|opcnt)\w*|cvtt?(p[sd]|u?[dq]q)2(?!ph)\w+)"
)
_X86_WHOLE_MOVE = re.compile(r"v?(mov([au]p[sd]|dq[au]\d*|nt\w+)|p?(maskmov|gather|scatter)\w*)")
_ONE_LANE = re.compile(
    r"(v?(add|sub|mul|div|min|max|sqrt|fn?m(add|sub)\d+)s[sdh]|i?div[bwlq]|[su]div) "
    r"|f(add|sub|mul|div|sqrt|n?m(add|sub)) [hsd]\d"
)
_LANE_MOVE = re.compile(r"v?(p(extr|insr)[bwdq]|(extract|insert)ps) |(ld|st)1.*\}\[\d+\]")
_ARM_NO_ARITHMETIC = re.compile(r"movi?|mvni?|fmov|dup|and|orr|eor|bi[cft]|bsl|fneg|cnt|u?addl?v")


class Usage(NamedTuple):
    """`bits` is the width of the widest vector that is worked on as a whole, or 0.

    `singles` do arithmetic on one lane, and `moves` put one in or take one out. `calls` are the
    names of the functions that are called.
    """

    bits: int
    singles: list[str]
    moves: list[str]
    calls: list[str]


def usage_of(lines: Sequence[str]) -> Usage:
    """`lines` are the instructions of some statements, without those of the loops around them."""
    texts = [" ".join(re.sub(r"\{\w*vex\}|(# |//).*", "", line).split()) for line in lines]
    calls = [m[1] for text in texts if (m := re.match(r"(?:callq?|bl) \*?_?([\w.]+)", text))]
    widths = (_vector_bits(text, bool(calls)) for text in texts)
    singles, moves = ([*filter(kind.match, texts)] for kind in (_ONE_LANE, _LANE_MOVE))
    return Usage(max(widths, default=0), singles, moves, [*dict.fromkeys(calls)])


def _vector_bits(text: str, has_calls: bool) -> int:
    """The width of the vector that an instruction works on, or 0."""
    name, _, operands = text.partition(" ")
    # Constants are loaded whole, and so are the registers that are put aside around a call.
    is_data = "%rip" not in text and ":lo12:" not in text and not has_calls
    if registers := re.findall(r"%([xyz])mm", operands):
        bits = max(_X86_BITS[letter] for letter in registers)
        moves = _X86_WHOLE_MOVE.fullmatch(name) and "(" in operands and is_data
        return bits if bits > 128 or moves or _X86_ARITHMETIC.fullmatch(name) else 0
    if shapes := re.findall(r"\bv\d+\.(\d+)([bhsd])|^\w+\.(\d+)([bhsd])", text):
        bits = max(int(a or c) * _ARM_BITS[b or d] for a, b, c, d in shapes)
        return 0 if _ARM_NO_ARITHMETIC.fullmatch(name.partition(".")[0]) else bits
    return 128 if re.match(r"(ld|st)\w+ q\d", text) and is_data else 0
