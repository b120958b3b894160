"""Float32 math functions as plain arithmetic, which vectorises.

Each is within 3.1 ULP, whether or not a multiply and an add fuse, and is right at NaN, the
infinities, both zeros and the subnormals. `benchmarks/math_coefficients.py` fits the polynomials,
whose constant term comes first.
"""

from collections.abc import Callable

from refcomp.lowering.approximations import exponentials, logarithms, powers, trigonometry
from refcomp.te.expr import Expr

_NAMES = {
    exponentials: "exp exp2 expm1 sinh cosh tanh erf",
    logarithms: "log log2 log10 log1p asinh acosh atanh",
    powers: "pow hypot",
    trigonometry: "sin cos tan asin acos atan atan2",
}
APPROXIMATIONS: dict[str, Callable[..., Expr]] = {
    name: getattr(module, name) for module, names in _NAMES.items() for name in names.split()
}
