"""Python variables that are used as if they lived in the kernel.

    total = 0.0
    with loops.for_range(0, n) as i:
        total += x[i]

Python runs that block once, to write the loop, so nothing passes from one iteration to the next.
Only the bytecode of the code around the block can show it: there `total` is read before it is
assigned. A value that is kept in a list or an attribute is not seen.
"""

import dis
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from refcomp.errors import ExprError
from refcomp.ir.origin import caller_frame
from refcomp.ir.traversal import loads
from refcomp.te.expr import Expr

_ACCESS = re.compile(r"(LOAD|STORE)_(?:FAST(?!_AND_CLEAR)|DEREF|NAME)")
_SCALARS = (Expr, int, float, np.number, np.bool_)
_ADVICE = "Keep it in the kernel: {0} = loops.allocate((), dtype), and then use {0}[()]"


@contextmanager
def watching_variables(is_loop: bool) -> Iterator[None]:
    """Around a block: refuse an assignment in it that is meant to happen when the kernel runs."""
    frame = caller_frame()
    entry, line = frame.f_lasti, frame.f_lineno
    before = {name: x for name, x in frame.f_locals.items() if isinstance(x, _SCALARS)}
    yield
    code, after = frame.f_code, frame.f_locals
    changed = [name for name, old in before.items() if _differs(after.get(name), old)]
    for name in changed if frame.f_lasti > entry else ():
        subject = f"{code.co_filename}:{line}: the Python variable {name}"
        if is_loop and _is_read_first(code, name, entry, frame.f_lasti):
            message = f"{subject} carries nothing between iterations. {_ADVICE.format(name)}"
            if _reads(after[name]) - _reads(before[name]):
                raise ExprError(message)
            # Without data in it, it may be a subscript that is built up, or a count of blocks.
            warnings.warn_explicit(message, UserWarning, code.co_filename, line)
        elif not is_loop and _is_read_first(code, name, frame.f_lasti, len(code.co_code)):
            raise ExprError(
                f"{subject} is assigned whether or not the condition holds. {_ADVICE.format(name)}"
            )


def _differs(new: Any, old: Any) -> bool:
    if isinstance(new, Expr) or isinstance(old, Expr):
        return getattr(new, "node", None) is not getattr(old, "node", None)
    return isinstance(new, _SCALARS) and new is not old and bool(new != old)


def _reads(value: Any) -> set[Any]:
    return set(loads(value.node)) if isinstance(value, Expr) else set()


@lru_cache(maxsize=16)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _is_read_first(code: CodeType, name: str, start: int, stop: int) -> bool:
    """Whether the code reads `name` before it assigns it, on the straight way between offsets."""
    for step in _instructions(code):
        if not start <= step.offset < stop:
            continue
        if step.opname == "JUMP_FORWARD":
            start = step.argval
        elif step.opname.startswith("RETURN"):
            break
        # One instruction may stand for two accesses, as LOAD_FAST_LOAD_FAST does.
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        for access, accessed in zip(_ACCESS.findall(step.opname), names, strict=False):
            if accessed == name:
                return bool(access == "LOAD")
    return False
