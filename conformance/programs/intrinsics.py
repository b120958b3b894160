"""Intrinsics for `tensorize`, as script text: a dot product, and an operator on two vectors."""

from refcomp.ir.nodes import TRUE, Call, Const, Load
from refcomp.te import ComputeOp, IterVar

_DECLARATION = """\
def {name}():
    a, b = (te.placeholder(({length},), {dtype!r}) for _ in range(2))
    k = te.reduce_axis((0, {length}))

    def statements(ins, outs):
        def loop():
            with te.loops.for_range(0, {length}) as i:
                {store} ins[0][i] {symbol} ins[1][i]

        return {parts}

    return te.decl_tensor_intrin({definition}, statements)"""
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*"}


def candidate_axes(op: ComputeOp) -> list[IterVar]:
    """The axes of constant extent along which `op` does what an intrinsic here does."""
    reduction = op.reduction
    if reduction and (reduction.combiner.kind != "sum" or reduction.where is not TRUE):
        return []
    match op.values:
        case (Call(name, (Load() as left, Load() as right)),) if name in _SYMBOLS:
            axes = [a for a in op.reduce_axis or op.axis if isinstance(a.extent, Const)]
            return [a for a in axes if a.symbol in left.indices and a.symbol in right.indices]
    return []


def declaration(name: str, op: ComputeOp, length: int) -> str:
    """A function `name` that declares the intrinsic for `length` values of a candidate axis."""
    (value,) = op.values
    assert isinstance(value, Call)
    symbol = _SYMBOLS[value.op]
    if op.reduction:
        definition = f"te.compute((), lambda: te.sum(a[k] {symbol} b[k], axis=k))"
        store, parts = "outs[0][()] +=", "None, None, loop"
    else:
        definition, store, parts = f"a {symbol} b", "outs[0][i] =", "loop()"
    pieces = {"symbol": symbol, "definition": definition, "store": store, "parts": parts}
    return _DECLARATION.format(name=name, length=length, dtype=value.dtype, **pieces)
