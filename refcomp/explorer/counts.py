"""What the whole program does to each buffer: its loads, its stores and its recomputation."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from refcomp.explorer.domains import Domain, Uncountable, domains
from refcomp.explorer.sample import Sample
from refcomp.explorer.wording import digits, listed
from refcomp.ir.dtypes import INDEX, itemsize
from refcomp.ir.nodes import FALSE, TRUE, ZERO, Call, Load, Node, Select, conjunction, negation
from refcomp.ir.printer import Names, function_lines
from refcomp.ir.statements import (
    Allocate,
    Buffer,
    CallPacked,
    For,
    Function,
    Let,
    Store,
    buffers_used,
    expressions,
    walk_statements,
)
from refcomp.ir.traversal import substitute, walk
from refcomp.lowering.bounds import Bounds
from refcomp.te import ComputeOp, Schedule, Tensor
from refcomp.te.flops import operations_in


@dataclass
class Counts:
    """The figures of one buffer, under its name in the code. None is one that cannot be counted.

    `computed` counts an element each time that it is worked out afresh, and `elements` only once.
    """

    name: str
    role: str
    bytes: int | None
    loads: int | None = 0
    stores: int | None = 0
    computed: int | None = None
    elements: int | None = None

    @property
    def times(self) -> float | None:
        """How often an element is computed, on average."""
        return self.computed / self.elements if self.computed and self.elements else None


@dataclass(frozen=True)
class Totals:
    """`operations` is the arithmetic that the loops carry out, with all that they repeat."""

    buffers: list[Counts]
    operations: int | None

    @property
    def intermediates(self) -> list[Counts]:
        return [counts for counts in self.buffers if counts.role == "intermediate"]


def identities(
    function: Function, arguments: Mapping[object, object], schedule: Schedule
) -> dict[Buffer, Hashable]:
    """A key for each buffer, which is the same in the program and in its miniature.

    `arguments` has the argument that each parameter, or each stage's tensor, stands for.
    """
    keys: dict[Buffer, Hashable] = {}
    seen: Counter[str] = Counter()
    for buffer in dict.fromkeys([*function.params, *buffers_used(function.body)]):
        if not isinstance(buffer, Buffer):
            continue
        if (argument := arguments.get(buffer, arguments.get(buffer.tensor))) is not None:
            keys[buffer] = "argument", argument
        elif isinstance(buffer.tensor, Tensor) and buffer.tensor.op in schedule.schemes:
            keys[buffer] = "stage", buffer.tensor
        else:
            seen[buffer.name] += 1
            keys[buffer] = buffer.name, seen[buffer.name]
    return keys


def count_accesses(
    plain: Function, lowered: Function, bounds: Bounds, sample: Sample
) -> tuple[dict[Buffer, Counts], Totals]:
    """The counts of each buffer of `plain`, the loops before any pass, and those of `lowered`.

    Passes copy statements and buffers, so it is in `plain` that an element is followed.
    """
    function_lines(plain, names := Names())
    given = {*plain.params, *(buffer for buffer, _ in plain.constants)}
    found: dict[Buffer, Counts] = {}
    by_source: dict[object, Counts] = {}

    def counts_of(buffer: Buffer, is_copy: bool = True) -> Counts:
        source = buffer if buffer in given else buffer.tensor or buffer.name
        if buffer not in found and not (is_copy and source in by_source):
            role = "input" if buffer in given else "intermediate"
            role = "output" if buffer in plain.outputs else role
            found[buffer] = Counts(names[buffer], role, _bytes(buffer, sample))
            by_source.setdefault(source, found[buffer])
        return found.get(buffer) or by_source[source]

    for buffer in buffers_used(plain.body):
        counts_of(buffer, is_copy=False)
    # What is inside a loop that is bound to a GPU's threads does not run as it is written.
    is_bound = any(isinstance(s, For) and s.thread for s in walk_statements(plain.body))
    top = Domain(sample.constants, is_open_ended=is_bound)
    for store, domain, is_in_loop in _first_stores(plain, top, bounds, sample):
        counts = found[store.buffer]
        with suppress(Uncountable):
            counts.computed = domain.count()
            places = _in_tensor(store, domain, bounds) if is_in_loop else None
            counts.elements = counts.computed if places is None else domain.distinct(places)

    operations: int | None = 0
    for statement, domain in domains(lowered.body, top):
        for load, condition in _loads_made(expressions(statement)):
            counts = counts_of(load.source)
            counts.loads = _plus(counts.loads, domain.where(condition).count)
        if isinstance(statement, Store):
            counts = counts_of(statement.buffer)
            counts.stores = _plus(counts.stores, domain.where(statement.mask).count)
        if isinstance(statement, CallPacked):  # what a Python function does is its own affair
            for counts in (counts_of(arg) for arg in statement.args if isinstance(arg, Buffer)):
                counts.loads, counts.stores = None, 0 if counts.role == "input" else None
        if isinstance(statement, Store | Let) and (each := operations_in(statement.value)):
            operations = _plus(operations, domain.count, each)
    return found, Totals([*found.values()], operations)


def _bytes(buffer: Buffer, sample: Sample) -> int | None:
    extents = [sample.number(extent) for extent in buffer.extents]
    if None in extents:
        return None
    return math.prod(max(extent or 0, 0) for extent in extents) * itemsize(buffer.dtype)


def _first_stores(
    plain: Function, top: Domain, bounds: Bounds, sample: Sample
) -> Iterator[tuple[Store, Domain, bool]]:
    """The store that begins each element of a formula, and whether its buffer is in a loop."""
    tensors: dict[object, object] = dict(zip(plain.params, sample.args, strict=True))
    unwritten = dict.fromkeys(plain.outputs, False)
    for statement, domain in domains(plain.body, top):
        if isinstance(statement, Allocate):
            unwritten[statement.buffer] = bool(domain.loops)
        elif isinstance(statement, Store) and (buffer := statement.buffer) in unwritten:
            is_in_loop = unwritten.pop(buffer)
            if _is_formula(tensors.get(buffer, buffer.tensor), bounds):
                yield statement, domain.where(statement.mask), is_in_loop


def _plus(total: int | None, count: Callable[[], int], each: int = 1) -> int | None:
    with suppress(Uncountable):
        return None if total is None else total + each * count()
    return None


def _is_formula(tensor: object, bounds: Bounds) -> bool:
    """Whether its first store in the text runs once for each element that is computed."""
    skeleton = bounds.skeletons.get(tensor.op) if isinstance(tensor, Tensor) else None
    if skeleton is None:
        return False
    return isinstance(skeleton.scheme.op, ComputeOp) and not skeleton.scheme.tensorization


def _in_tensor(store: Store, domain: Domain, bounds: Bounds) -> list[Node]:
    """The subscripts of a store to a buffer that holds a part of a tensor, in the whole tensor."""
    assert isinstance(store.buffer.tensor, Tensor)
    starts = [span.start for span in bounds.skeletons[store.buffer.tensor.op].region]
    if len(starts) != len(store.indices):
        raise Uncountable
    present = {*domain.known, *(loop.var for loop in domain.loops)}
    # A loop of one iteration has been simplified away, and stands at 0.
    gone = {v: ZERO for start in starts for v in start.vars - present if v.dtype == INDEX}
    pairs = zip(starts, store.indices, strict=True)
    return [Call("add", substitute(start, gone), index) for start, index in pairs]


def _loads_made(roots: Sequence[Node]) -> Iterator[tuple[Load, Node]]:
    """Each load, and when it is made: only the arm that a conditional chooses is evaluated."""
    needed: dict[Node, Node] = dict.fromkeys(roots, TRUE)
    for node in reversed(list(walk(*roots, enter=lambda node: node.reads))):
        when = needed[node]
        conditions = [when] * len(node.args)
        if isinstance(node, Select):
            conditions[1:] = (
                conjunction(when, test) for test in (node.condition, negation(node.condition))
            )
        elif isinstance(node, Load):
            yield node, conjunction(when, node.mask)
        for arg, condition in zip(node.args, conditions, strict=True):
            needed[arg] = _either(needed.get(arg, FALSE), condition)


def _either(first: Node, second: Node) -> Node:
    if first is FALSE or first is second:
        return second
    return (
        TRUE if TRUE in (first, second) or first is negation(second) else Call("or", first, second)
    )


def recomputation(totals: Totals) -> str:
    """One sentence on the elements that are computed more than once."""
    stages = [counts for counts in totals.buffers if counts.role != "input" and counts.stores != 0]
    repeated = sorted((c for c in stages if (c.times or 1) > 1), key=lambda c: -(c.times or 1))
    if repeated:
        worst, others = repeated[0], [counts.name for counts in repeated[1:]]
        return (
            f"The program computes {worst.computed:,} elements of {worst.name}, of which only "
            f"{worst.elements:,} are different: each is computed {digits(worst.times or 1)} times "
            "on average." + f" It also repeats work on {listed(others)}." * bool(others)
        )
    if unknown := [counts.name for counts in stages if counts.times is None]:
        rest = " Every other stored element is computed once." * (len(unknown) < len(stages))
        return f"How often an element of {listed(unknown)} is computed was not counted.{rest}"
    return "The program computes each element that it stores just once."
