"""Gathers the stages that stay in memory into groups, each of which becomes one loop nest.

A unit is a stage and, if it has one, its anchor: the reduction whose results it finishes element
by element, as a bias and a ReLU finish a convolution. A group is units that share outer loops, as
the maximum, the sum and the quotient of a softmax share the loop over rows. The last is its root.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from refcomp.ir.algebra import polynomial
from refcomp.ir.nodes import Call, Const, Load, Node
from refcomp.ir.traversal import loads, substitute
from refcomp.kernels.scheduling.accesses import Accesses, likely, volume
from refcomp.kernels.scheduling.inlining_choice import is_contraction, is_view, selectors
from refcomp.kernels.scheduling.reductions import vector_axis
from refcomp.kernels.scheduling.rule_context import Machine, ceildiv
from refcomp.kernels.scheduling.tiles import Tile, operands, tiles
from refcomp.te import ComputeOp, IterVar, Operation
from refcomp.te.tensor import ConstantOp

_MOST_UNITS = 12
_WIDEST_EDGE = 5
_TINY = 4096  # elements: stages this small gain nothing from threads, so any of them may share


@dataclass(eq=False)
class Unit:
    """`own` maps the axes of `root` to those of `anchor`, and `places` each coordinate to them."""

    root: Operation
    anchor: Operation | None = None
    own: dict[IterVar, IterVar] = field(default_factory=dict)
    places: dict[Node, IterVar] = field(default_factory=dict)
    tile: Tile | None = None

    def moves_vector(self, coordinate: Node) -> bool:
        """Whether each value of a coordinate has its own part of the tile's vector operand."""
        axis = self.places[coordinate]
        return self.tile is not None and self.own.get(axis, axis).symbol in self.tile.vector.vars


@dataclass(eq=False)
class Group:
    """`units` start with the root. A coordinate is an axis of the root, or `axis // block`.

    Each value of the coordinates needs a part of every unit that no other value needs. The one
    exception is `overlapping`, whose neighbours share the edges of their parts, as in a stencil.
    """

    units: list[Unit]
    coordinates: dict[Node, int] = field(default_factory=dict)  # with how many values each takes
    overlapping: Node | None = None

    @property
    def ops(self) -> list[Operation]:
        return [op for unit in self.units for op in (unit.root, unit.anchor) if op]


def best_tiles(accesses: Accesses, machine: Machine, may_lay_out: bool = False) -> list[Tile]:
    """The tiles for a reduction, or none if it does better as plain sums along its terms."""
    found = tiles(accesses, machine, may_lay_out) if is_contraction(accesses.op) else []
    results = math.prod(accesses.sizes[axis] for axis in accesses.spatial)
    as_dot_products = 2.5 * math.prod(accesses.sizes.values()) / machine.lanes(accesses)
    as_dot_products *= len(operands(accesses)) / 2
    axis = vector_axis(accesses, may_reorder=True)
    if found and axis is not None and axis.kind == "reduce":
        lanes = machine.lanes(accesses)
        contiguous = all(
            accesses.stride(x, axis) in (0, 1)
            or accesses.is_shuffled(x, axis)
            or accesses.stride(x, axis, lanes) == 0
            for x in accesses.loads
        )
        if (
            contiguous
            and as_dot_products + 12 * results < found[0].cost
            and not _is_free(found[0], may_lay_out)
        ):
            return []
    return found


def _is_free(tile: Tile, may_lay_out: bool) -> bool:
    return may_lay_out and tile.width >= 8 and isinstance(tile.vector.source.op, ConstantOp)


