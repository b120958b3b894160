"""A model's intermediate tensors: where each lies, for how long, and when most are alive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from refcomp.explorer.graphs import type_of
from refcomp.explorer.kernels import likely_bytes
from refcomp.runtime.plans import Plan


@dataclass(frozen=True)
class Placement:
    """A tensor's place in the arena, from the kernel that writes it to the last that reads it."""

    name: str
    type: str
    offset: int
    bytes: int
    first: int
    last: int


def blocks_of(plan: Plan, first: int, names: Mapping[object, str]) -> tuple[list[Placement], int]:
    """The blocks, and the bytes of all the plan's arenas, which are shown one above another."""
    calls, sizes = list(enumerate(plan.calls, first)), [*map(likely_bytes, plan.arenas.values())]
    bases = dict(zip(plan.arenas, accumulate(sizes, initial=0), strict=False))
    last_use = {entry: number for number, call in calls for entry in call.inputs}
    blocks = [
        Placement(
            names[entry],
            type_of(tensor),
            bases[entry.arena] + likely_bytes(entry.offset),
            likely_bytes(entry.size),
            number,
            last_use.get(entry, number),
        )
        for number, call in calls
        for tensor, entry in zip(call.source.outputs, call.outputs, strict=True)
        if entry.offset is not None and entry.arena in bases
    ]
    return blocks, sum(sizes)


def live_bytes(blocks: Sequence[Placement], kernels: int) -> list[int]:
    """What is in use while each kernel runs. Bytes that two tensors share count once."""
    live, ends = [0] * kernels, [0] * kernels
    for block in sorted(blocks, key=lambda block: block.offset):
        end = block.offset + block.bytes
        for number in range(block.first, block.last + 1):
            live[number] += max(end - max(block.offset, ends[number]), 0)
            ends[number] = max(ends[number], end)
    return live
