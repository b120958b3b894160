"""What every front end does about open sizes: guess each, and trace until they are settled."""

from collections.abc import Callable

from refcomp.compiler.trace import Trace
from refcomp.errors import RefcompError
from refcomp.te.sizes import OpenSizes


def likely_size(size: int, axis: int, rank: int, has_batch: bool = True) -> int:
    """The value to shape loops for, on an open axis that has `size` in the first call.

    It is a usual value for such an axis: 1 for a batch, 224 for an image's side, 128 for a length.
    Only a far larger `size` raises it. So it hardly depends on which call came first, and the next
    process finds its kernels and its tuning records.
    """
    likely = 1 if has_batch and axis == 0 else 224 if rank > 3 and axis > 1 else 128
    while size >= 8 * likely:
        likely *= 64 if likely == 1 else 16
    return likely


def settled_trace(sizes: OpenSizes, trace_once: Callable[[], Trace]) -> Trace:
    """Trace until no more sizes are found to be equal, so that equal sizes are one expression.

    An error counts only in the last round, since two spellings of one size may be its cause.
    """
    while True:
        sizes.restart()
        try:
            with sizes.active():
                trace = trace_once()
        except RefcompError:
            if not sizes.has_learnt:
                raise
        if not sizes.has_learnt:
            return trace