def form_groups(
    stages: Mapping[Operation, Accesses],
    shared: Collection[Operation],
    lone: Collection[Operation],
    machine: Machine,
) -> list[Group]:
    """The groups of `stages`, which come producers first, as the groups do.

    Each of `shared` is the root of its group, and each of `lone` has no other unit in it.
    """
    reads: dict[Operation, list[tuple[Operation, Load]]] = defaultdict(list)
    for key, accesses in stages.items():
        up_front = accesses.op.expressions[len(accesses.terms) :]
        live = dict.fromkeys((*accesses.loads, *loads(*up_front)))
        # A read in a branch that is never taken still decides where its tensor can be computed.
        sources = {load.source for load in live}
        dead = [load for load in loads(*accesses.op.expressions) if load.source not in sources]
        for load in (*live, *dead):
            reads[load.source.op].append((key, load))
    groups: list[Group] = []
    homes: dict[Operation, tuple[Group, Unit]] = {}
    for key in reversed(list(stages)):
        if key in homes:
            continue
        unit = _unit(key, stages, reads, shared, machine)
        readers = {homes[reader][0] for reader, _ in reads[key]}
        group = readers.pop() if len(readers) == 1 else None
        is_free = (
            group and key not in shared and key not in lone and group.units[0].root not in lone
        )
        if not (group and is_free and _join(group, unit, reads[key], homes, stages, machine)):
            groups.append(group := _started_by(unit, stages))
        homes.update((op, (group, unit)) for op in (unit.root, unit.anchor) if op)
    return groups[::-1]


def _unit(
    key: Operation,
    stages: Mapping[Operation, Accesses],
    reads: Mapping[Operation, list[tuple[Operation, Load]]],
    shared: Collection[Operation],
    machine: Machine,
) -> Unit:
    op, unit = stages[key].op, Unit(key)
    sources = [tensor.op for tensor in op.input_tensors if tensor.op in stages]
    for source in sorted(sources, key=lambda source: -stages[source].work):
        uses = {(reader, load.indices) for reader, load in reads[source]}
        if op.reduction or not stages[source].op.reduction or source in shared or len(uses) != 1:
            continue
        if (own := same_elements(op, stages[source].op, uses.pop()[1])) is not None:
            unit.anchor, unit.own = source, own
            break
    reduction = stages[unit.anchor or key]
    if reduction.op.reduction:
        unit.tile = next(iter(best_tiles(reduction, machine)), None)
    return unit


def same_elements(
    reader: ComputeOp, source: ComputeOp, indices: tuple[Node, ...]
) -> dict[IterVar, IterVar] | None:
    """The axis of `source` for each of `reader`, if each element reads one of its own."""
    theirs = {i: a for i, a in zip(indices, source.axis, strict=True) if volume([a.extent]) != 1}
    own = {a: theirs.get(a.symbol) for a in reader.axis if volume([a.extent]) != 1}
    count = sum(volume([axis.extent]) != 1 for axis in source.axis)
    if len(own) != count or any(b is None or b.extent is not a.extent for a, b in own.items()):
        return None
    return own  # type: ignore[return-value]


def _kept_whole(unit: Unit, stages: Mapping[Operation, Accesses]) -> set[IterVar]:
    """The axes of the unit's root that a task needs whole: for vectors, or to reuse its loads."""
    root, reduction = stages[unit.root], stages[unit.anchor or unit.root]
    if not reduction.op.reduction:
        return {*root.spatial[-1:], *selectors(root.op)}
    whole = {unit.tile.column if unit.tile else vector_axis(reduction, may_reorder=True)}
    if not unit.tile and len(operands(reduction)) > 1 and whole & set(reduction.spatial):
        whole.update([axis for axis in reduction.spatial if axis not in whole][-1:])
    return {axis for axis in root.spatial if unit.own.get(axis, axis) in whole}


def _started_by(unit: Unit, stages: Mapping[Operation, Accesses]) -> Group:
    accesses, whole, group = stages[unit.root], _kept_whole(unit, stages), Group([unit])
    for axis in (axis for axis in accesses.spatial if axis not in whole):
        blocks = [] if unit.anchor or accesses.op.reduction else accesses.periods(axis)[:1]
        coordinate = Call("floordiv", axis.symbol, Const(blocks[0])) if blocks else axis.symbol
        group.coordinates[coordinate] = ceildiv(accesses.sizes[axis], blocks[0] if blocks else 1)
        unit.places[coordinate] = axis
    return group


