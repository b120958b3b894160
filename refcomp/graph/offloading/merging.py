"""Merging neighbours of one owner into the largest groups that leave the graph without a cycle.

Units are numbered in running order. An owner of None is refcomp, whose units stay apart.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Sequence
from graphlib import TopologicalSorter


class _Groups:
    """A graph whose vertices are merged as it goes. Each group goes by one of its units."""

    def __init__(self, producers: Sequence[Collection[int]]) -> None:
        self.members = {unit: [unit] for unit in range(len(producers))}
        self.before = {unit: set(earlier) for unit, earlier in enumerate(producers)}
        self.after: dict[int, set[int]] = defaultdict(set)
        for unit, earlier in enumerate(producers):
            for producer in earlier:
                self.after[producer].add(unit)

    def merge(self, kept: int, gone: int) -> None:
        self.members[kept] += self.members.pop(gone)
        for one, other in ((self.before, self.after), (self.after, self.before)):
            for neighbour in one.pop(gone, ()):
                other[neighbour].discard(gone)
                if neighbour != kept:
                    one[kept].add(neighbour)
                    other[neighbour].add(kept)

    def has_detour(self, start: int, end: int) -> bool:
        """Whether a path from `start` to `end` passes another group."""
        if len(self.before[end]) == 1:
            return False
        seen = self.after[start] - {end}
        pending = deque(seen)
        while pending and end not in seen:
            found = self.after[pending.popleft()] - seen
            seen |= found
            pending += found
        return end in seen


def merged(owners: Sequence[Hashable], producers: Sequence[Collection[int]]) -> list[list[int]]:
    """The groups in an order in which they can run, with refcomp's as early as they can be."""
    groups = _Groups(producers)
    # No path between two units on one level leaves it, so most merges need no search.
    levels: list[int] = []
    for unit, earlier in enumerate(producers):
        levels.append(max((levels[p] + (owners[p] != owners[unit]) for p in earlier), default=0))

    def may_merge(first: int, second: int, by_search: bool) -> bool:
        if owners[first] is None or owners[first] != owners[second]:
            return False
        return (
            not groups.has_detour(first, second) if by_search else levels[first] == levels[second]
        )

    for by_search in (False, True):
        count = None
        while count != (count := len(groups.members)):
            for group in list(groups.members):
                for producer in sorted(groups.before.get(group, ())):
                    if may_merge(producer, group, by_search):
                        small, group = sorted(
                            (producer, group), key=lambda g: len(groups.members[g])
                        )
                        groups.merge(group, small)

    order, ready = [], list[int]()
    sorter = TopologicalSorter(groups.before)
    sorter.prepare()
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=lambda g: (owners[g] is None, -g))
        order.append(sorted(groups.members[ready[-1]]))
        sorter.done(ready.pop())
    return order
