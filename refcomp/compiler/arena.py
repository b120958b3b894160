"""Places the intermediate tensors in arenas, each where a dead one was.

An arena is one block of memory, so all its sizes must be known at one moment. A model has one for
the sizes of its inputs, and one more for each size that data decides, each branch and each loop.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import attrgetter

from refcomp.ir.algebra import Facts, polynomial, simplify
from refcomp.ir.nodes import ZERO, Call, Const, Node, Var
from refcomp.kernels.scheduling.accesses import likely
from refcomp.runtime.aligned_arrays import ALIGNMENT
from refcomp.runtime.plans import (
    Append,
    Branch,
    Copy,
    Entry,
    Home,
    KernelCall,
    Loop,
    Plan,
    Read,
    Reserve,
    Size,
    Step,
    Steps,
    as_node,
    as_size,
    assigned_in,
    walk_steps,
)

Lifetimes = Mapping[Entry, range]  # the positions of the steps during which each must be kept
SizeOf = Callable[[Entry], Size]  # the bytes that a tensor is given
_OWN_SIZE = attrgetter("size")


def place_tensors(plan: Plan, size_of: SizeOf = _OWN_SIZE) -> Plan:
    """The plan with a place for all that kernels write, and the steps that reserve it."""
    placer = _Placer({source for _, source in plan.outputs}, size_of)
    return replace(plan, steps=placer.block(plan.steps))


class _Placer:
    """A tensor among `results` keeps memory of its own, which goes to the caller."""

    def __init__(self, results: set[Entry], size_of: SizeOf) -> None:
        self._results, self._size_of, self._arenas = results, size_of, 0
        self._placed: dict[Entry, Entry] = {}

    def block(self, steps: Steps) -> Steps:
        reserves: dict[int, Reserve] = {}
        for lifetimes in _by_arena(steps, self._size_of):
            own = [entry for entry in lifetimes if entry in self._results]
            shared = {entry: span for entry, span in lifetimes.items() if entry not in own}
            offsets, size = lay_out(shared, self._size_of)
            for entry, offset in offsets.items():
                self._placed[entry] = replace(entry, offset=offset, arena=self._arenas)
            blocks: list[tuple[Home, Size]] = [(entry, self._size_of(entry)) for entry in own]
            first = min(span.start for span in lifetimes.values())
            blocks += [*(reserves[first].blocks if first in reserves else ()), (self._arenas, size)]
            reserves[first], self._arenas = Reserve(tuple(blocks)), self._arenas + 1
        pairs = ((reserves.get(position), self._moved(step)) for position, step in enumerate(steps))
        return tuple(step for pair in pairs for step in pair if step)

    def _moved(self, step: Step) -> Step:
        def moved(*entries: Entry) -> tuple[Entry, ...]:
            return tuple(self._placed.get(entry, entry) for entry in entries)

        match step:
            case KernelCall(_, _, inputs, outputs):
                return replace(step, inputs=moved(*inputs), outputs=moved(*outputs))
            case Read(_, entry):
                return replace(step, entry=moved(entry)[0])
            case Copy(source) | Append(source):
                return replace(step, source=moved(source)[0])
            case Branch(condition, body, orelse):
                return Branch(condition, self.block(body), self.block(orelse))
            case Loop(condition, body):
                return Loop(condition, self.block(body))
        return step


def _by_arena(steps: Steps, size_of: SizeOf) -> list[Lifetimes]:
    """The tensors that a block's own calls write, by the step that completes their sizes."""
    known_at: dict[Var, int] = {}
    last_use = {e: n for n, step in enumerate(steps) for e in _read_by(step)}
    arenas: dict[int, dict[Entry, range]] = defaultdict(dict)
    for position, step in enumerate(steps):
        known_at |= dict.fromkeys(assigned_in((step,)), position)
        for entry in step.outputs if isinstance(step, KernelCall) else ():
            since = max((known_at.get(v, -1) for v in as_node(size_of(entry)).vars), default=-1)
            arenas[since][entry] = range(position, last_use.get(entry, position) + 1)
    return list(arenas.values())


def _read_by(outer: Step) -> list[Entry]:
    found: list[Entry] = []
    for step in walk_steps((outer,)):
        match step:
            case KernelCall(_, _, inputs):
                found += inputs
            case Read(_, entry) | Copy(entry) | Append(entry):
                found.append(entry)
    return found


def lay_out(lifetimes: Lifetimes, size_of: SizeOf = _OWN_SIZE) -> tuple[dict[Entry, Size], Size]:
    """The offset of each tensor, and the total size. They come in the order of their births.

    The likely sizes decide only who lies above whom. A tensor then starts where the last of those
    beneath it ends, which is right for any sizes.
    """
    sizes = {entry: _in_cache_lines(as_node(size_of(entry))) for entry in lifetimes}
    starts, neighbours = _first_fit(lifetimes, {e: max(likely(sizes[e]), 1) for e in sizes})
    ends: dict[Entry, Node] = {}
    offsets: dict[Entry, Size] = {}
    covered: set[Entry] = set()
    for entry in sorted(lifetimes, key=starts.__getitem__):
        beneath = [other for other in neighbours[entry] if other in ends]
        offsets[entry] = _greatest([ends[other] for other in beneath])
        ends[entry] = (polynomial(sizes[entry]) + offsets[entry]).node()
        covered.update(beneath)
    return offsets, _greatest([end for entry, end in ends.items() if entry not in covered])


def _first_fit(
    lifetimes: Lifetimes, sizes: Mapping[Entry, int]
) -> tuple[dict[Entry, int], dict[Entry, list[Entry]]]:
    """Where each starts, and those that are alive with it.

    A tensor takes the lowest gap that fits, which is also the likeliest to be in the cache.
    """
    starts: dict[Entry, int] = {}
    neighbours: dict[Entry, list[Entry]] = {}
    live: list[Entry] = []
    for entry, span in lifetimes.items():
        live, start = [other for other in live if lifetimes[other].stop > span.start], 0
        for other in live:
            if starts[other] - start >= sizes[entry]:
                break
            start = max(start, starts[other] + sizes[other])
        starts[entry], neighbours[entry] = start, list(live)
        for other in live:
            neighbours[other].append(entry)
        insort(live, entry, key=starts.__getitem__)
    return starts, neighbours


def _in_cache_lines(size: Node) -> Node:
    lines = Call("floordiv", (polynomial(size) + ALIGNMENT - 1).node(), Const(ALIGNMENT))
    return simplify(Call("mul", lines, Const(ALIGNMENT)), Facts())


def _greatest(ends: Sequence[Node]) -> Size:
    """An end is dropped if another has all its terms, each at least as large."""
    kept: list[Node] = []
    for end in dict.fromkeys(ends):
        if not any(_covers(other, end) for other in kept):
            kept = [*(other for other in kept if not _covers(end, other)), end]
    return as_size(reduce(partial(Call, "max"), kept) if kept else ZERO)


def _covers(high: Node, low: Node) -> bool:
    excess = polynomial(high) - low
    is_size = all(
        isinstance(atom, Var) or getattr(atom, "op", "") == "max" for atom in excess.atoms
    )
    return is_size and min(excess.terms.values(), default=0) >= 0
