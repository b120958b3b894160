"""A GPU launch: every thread of a grid runs the outermost thread loop, as a generator.

Blocks run one after another. Within a block each thread runs up to the next barrier in turn, so
the threads are concurrent between two barriers, and the blocks always are.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from refcomp.ir.nodes import Node
from refcomp.ir.statements import Body, For, If, Let, Statement, While, walk_statements
from refcomp.lowering.interpreter.expressions import Expressions
from refcomp.lowering.interpreter.machine import MachineState, StatementSite

# Starts a thread, which yields the site of each barrier that it comes to.
Thread = Callable[[], Iterator[StatementSite]]


def is_gpu_loop(statement: Statement) -> bool:
    """Whether `statement` is spread over real threads or blocks, as a virtual thread is not."""
    return (
        isinstance(statement, For)
        and statement.kind == "thread"
        and not statement.thread.startswith(("vthread", "cthread"))
    )


def _measure(
    machine: MachineState, site: StatementSite, body: Body, extents: dict[str, int]
) -> None:
    """Raise each tag's extent to the largest stop of its loops in `body`.

    A stop may depend on the loops around it, which are then stepped through, storing nothing.
    """
    bindings = machine.bindings

    def known(*nodes: Node) -> bool:
        return all(var in bindings for node in nodes for var in node.vars)

    def value(node: Node) -> Any:
        return Expressions(machine, site, [node]).thunks[0]()

    for statement in body:
        match statement:
            case Let(var, node) if var.lanes == 1 and known(node) and not node.reads | node.checks:
                bindings[var] = value(node)
            case While():
                _measure(machine, site, statement.body, extents)
            case If():
                _measure(machine, site, statement.body + statement.orelse, extents)
            case For(var, start, stop):
                if is_gpu_loop(statement):
                    if not known(stop):
                        problem = f"the extent of {statement.thread} is not known at the launch"
                        raise machine.trap(site, problem)
                    extents[statement.thread] = max(extents.get(statement.thread, 0), value(stop))
                inner = filter(is_gpu_loop, walk_statements(statement.body))
                stops = [loop.stop for loop in inner if isinstance(loop, For)]
                if not known(*stops) and known(start, stop):
                    for bindings[var] in range(value(start), value(stop)):
                        _measure_apart(machine, site, statement.body, extents)
                elif stops:
                    _measure_apart(machine, site, statement.body, extents)
                bindings.pop(var, None)


def _measure_apart(
    machine: MachineState, site: StatementSite, body: Body, extents: dict[str, int]
) -> None:
    """`_measure`, leaving no variable bound that a later step could take for a constant."""
    outside = dict(machine.bindings)
    _measure(machine, site, body, extents)
    machine.bindings.clear()
    machine.bindings.update(outside)


def _grid(extents: dict[str, int], blocks: bool) -> list[dict[str, int]]:
    tags = [tag for tag in extents if tag.startswith("blockIdx") == blocks]
    # An axis of no threads still has one, to run what stands beside its empty loops.
    points = itertools.product(*(range(max(extents[tag], 1)) for tag in tags))
    return [dict(zip(tags, point, strict=True)) for point in points]


def launch(machine: MachineState, site: StatementSite, thread: Thread) -> None:
    """Run `thread` at every point of the grid that the loop at `site` spans."""
    extents: dict[str, int] = {}
    _measure_apart(machine, site, (site.statement,), extents)
    outside, points = dict(machine.bindings), _grid(extents, blocks=False)
    for block in machine.clock.concurrently(_grid(extents, blocks=True), "another block"):
        machine.shared = {}
        _run_block(machine, [(block | point, dict(outside), thread()) for point in points], site)
    machine.thread = {}
    machine.bindings.clear()
    machine.bindings.update(outside)


def _run_block(
    machine: MachineState,
    threads: list[tuple[dict[str, int], dict[Any, Any], Iterator[StatementSite]]],
    site: StatementSite,
) -> None:
    rival = "another thread of the block, with no barrier in between"
    while True:
        barriers = []
        for place, own, steps in machine.clock.concurrently(threads, rival):
            machine.thread = place
            machine.bindings.update(own)
            barriers.append(next(steps, None))
            own.update(machine.bindings)
        waiting = next(filter(None, barriers), None)
        if waiting is None:
            return
        for (machine.thread, _, _), barrier in zip(threads, barriers, strict=True):
            if barrier is not waiting:
                raise machine.trap(site, "a thread misses a barrier at which its block waits")
