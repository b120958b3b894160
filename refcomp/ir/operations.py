"""The scalar operations that a `Call` node can name, and the dtypes that each accepts.

The operands of a call all have one dtype, which is the result's too, except in `PREDICATES`.
Every operation is total: none traps, whatever its operands.

    add sub mul neg abs   integers wrap
    div                   float division
    floordiv floormod     integer division rounded down; both give 0 for a divisor of 0
    truncdiv truncmod     the same, rounded toward zero
    min max               NaN if either operand is NaN; the sign of a zero is unspecified
    and or xor not        logical on bools, bitwise on integers; both operands are evaluated
    shl shr               a count that is negative or past the width gives 0, or the sign
    round                 ties go to even
    fma                   a * b + c, rounded once or twice as the target likes
    dot_bytes ...         see `dot_products.py`
    pow fmod atan2 ...    as in C's math library
"""

COMPARISONS = ("eq", "ne", "lt", "le")
PREDICATES = (*COMPARISONS, "isnan", "isinf")
ROUNDINGS = ("floor", "ceil", "trunc", "round")
UNARY_MATH = (
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
BINARY_MATH = ("pow", "fmod", "atan2", "hypot", "copysign")
# Those for which a CPU has no instruction.
LIBRARY_MATH = tuple(op for op in UNARY_MATH + BINARY_MATH if op not in ("sqrt", "copysign"))
DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")

ON_FLOATS = frozenset(
    (
        *("add", "sub", "mul", "div", "neg", "abs", "min", "max", "fma"),
        *(*PREDICATES, *ROUNDINGS, *UNARY_MATH, *BINARY_MATH),
    )
)
ON_INTEGERS = frozenset(
    (
        *("add", "sub", "mul", "neg", "abs", "min", "max"),
        *("and", "or", "xor", "not", "shl", "shr", "popcount"),
        *(*COMPARISONS, *DIVISIONS),
    )
)
ON_BOOLS = frozenset(("and", "or", "xor", "not", "min", "max", *COMPARISONS))
