"""The pragmas of classic TVM. Each is a hint, and one that could change a result is refused."""

from typing import Any

UNROLL_LIMIT = "auto_unroll_max_step"
_REFUSED = {
    "debug_skip_region": "skipping a loop would change the result",
    **dict.fromkeys(
        ("import_llvm", "import_c"),
        "foreign code cannot be checked; write the intrinsic with te.loops",
    ),
}


def pragma_fault(name: Any, value: Any) -> str | None:
    """Why a pragma is refused, if it is."""
    if not isinstance(name, str):
        return f"its name is a string, not {name!r}"
    if name == UNROLL_LIMIT and not hasattr(value, "__index__"):
        return f"{name} takes a number of steps, not {value!r}"
    return _REFUSED.get(name)
