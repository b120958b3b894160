"""Works round a fault of LLVM 22 in masked loads that are wider than a register of AVX2.

Where a mask varies, but is known to be false over a whole register, LLVM may load that register
with no mask, or abort. So after the optimiser has run, each such mask goes through an empty piece
of assembly, and the code generator no longer knows its lanes. Other masks cost what they did.
"""

import re

_MASK = re.compile(
    r'^  %(?P<name>"[^"]*"|\S+) = (?P<value>(?:and|shufflevector|select <\d+ x i1> %\S+) '
    r"<\d+ x i1> .*(?:i1> zeroinitializer|i1 false(?:, i1 false){3}).*)$",
    re.MULTILINE,
)


def hide_dead_lanes(text: str) -> str:
    """The optimised LLVM module `text`, with those masks hidden."""
    return _MASK.sub(_hidden, text) if "@llvm.masked.load" in text else text


def _hidden(match: re.Match[str]) -> str:
    lanes = int(re.findall(r"<(\d+) x ", match["value"])[-1])
    mask, name = f"<{lanes} x i1>", f"%mask{match.start()}"
    widen, narrow = ("zext", "trunc") if lanes < 64 else ("bitcast", "bitcast")
    return (
        f"  {name} = {match['value']}\n"
        f"  {name}.bits = bitcast {mask} {name} to i{lanes}\n"
        f"  {name}.word = {widen} i{lanes} {name}.bits to i64\n"
        f'  {name}.same = call i64 asm "", "=r,0"(i64 {name}.word) nounwind memory(none)\n'
        f"  {name}.back = {narrow} i64 {name}.same to i{lanes}\n"
        f"  %{match['name']} = bitcast i{lanes} {name}.back to {mask}"
    )