def _join(
    group: Group,
    unit: Unit,
    reads: list[tuple[Operation, Load]],
    homes: Mapping[Operation, tuple[Group, Unit]],
    stages: Mapping[Operation, Accesses],
    machine: Machine,
) -> bool:
    """Add `unit` to `group`, if enough coordinates pick out parts of it too."""

    def subscript(coordinate: Node, reader: Operation) -> Node:
        home = homes[reader][1]
        axis = home.places[coordinate]
        if reader is home.anchor:
            return home.own[axis].symbol
        return coordinate if home is group.units[0] else axis.symbol

    accesses = stages[unit.root]
    places = {
        coordinate: axis
        for coordinate in group.coordinates
        for dimension, axis in enumerate(accesses.op.axis)
        if all(load.indices[dimension] is subscript(coordinate, r) for r, load in reads)
    }
    overlapping = group.overlapping
    if _may_overlap(group, unit, stages, machine):
        near = {
            coordinate: axis
            for coordinate in group.coordinates
            for dimension, axis in enumerate(accesses.op.axis)
            if coordinate not in places and overlapping in (None, coordinate)
            if all(
                _is_near(x.indices[dimension], subscript(coordinate, r), stages[r])
                for r, x in reads
            )
        }
        for overlapping in list(near)[:1]:
            places[overlapping] = near[overlapping]
    # One value for each task, such as the inverse of a row's sum, needs no vector.
    if len(places) < len(accesses.spatial) or accesses.op.reduction or unit.anchor:
        whole = _kept_whole(unit, stages)
        places = {c: axis for c, axis in places.items() if axis not in whole}
    coordinates = {c: count for c, count in group.coordinates.items() if c in places}

    units = [*group.units, replace(unit, places=places)]
    ops = [op for member in units for op in (member.root, member.anchor) if op]
    is_tiny = all(math.prod(stages[op].sizes.values()) <= _TINY for op in ops)
    is_tiny &= not any(stages[op].may_be_large for op in ops) or bool(coordinates)
    is_enough = is_tiny or math.prod(coordinates.values()) >= 4 * machine.threads
    if len(units) > _MOST_UNITS or not is_enough:
        return False
    if not all(_suits_tile(member, coordinates) for member in units):
        return False
    if overlapping in coordinates and unit.tile:
        return False
    group.overlapping = overlapping if overlapping in coordinates else None
    unit.places, group.coordinates = places, coordinates
    group.units.append(unit)
    return True


def _may_overlap(
    group: Group, unit: Unit, stages: Mapping[Operation, Accesses], machine: Machine
) -> bool:
    """Whether to compute the edges of a unit's parts twice, so that the parts stay in the cache."""
    accesses = stages[unit.root]
    size = math.prod(accesses.sizes[axis] for axis in accesses.spatial) * accesses.itemsize
    has_tile = any(member.tile for member in (*group.units, unit))
    return size > machine.target.l2_bytes and not has_tile and not is_view(accesses.op)


def _is_near(index: Node, centre: Node, reader: Accesses) -> bool:
    """Whether a subscript stays within a few elements of another."""
    distance = (polynomial(index) - centre).node()
    windows = [axis for axis in reader.op.reduce_axis if axis.symbol in distance.vars]
    if distance.reads or distance.vars - {axis.symbol for axis in windows}:
        return False
    ends = [{a.symbol: Const(n * reader.sizes[a]) for a in windows} for n in (0, 1)]
    return all(abs(likely(substitute(distance, end))) <= _WIDEST_EDGE for end in ends)


def _suits_tile(unit: Unit, coordinates: Collection[Node]) -> bool:
    """Whether each task has a part of the vector operand to itself, and enough rows for it."""
    return not unit.tile or (len(unit.tile.rows) <= 1 and any(map(unit.moves_vector, coordinates)))
