"""Places all intermediate tensors in one block of memory, each where a dead one was."""

from bisect import insort
from collections.abc import Collection, Iterable, Sequence

from refcomp.ir.dtypes import itemsize
from refcomp.kernels.scheduling.accesses import volume
from refcomp.runtime.memory import ALIGNMENT
from refcomp.te import Tensor

Use = tuple[Iterable[Tensor], Iterable[Tensor]]  # what a step reads, and what it writes


def size_in_bytes(tensor: Tensor) -> int:
    return volume(tensor.extents) * itemsize(tensor.dtype)


def plan_arena(steps: Sequence[Use], outside: Collection[Tensor]) -> tuple[dict[Tensor, int], int]:
    """The offset of each tensor that is written and is not among `outside`, and the total size.

    A tensor takes the lowest gap that fits, which is also the likeliest to be in the cache.
    """
    last_use = {tensor: n for n, step in enumerate(steps) for part in step for tensor in part}
    offsets: dict[Tensor, int] = {}
    live: list[tuple[int, int, int]] = []  # the start, the end, and the last step to need it
    total = 0
    for number, (_, written) in enumerate(steps):
        live = [block for block in live if block[2] >= number]
        for tensor in (tensor for tensor in written if tensor not in outside):
            start, size = 0, -(-size_in_bytes(tensor) // ALIGNMENT) * ALIGNMENT
            for begin, end, _ in live:
                if begin - start >= size:
                    break
                start = max(start, end)
            insort(live, (start, start + size, last_use[tensor]))
            offsets[tensor], total = start, max(total, start + size)
    return offsets, total
